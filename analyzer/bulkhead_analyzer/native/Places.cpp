#include "Places.h"

#include <numeric>

namespace bulkhead {

// Past these, a pointer's origin counts as unknown. Its type is kept.
constexpr unsigned MostChoices = 48, DeepestLoads = 64;

struct Places::Search {
  Search(int64_t Size, const Instruction *At) : Size(Size), At(At) {}

  int64_t Size;
  const Instruction *At;
  PlaceList Found;
  /// The phis passed so far, with the offset at which each was met.
  SmallDenseMap<const Value *, int64_t, 8> Choices;
  /// What a loop adds to the pointer on each turn, if one was found.
  int64_t LoopStride = 0;
};

Places::Places(Function *F, Types &CTypes, Decoder &Code, Addresses &Steps)
    : F(F), CTypes(CTypes), Code(Code), Steps(Steps) {
  if (!F)
    return;
  // Arguments match parameters by position, unless the ABI or the optimiser split or dropped one.
  if (const DISubroutineType *Type = F->getSubprogram() ? F->getSubprogram()->getType() : nullptr)
    if (Type->getTypeArray().size() == 1 + F->arg_size() + F->isVarArg() &&
        !F->hasStructRetAttr() && Type->getCC() != dwarf::DW_CC_nocall)
      for (Argument &A : F->args())
        Declared[&A] = Type->getTypeArray()[A.getArgNo() + 1];
  for (Instruction &I : instructions(*F))
    for (DbgVariableRecord &Record : filterDbgVars(I.getDbgRecordRange()))
      readVariable(Record);
}

void Places::readVariable(DbgVariableRecord &Record) {
  const DILocalVariable *Variable = Record.getVariable();
  if (Record.isDbgAssign() && !Record.isKillAddress() && isa<AllocaInst>(Record.getAddress()) &&
      !Record.getExpression()->isFragment())
    Variables.try_emplace(Record.getAddress(), Variable);
  if (Record.isKillLocation() || Record.hasArgList())
    return;
  Value *V = Record.getVariableLocationOp(0);
  ArrayRef<uint64_t> Expression = Record.getExpression()->getElements();
  if (Record.isDbgDeclare()) {
    if (Expression.empty())
      Variables.try_emplace(V, Variable);
    return;
  }
  if (!pointee(Variable->getType()) || !isPointerSized(V) || isa<Constant>(V))
    return;
  if (isa<Argument>(V) && Variable->isParameter() && !Record.getDebugLoc().getInlinedAt() &&
      Expression.empty())
    Declared.try_emplace(V, Variable->getType());
  // Where the optimiser removed a `container_of`, its offset is left in the expression.
  int64_t Start = 0;
  if (!Expression.empty()) {
    SmallVector<uint64_t, 2> Rest;
    auto *Sum = DIExpression::get(V->getContext(), Expression.drop_back());
    if (!Record.getExpression()->isImplicit() || Record.getExpression()->isFragment() ||
        !Sum->extractLeadingOffset(Start, Rest) || !Rest.empty())
      return;
  }
  auto [Base, Offset] = Steps.stripConstant(V);
  Hints[Base].push_back({pointee(Variable->getType()), Offset + Start, Record.getParent()});
}

static bool holds(View Where, int64_t Size) {
  return Where.Offset >= 0 && Where.Offset + std::max<int64_t>(Size, 1) <= sizeOf(Where.Type);
}

static bool endsInFlexibleArray(const DIType *Type, Types &CTypes) {
  const DICompositeType *Record = asRecord(Type);
  if (!Record || CTypes.members(Record).empty())
    return isArray(Type) && !sizeOf(Type);
  return endsInFlexibleArray(CTypes.members(Record).back().Type, CTypes);
}

// Adds a type to a place if it holds the bytes, and all that was known to hold them.
// `Stride` is the unknown multiple added since the last such type.
static bool widen(Place &Found, View Outer, int64_t Size, int64_t &Stride, Types &CTypes) {
  int64_t Whole = sizeOf(Outer.Type);
  if (!Whole)
    return false;
  bool AlongArray = Stride && Stride % Whole == 0 && Whole > 1 && !Found.IndexesMember &&
                    !endsInFlexibleArray(Outer.Type, CTypes);
  if (AlongArray)
    Outer.Offset = (Outer.Offset % Whole + Whole) % Whole;
  if (!holds(Outer, Size) || Whole < sizeOf(Found.outermost().Type)) {
    if (Outer.Offset >= 0 && asRecord(Outer.Type) && Outer.Type != Found.outermost().Type &&
        (Outer.Offset > Found.outermost().Offset || (Stride && !Found.Views.empty())))
      Found.Host = Outer;
    return false;
  }
  if (Stride && !AlongArray && (Found.IndexesMember || CTypes.arrayAt(Outer))) {
    Found.Within = true;
  } else if (Stride && !AlongArray) {
    // A struct at an unknown offset in another is known better by its own type.
    if (!Found.Views.empty()) {
      Found.Host = asRecord(Outer.Type) ? Outer : Found.Host;
      return false;
    }
    Found.Spread = true;
  }
  Stride = 0;
  Found.IndexesMember = false;
  Found.Host = {};
  if (!(Found.outermost() == Outer))
    Found.Views.push_back(Outer);
  return true;
}

// The result type of the inlined function that `V` leaves on its way to `User`. In optimised
// code, that is all that remains of `current` or `ip_hdr(skb)`.
static const DIType *inlinedResult(const Value *V, const Instruction *User) {
  auto *Made = dyn_cast<Instruction>(V);
  if (!Made || !User || !User->getDebugLoc())
    return nullptr;
  SmallPtrSet<const DILocation *, 8> Open;
  for (const DILocation *Frame = User->getDebugLoc(); Frame; Frame = Frame->getInlinedAt())
    Open.insert(Frame->getInlinedAt());
  const DILocation *Left = nullptr;
  for (const DILocation *Frame = Made->getDebugLoc();
       Frame && !Open.contains(Frame->getInlinedAt()); Frame = Frame->getInlinedAt())
    Left = Frame;
  return Left ? asRecord(pointee(returnType(Left->getScope()->getSubprogram()->getType())))
              : nullptr;
}

void Places::applyHints(Search &S, Value *V, Place &Found, int64_t &Stride) {
  auto Known = Hints.find(V);
  if (Known == Hints.end())
    return;
  bool OwnTypeHolds = holds({objectType(V), Found.Offset}, S.Size) && asRecord(objectType(V));
  const Hint *Best = nullptr;
  bool BestApplies = false;
  for (const Hint &H : Known->second) {
    View Outer{H.Type, Found.Offset - H.Start};
    if (!asRecord(H.Type) || !holds(Outer, S.Size))
      continue;
    // A cast to a larger struct at the same address may hold on some paths only.
    if (OwnTypeHolds && H.Start >= 0)
      continue;
    // Unoptimised code has named the struct already, and spells out any `container_of`.
    if (!Found.Views.empty() && (H.Start < 0 || H.Type == Found.outermost().Type))
      continue;
    if (!Dominators)
      Dominators.emplace(*F);
    bool Applies = S.At && Dominators->dominates(H.Block, S.At->getParent());
    if (!Applies && (!Found.Views.empty() || OwnTypeHolds))
      continue;
    if (!Best || std::pair(Applies, sizeOf(H.Type)) >= std::pair(BestApplies, sizeOf(Best->Type)))
      std::tie(Best, BestApplies) = std::pair(&H, Applies);
  }
  if (!Best)
    return;
  View Outer{Best->Type, Found.Offset - Best->Start};
  auto Embeds = [&](const Cell &C) {
    return any_of(C.Chain, [&](View Link) { return Link.Type == Found.outermost().Type; });
  };
  if (Found.Views.empty() || any_of(CTypes.cellsAt(Outer), Embeds))
    widen(Found, Outer, S.Size, Stride, CTypes);
}

void Places::walk(Search &S, Value *V, Place Found, int64_t Stride, const Instruction *User) {
  View Returned;
  for (;; User = dyn_cast<Instruction>(V), V = Steps.step(V)->From) {
    if (Found.Views.empty() && !Returned.Type)
      Returned = {inlinedResult(V, User), Found.Offset};
    std::optional<Step> Next = Steps.step(V);
    if (!Next || Next->Stride) {
      applyHints(S, V, Found, Stride);
      if (Found.Views.empty() && (Next || !objectType(V)))
        widen(Found, Returned, S.Size, Stride, CTypes);
    }
    if (!Next)
      break;
    if (Next->Stride) {
      Found.Offset = (Found.Offset % Next->Stride + Next->Stride) % Next->Stride;
      Found.Indexed = true;
      Stride = std::gcd(Stride, Next->Stride);
    }
    Found.Offset += Next->Offset;
    Found.PerCpu |= Next->PerCpu;
    Found.Page = Next->Page ? Next->Page : Found.Page;
    Found.Paged = Next->Paged ? Next->Paged : Found.Paged;
    if (Next->Array != None)
      Found.Arrays.push_back(Next->Array);
    // The elements of a viewed array do not hold it.
    Found.IndexesMember |= Next->Indexes && !Next->Viewed->isArrayTy();
    if (const DICompositeType *Record = Next->Viewed ? CTypes.fromIR(Next->Viewed) : nullptr) {
      // The step may cross whole elements of an array of such structs.
      int64_t Whole = std::max<int64_t>(sizeOf(Record), 1), Within = Found.Offset;
      auto *Gep = cast<GEPOperator>(V);
      if (Next->Viewed->isArrayTy() || (Gep->getNumIndices() == 1 && Within >= 0 &&
                                        Within < 2 * Whole && Found.outermost().Type == Record))
        Within = (Within % Whole + Whole) % Whole;
      widen(Found, {Record, Within}, S.Size, Stride, CTypes);
    }
    Found.IndexesMember |= Next->Indexes && Next->Viewed->isArrayTy();
    Found.Within |= Next->Indexes;
  }
  SmallVector<Value *, 4> Choices = alternatives(V);
  if (Choices.empty() || S.Choices.size() >= MostChoices)
    return finish(S, V, std::move(Found), Stride);
  auto [Met, New] = S.Choices.try_emplace(V, Found.Offset);
  if (!New) {
    S.LoopStride = std::gcd(S.LoopStride, Stride ? Stride : Found.Offset - Met->second);
    return;
  }
  for (Value *Choice : Choices)
    walk(S, Choice, Found, Stride, nullptr);
}

void Places::finish(Search &S, Value *V, Place Found, int64_t Stride) {
  Found.Base = V;
  auto *Site = dyn_cast<CallBase>(V);
  Found.Kind = isa<AllocaInst>(V)                       ? Root::Local
               : isa<GlobalValue>(V)                    ? Root::Global
               : isa<Argument>(V)                       ? Root::Argument
               : Code.loadedFrom(V)                     ? Root::Loaded
               : Site && !Site->isInlineAsm()           ? Root::Result
               : isa<ConstantData>(V) && !Found.Indexed ? Root::Constant
                                                        : Root::Unknown;
  if (auto *A = dyn_cast<Argument>(V); A && A->hasByValAttr())
    Found.Kind = Root::Local;
  const DIType *Own = objectType(V);
  bool IsVariable = Found.Kind == Root::Local || Found.Kind == Root::Global;
  // A plain `int *` says nothing of the object that the int is in.
  if (IsVariable || asRecord(Own))
    widen(Found, {bare(Own), Found.Offset}, S.Size, Stride, CTypes);
  // Room that was left before a struct, for a size that only the running code knows.
  if (!IsVariable && asRecord(Own) && Stride && Found.Offset < 0)
    Found.Host = {bare(Own), Found.Offset};
  bool Repeats = any_of(S.Found, [&](const Place &P) {
    return P.Base == V && P.Offset == Found.Offset && P.Views == Found.Views;
  });
  if (!Repeats)
    S.Found.push_back(std::move(Found));
}

PlaceList Places::locate(Value *Pointer, int64_t Size, const Instruction *At, int64_t Offset) {
  Search S{Size, At};
  Place Start;
  Start.Offset = Offset;
  walk(S, Pointer, Start, 0, At);
  if (int64_t Stride = S.LoopStride) {
    S = Search{Size, At};
    walk(S, Pointer, Start, 0, At);
    for (Place &P : S.Found) {
      View Outer = P.outermost();
      bool AlongArray = !Outer.Type || Stride % sizeOf(Outer.Type) == 0;
      P.Indexed = true;
      if (!AlongArray)
        (CTypes.arrayAt(Outer) ? P.Within : P.Spread) = true;
    }
  }
  return std::move(S.Found);
}

const DIType *Places::objectType(Value *V) {
  if (auto *Global = dyn_cast<GlobalVariable>(V))
    return CTypes.ofVariable(*Global);
  if (const DILocalVariable *Variable = variable(V))
    return Variable->getType();
  if (auto *Local = dyn_cast<AllocaInst>(V))
    return Local->getAllocatedType()->isStructTy() ? CTypes.fromIR(Local->getAllocatedType())
                                                   : nullptr;
  return pointee(declaredType(V));
}

SmallVector<Cell, 1> Places::cells(const Place &Where) {
  SmallVector<Cell, 1> Plain;
  if (Where.Spread)
    return Plain;
  SmallVector<View, 4> Candidates(reverse(Where.Views));
  if (Where.Views.empty() && Where.Host.Type)
    Candidates.push_back(Where.Host);
  for (View Outer : Candidates) {
    SmallVector<Cell, 1> All = CTypes.cellsAt(Outer);
    if (Plain.empty())
      Plain = All;
    // Of a union's members, prefer those of the struct that the code named.
    auto Named = [&](const Cell &C) {
      return !C.Chain.empty() && C.Chain.back().Type == Candidates.back().Type;
    };
    if (any_of(All, Named))
      erase_if(All, std::not_fn(Named));
    erase_if(All, [](const Cell &C) { return !isPointer(C.Type); });
    if (!All.empty())
      return All;
  }
  return Plain;
}

const DIType *Places::findDeclaredType(Value *V) {
  if (Value *Address = Code.loadedFrom(V)) {
    const DIType *Agreed = nullptr;
    for (const Place &Where : locate(Address, PointerSize, dyn_cast<Instruction>(V))) {
      SmallVector<const DIType *, 2> Possible;
      for (const Cell &C : cells(Where))
        Possible.push_back(C.Type);
      if (Where.Views.empty() && isPointer(objectType(Where.Base)))
        Possible.push_back(objectType(Where.Base));
      for (const DIType *Type : Possible) {
        if (Agreed && pointee(Agreed) != pointee(Type))
          return nullptr;
        Agreed = Type;
      }
    }
    return Agreed;
  }
  auto *Site = dyn_cast<CallBase>(V);
  if (!Site || Site->isInlineAsm())
    return nullptr;
  if (const Function *Callee = Site->getCalledFunction())
    return Callee->getSubprogram() ? returnType(Callee->getSubprogram()->getType()) : nullptr;
  return returnType(functionType(Site->getCalledOperand()));
}

const DIType *Places::declaredType(Value *V) {
  // The entry is made first, which ends the search where a list pointer is loaded from itself.
  auto [It, New] = Declared.try_emplace(V, nullptr);
  if (!New || !isPointerSized(V) || Nesting >= DeepestLoads)
    return It->second;
  ++Nesting;
  const DIType *Type = findDeclaredType(V);
  --Nesting;
  return Declared[V] = Type;
}

const DISubroutineType *Places::functionType(Value *V) {
  V = Steps.stripConstant(V).first;
  if (auto *Type = dyn_cast_or_null<DISubroutineType>(pointee(declaredType(V))))
    return Type;
  const DISubroutineType *Agreed = nullptr;
  for (const Hint &H : Hints.lookup(V))
    if (auto *Type = dyn_cast<DISubroutineType>(H.Type)) {
      if (Agreed && Agreed != Type)
        return nullptr;
      Agreed = Type;
    }
  return Agreed;
}

const DICompositeType *Places::usedAs(Value *V) {
  const DICompositeType *Largest = nullptr;
  auto Consider = [&](const DIType *Type) {
    if (asRecord(Type) && (!Largest || sizeOf(Type) > sizeOf(Largest)))
      Largest = asRecord(Type);
  };
  SmallSetVector<Value *, 8> Copies;
  Copies.insert(V);
  for (size_t I = 0; I < Copies.size() && I < MostChoices; ++I) {
    for (const Hint &H : Hints.lookup(Copies[I]))
      if (H.Start == 0)
        Consider(H.Type);
    for (User *U : Copies[I]->users()) {
      auto *Store = dyn_cast<StoreInst>(U);
      if (isa<PHINode, SelectInst, BitCastInst>(U))
        Copies.insert(U);
      else if (auto *Gep = dyn_cast<GetElementPtrInst>(U))
        Consider(CTypes.fromIR(Gep->getSourceElementType()));
      else if (isa<ReturnInst>(U) && F->getSubprogram())
        Consider(pointee(returnType(F->getSubprogram()->getType())));
      else if (Store && Store->getValueOperand() == Copies[I])
        for (const Place &Where : locate(Store->getPointerOperand(), PointerSize, Store)) {
          if (SmallVector<Cell, 1> All = cells(Where); All.size() == 1)
            Consider(pointee(All[0].Type));
          else if (Where.Views.empty() && !Where.Host.Type)
            Consider(pointee(objectType(Where.Base)));
        }
    }
  }
  return Largest;
}

} // namespace bulkhead
