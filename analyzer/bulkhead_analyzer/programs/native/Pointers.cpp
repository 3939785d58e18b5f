#include "Pointers.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Operator.h"

namespace bulkhead {
namespace {

enum { Result, Variadic, PerThread };
/// Added to an offset, it names the field's content as a number. So a count is no pointer.
constexpr int AsNumber = 1 << 30;
/// Added to an offset, it counts from the start of any struct that lies within the object.
constexpr int Nested = 1 << 29;
/// The one offset of all of an object's text and small numbers, which need not be told apart.
constexpr int Plain = Nested - 1;

/// Offsets never add up, so no cycle makes new cells.
int stepped(int Offset, int Field) {
  if (Field == AsNumber)
    return Offset | AsNumber;
  return Field < 0 ? 0 : !Field ? Offset : Field == Plain || !Offset ? Field : Field | Nested;
}

bool canHoldPointer(const Type *T) {
  return T->isPointerTy() || T->isIntegerTy(64) || T->isIntegerTy(128) || T->isAggregateType() ||
         T->isVectorTy();
}

bool isPlain(Type *T) {
  return T->isArrayTy() ? isPlain(T->getArrayElementType()) : !canHoldPointer(T);
}

/// Clang spells an array that ends in zeros as a packed struct.
bool isArray(Type *T, const DataLayout &Layout) {
  auto *Struct = dyn_cast<StructType>(T);
  if (!Struct || !Struct->isLiteral() || !Struct->isPacked() || !Struct->getNumElements())
    return !Struct;
  auto *Rest = dyn_cast<ArrayType>(Struct->elements().back());
  return Rest && Layout.getTypeAllocSize(Rest->getElementType()) ==
                     Layout.getTypeAllocSize(Struct->getElementType(0));
}

/// Clang does atomic operations on pointers as on numbers, by way of a local.
bool isOfNumber(const Instruction &I, const Value *Pointer, Type *Accessed) {
  auto *Local = dyn_cast<AllocaInst>(Pointer);
  return Accessed->isIntegerTy() && !I.isAtomic() &&
         !(Local && Local->getAllocatedType()->isPointerTy());
}

/// Returns what a step adds to a cell's offset. All elements of an array have the first one's
/// cells.
int fieldOf(const GEPOperator &Step, const DataLayout &Layout) {
  auto *Bytes = dyn_cast<ConstantInt>(Step.getOperand(Step.getNumOperands() - 1));
  // That is `container_of`.
  if (Step.getSourceElementType()->isIntegerTy(8))
    return Bytes && Bytes->isNegative() && Bytes->getSExtValue() > -Plain ? Bytes->getSExtValue()
                                                                          : 0;
  uint64_t Field = 0;
  bool IsMember = false;
  for (auto It = gep_type_begin(Step); It != gep_type_end(Step); ++It)
    if (StructType *Struct = It.getStructTypeOrNull()) {
      IsMember = true;
      Field += Layout.getStructLayout(Struct)->getElementOffset(
          cast<Constant>(It.getOperand())->getUniqueInteger().getZExtValue());
    }
  return IsMember && isPlain(Step.getResultElementType()) ? Plain : Field % Plain;
}

} // namespace

Pointers::Pointers(ArrayRef<std::unique_ptr<Module>> Modules)
    : Layout(Modules.front()->getDataLayout()) {
  for (auto &M : Modules)
    for (GlobalValue &G : M->global_values()) {
      HasFields &= G.getUnnamedAddr() != GlobalValue::UnnamedAddr::Local;
      if (const GlobalValue *&Known = Linked[G.getName()]; !G.hasLocalLinkage())
        if (!Known || (Known->isDeclarationForLinker() && !G.isDeclarationForLinker()) ||
            G.isStrongDefinitionForLinker())
          Known = &G;
    }
  for (auto &M : Modules) {
    for (GlobalVariable &G : M->globals())
      if (G.hasInitializer() && !G.getName().starts_with("llvm."))
        initialise(G, G.getInitializer(), 0);
    for (Function &F : *M)
      if (resolve(&F) == &F && !isLibrary(&F))
        for (Instruction &I : instructions(F))
          visit(I);
  }
  for (; !Work.empty(); Work.pop_front())
    solve(Work.front());
}

const GlobalValue *Pointers::resolve(const GlobalValue *G) const {
  G = G->hasLocalLinkage() ? G : Linked.lookup(G->getName());
  auto *Alias = dyn_cast<GlobalAlias>(G);
  return Alias && Alias->getAliaseeObject() ? Alias->getAliaseeObject() : G;
}

bool Pointers::isLibrary(const Function *F) const {
  return F->isDeclarationForLinker() || F->getName().ends_with(".inline");
}

Pointers::Id Pointers::fresh() { return Nodes.emplace_back(), Nodes.size() - 1; }

Pointers::Id Pointers::special(const Function *F, int Which) {
  auto [It, IsNew] = Specials.try_emplace({F, Which}, Nodes.size());
  return IsNew ? fresh() : It->second;
}

Pointers::Id Pointers::object(const Value *Origin) {
  auto [It, IsNew] = OfOrigin.try_emplace(Origin, Things.size());
  if (IsNew) {
    uint64_t Size = isa<Function>(Origin) ? 0 : UINT64_MAX;
    if (auto *Local = dyn_cast<AllocaInst>(Origin); Local && Local->getAllocationSize(Layout))
      Size = *Local->getAllocationSize(Layout);
    if (auto *G = dyn_cast<GlobalVariable>(Origin); G && G->hasInitializer())
      Size = Layout.getTypeAllocSize(G->getValueType());
    Things.push_back({Origin, Size});
  }
  return It->second;
}

Pointers::Id Pointers::cell(Id Of, int Offset) {
  Object &O = Things[Of];
  if (!HasFields)
    Offset = 0;
  else if (uint64_t(Offset & Plain) >= O.Size)
    Offset = Plain | (Offset & AsNumber);
  auto [It, IsNew] = O.Cells.try_emplace(Offset, Nodes.size());
  if (!IsNew)
    return It->second;
  Id Made = fresh();
  Nodes[Made].Object = Of, Nodes[Made].Offset = Offset;
  for (const Copy &Each : SmallVector<Copy>(O.Copies.begin(), O.Copies.end()))
    copyCell(Made, Each);
  return Made;
}

/// Clang folds the steps into a global, so the arrays among them are found from the global's type.
Pointers::Id Pointers::cellAt(const GlobalValue *G, uint64_t Offset) {
  int Field = 0;
  for (Type *T = G->getValueType(); T->isAggregateType() && T->isSized();) {
    if (!Layout.getTypeAllocSize(T) && T->isStructTy())
      break;
    unsigned Index = 0;
    if (auto *Struct = dyn_cast<StructType>(T)) {
      const StructLayout *Members = Layout.getStructLayout(Struct);
      Index = Members->getElementContainingOffset(Offset %= Layout.getTypeAllocSize(T));
      Offset -= Members->getElementOffset(Index);
      Field = stepped(Field, isArray(T, Layout) ? 0 : Members->getElementOffset(Index) % Plain);
    }
    T = T->getContainedType(Index);
  }
  return cell(object(G), Field);
}

Pointers::Id Pointers::node(const Value *V) {
  if (auto It = OfValue.find(V); It != OfValue.end())
    return It->second;
  Id Made = OfValue[V] = fresh();
  if (!isa<Constant>(V))
    return Made;
  APInt Offset(64, 0);
  const Value *Base =
      V->getType()->isPointerTy() ? V->stripAndAccumulateConstantOffsets(Layout, Offset, true) : V;
  if (auto *G = dyn_cast<GlobalValue>(Base)) {
    auto *Text = dyn_cast<GlobalVariable>(G);
    // Literals hold no pointer and cannot be named, and would fill every set.
    if (!Text || !Text->hasPrivateLinkage() || !isa<ConstantData>(Text->getInitializer()))
      point(Made, cellAt(resolve(G), Offset.getZExtValue()));
  } else if (isa<ConstantExpr, ConstantAggregate>(V)) {
    for (const Value *Operand : cast<User>(V)->operands())
      if (Operator::getOpcode(V) != Instruction::Sub)
        copy(node(Operand), Made);
  }
  return Made;
}

void Pointers::add(Id To, const Set &Targets) {
  Node &N = Nodes[To];
  Set New;
  New.intersectWithComplement(Targets, N.Targets);
  if (New.empty())
    return;
  if (N.Fresh.empty())
    Work.push_back(To);
  N.Targets |= New;
  N.Fresh |= New;
}

void Pointers::point(Id From, Id Cell) {
  Set One;
  One.set(Cell);
  add(From, One);
}

void Pointers::copy(Id From, Id To) {
  if (From != To && Nodes[From].Copies.insert(To).second)
    add(To, Nodes[From].Targets);
}

void Pointers::copyCell(Id Cell, const Copy &Part) {
  auto [From, To, At] = Part;
  int Lane = Nodes[Cell].Offset & AsNumber, Offset = Nodes[Cell].Offset & ~AsNumber;
  auto Into = [&, To = To](int Place) { copy(Cell, cell(To, Place | Lane)); };
  if (Offset == From)
    return Into(At);
  // Text is no struct, and a struct within an object has only the nested offsets.
  if (uint64_t(Offset & Plain) >= Things[To].Size)
    return;
  if (From == Plain || At == Plain || Offset == Plain || (From && !(Offset & Nested)))
    return;
  if (Offset & Nested)
    Into(Offset);
  if (From || !(Offset & Nested))
    Into(stepped(At, Offset & Plain));
}

void Pointers::copyCells(Id From, const Copy &Part) {
  if (Things[From].Copies.insert(Part).second)
    for (auto [Offset, Cell] : std::map(Things[From].Cells))
      copyCell(Cell, Part);
}

/// It may come late, when the pointer has targets already. A node between them makes those fresh.
void Pointers::store(Id Pointer, Id Stored) {
  Id Between = fresh();
  Nodes[Between].Stores.push_back(Stored);
  copy(Pointer, Between);
}

/// The bytes pass through an object of their own, so that no source meets every target.
void Pointers::copyMemory(const CallBase &Call, const Value *To, const Value *From) {
  auto *Length = dyn_cast<ConstantInt>(Call.getArgOperand(Call.arg_size() > 2 ? 2 : 0));
  Id Source = fresh(), Target = fresh();
  Things.push_back({&Call, Length ? Length->getZExtValue() : UINT64_MAX});
  Nodes[Source].CopiedFrom.push_back(Things.size() - 1);
  Nodes[Target].CopiedTo.push_back(Things.size() - 1);
  copy(node(From), Source), copy(node(To), Target);
}

void Pointers::initialise(const GlobalVariable &G, const Constant *Part, uint64_t Offset) {
  if (!isa<ConstantAggregate>(Part)) {
    if (!isa<ConstantData>(Part))
      copy(node(Part), cellAt(resolve(&G), Offset));
    return;
  }
  auto *Struct = dyn_cast<StructType>(Part->getType());
  for (const Use &Member : Part->operands()) {
    unsigned Index = Member.getOperandNo();
    uint64_t Within = Struct ? Layout.getStructLayout(Struct)->getElementOffset(Index)
                             : Index * Layout.getTypeAllocSize(Member->getType());
    initialise(G, cast<Constant>(Member), Offset + Within);
  }
}

/// Returns a pointer to each cell of an access. A small struct is loaded whole, to be returned.
SmallVector<Pointers::Id> Pointers::fields(const Instruction &I, const Value *Pointer,
                                           Type *Accessed) {
  auto Step = [&](Id From, int Field) {
    Nodes[From].Fields.push_back({fresh(), Field});
    return Id(Nodes.size() - 1);
  };
  if (auto *Struct = dyn_cast<StructType>(Accessed))
    return map_to_vector(Layout.getStructLayout(Struct)->getMemberOffsets(),
                         [&](TypeSize Offset) { return Step(node(Pointer), Offset % Plain); });
  return {isOfNumber(I, Pointer, Accessed) ? Step(node(Pointer), AsNumber) : node(Pointer)};
}

void Pointers::visit(const Instruction &I) {
  auto Load = [&](const Value *Pointer) {
    for (Id Field : fields(I, Pointer, I.getType()))
      Nodes[Field].Loads.push_back(node(&I));
  };
  auto Store = [&](const Value *Pointer, const Value *Stored) {
    if (canHoldPointer(Stored->getType()) && !isa<ConstantData>(Stored))
      for (Id Field : fields(I, Pointer, Stored->getType()))
        Nodes[Field].Stores.push_back(node(Stored));
  };
  if (auto *Call = dyn_cast<CallBase>(&I)) {
    Nodes[node(Call->getCalledOperand())].Calls.push_back(Call);
    for (const Value *Operand : Call->args())
      if (Call->isInlineAsm() && canHoldPointer(I.getType()))
        copy(node(Operand), node(&I));
  } else if (isa<StoreInst>(I)) {
    Store(I.getOperand(1), I.getOperand(0));
  } else if (isa<AtomicRMWInst, AtomicCmpXchgInst>(I)) {
    Load(I.getOperand(0)), Store(I.getOperand(0), I.getOperand(I.getNumOperands() - 1));
  } else if (isa<ReturnInst>(I) && I.getNumOperands()) {
    copy(node(I.getOperand(0)), special(I.getFunction(), Result));
  } else if (!canHoldPointer(I.getType())) {
    return;
  } else if (isa<AllocaInst>(I)) {
    point(node(&I), cell(object(&I), 0));
  } else if (isa<LoadInst>(I)) {
    Load(I.getOperand(0));
  } else if (auto *Step = dyn_cast<GEPOperator>(&I)) {
    // An index leads nowhere: `a[b - a]` is an overrun of `a`.
    if (int Field = fieldOf(*Step, Layout))
      Nodes[node(I.getOperand(0))].Fields.push_back({node(&I), Field});
    else
      copy(node(I.getOperand(0)), node(&I));
  } else if (I.getOpcode() == Instruction::Sub) {
    if (!isa<PtrToIntOperator>(I.getOperand(1)))
      copy(node(I.getOperand(0)), node(&I));
  } else if (!I.isIntDivRem() && I.getOpcode() != Instruction::Mul) {
    for (const Value *Operand : I.operands())
      if (canHoldPointer(Operand->getType()) && !isa<ConstantData>(Operand))
        copy(node(Operand), node(&I));
  }
}

void Pointers::handOver(const CallBase &Call, const Function &Callback) {
  if (isLibrary(&Callback))
    return;
  Callbacks.insert(&Callback);
  for (const Argument &Parameter : Callback.args())
    for (const Value *Given : Call.args())
      if (Parameter.getType()->isPointerTy() && Given->getType()->isPointerTy() &&
          !isa<Function>(Given))
        copy(node(Given), node(&Parameter));
}

/// A library returns memory of its own, or what this call gives it. What it keeps for a later call
/// is lost: assuming that would open a group to every user of errno.
void Pointers::callLibrary(const CallBase &Call, const Function &Callee) {
  StringRef Name = libraryName(Callee);
  Intrinsic::ID Kind = Callee.getIntrinsicID();
  if (Call.arg_size() > 1 && (isa<MemTransferInst>(Call) || Kind == Intrinsic::vacopy ||
                              is_contained({"memcpy", "memmove", "mempcpy"}, Name)))
    copyMemory(Call, Call.getArgOperand(0), Call.getArgOperand(1));
  if (Kind == Intrinsic::vastart) {
    Id Area = fresh(), List = fresh();
    point(Area, cell(object(&Call), 0));
    copy(special(Call.getFunction(), Variadic), cell(object(&Call), 0));
    // The offsets of a va_list's two pointers.
    for (int Field : {8, 16}) {
      Nodes[List].Fields.push_back({fresh(), Field});
      Nodes.back().Stores.push_back(Area);
    }
    return copy(node(Call.getArgOperand(0)), List);
  }
  if (Name == "pthread_setspecific" && Call.arg_size() == 2)
    copy(node(Call.getArgOperand(1)), special(nullptr, PerThread));
  if (Name == "pthread_getspecific")
    copy(special(nullptr, PerThread), node(&Call));

  Id Given = fresh();
  bool Moves = Name.contains("realloc"), IsNew = Call.returnDoesNotAlias();
  if (!Kind)
    point(Given, cell(object(&Call), 0));
  for (const Use &Argument : Call.args()) {
    if (!Argument->getType()->isPointerTy())
      continue;
    unsigned Index = Argument.getOperandNo();
    auto *Local = dyn_cast<AllocaInst>(Argument);
    bool IsResult = Name == "posix_memalign" || (Local && Local->getAllocatedType()->isPointerTy());
    if (IsResult && !Kind)
      store(node(Argument), Given);
    else if (Moves || (!IsNew && !isa<Function>(Argument) && !Call.doesNotCapture(Index)))
      copy(node(Argument), Given);
    if (!Kind) {
      Id Handed = fresh();
      Nodes[Handed].HandedBy.push_back(&Call);
      copy(node(Argument), Handed);
    }
  }
  if (Call.getType()->isPointerTy())
    copy(Given, node(&Call));
}

void Pointers::call(const CallBase &Call, const Function *Callee) {
  bool Fits = Callee->isVarArg() ? Call.arg_size() >= Callee->arg_size()
                                 : Call.arg_size() == Callee->arg_size();
  if ((!Fits && Call.isIndirectCall()) || !Bound.insert({&Call, Callee}).second)
    return;
  if (isLibrary(Callee))
    return callLibrary(Call, *Callee);
  for (const Use &Given : Call.args())
    if (unsigned Index = Given.getOperandNo(); canHoldPointer(Given->getType()))
      copy(node(Given),
           Index < Callee->arg_size() ? node(Callee->getArg(Index)) : special(Callee, Variadic));
  if (canHoldPointer(Call.getType()))
    copy(special(Callee, Result), node(&Call));
}

void Pointers::solve(Id Changed) {
  Node &N = Nodes[Changed];
  Set Fresh = std::exchange(N.Fresh, {});
  for (Id Cell : Fresh) {
    Id Of = Nodes[Cell].Object;
    int Offset = Nodes[Cell].Offset;
    if (auto *F = dyn_cast<Function>(Things[Of].Origin)) {
      for (const CallBase *Call : N.Calls)
        call(*Call, F);
      for (const CallBase *Call : N.HandedBy)
        handOver(*Call, *F);
      continue;
    }
    auto *G = dyn_cast<GlobalVariable>(Things[Of].Origin);
    for (Id To : N.Loads)
      copy(Cell, To);
    for (auto [To, Field] : N.Fields) {
      point(To, cell(Of, Offset == Plain && Field < 0 ? Plain : stepped(Offset, Field)));
      if (Field < 0)
        point(To, Cell);
    }
    for (Id To : N.CopiedFrom)
      copyCells(Of, {Offset, To, 0});
    if (G && G->isConstant())
      continue;
    for (Id From : N.Stores)
      copy(From, Cell);
    for (Id From : N.CopiedTo)
      copyCells(From, {0, Of, Offset});
  }
  for (Id To : N.Copies)
    add(To, Fresh);
}

void Pointers::reach(const Value *Pointer, unsigned Depth, Objects &Found) {
  Set Cells = Nodes[node(Pointer)].Targets;
  for (unsigned Step = 0; Step <= Depth; ++Step) {
    Set Next;
    for (Id Cell : Cells)
      if (Object &O = Things[Nodes[Cell].Object]; Found.insert(O.Origin) && Step < Depth)
        for (auto [Offset, Each] : O.Cells)
          Next |= Nodes[Each].Targets;
    Cells = Next;
  }
}

SmallVector<const Function *> Pointers::callees(const CallBase &Call) {
  Objects Found;
  SmallVector<const Function *> Callees;
  reach(Call.getCalledOperand(), 0, Found);
  for (const Value *Each : Found)
    if (auto *F = dyn_cast<Function>(Each); F && Bound.contains({&Call, F}))
      Callees.push_back(F);
  return Callees;
}

} // namespace bulkhead
