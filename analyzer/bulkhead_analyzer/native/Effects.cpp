#include "Effects.h"

#include "llvm/Support/Regex.h"

namespace bulkhead {

constexpr int64_t Returned = -2;

Effects::Effects(Unit &U) : U(U), Table(U), Casting(U, Table) {
  SmallVector<GlobalValue *, 16> Used;
  for (bool ByCompiler : {false, true})
    collectUsedGlobalVariables(U.M, Used, ByCompiler);
  Kept.insert(Used.begin(), Used.end());
}

/// Whether writing there can matter. Constants are never written, and neither is code.
static bool isWritable(const Place &Where) {
  auto *Global = dyn_cast<GlobalVariable>(Where.Base);
  return Where.Kind != Root::Constant && !isa<Function>(Where.Base) &&
         !(Global && Global->isConstant());
}

void Effects::addRead(Body &B, Instruction &I, const Access &A) {
  for (const Place &Where : B.Where.locate(A.Pointer, A.Size, &I)) {
    if (Where.Kind == Root::Local || !isWritable(Where))
      continue;
    if (Where.Kind == Root::Global)
      GlobalReads[U.Names.index(Where.Base)].insert({Where.Offset, A.Size});
    else if (auto [Type, Offset] = Table.record(Where); Type != None)
      TypeReads[Type].insert({Offset, A.Size});
  }
}

/// The places that a value may be the address of. Few integers are one.
PlaceList Effects::addressesIn(Body &B, Value *V, Instruction &I) {
  if (!V || !isPointerSized(V))
    return {};
  Value *Base = U.Steps.stripConstant(V).first;
  if (!V->getType()->isPointerTy() && !Base->getType()->isPointerTy() && !Table.allocates(Base))
    return {};
  PlaceList Found = B.Where.locate(V, None, &I);
  erase_if(Found, std::not_fn(isWritable));
  return Found;
}

void Effects::addStores(Body &B, Instruction &I, Value *Stored, Value *Destination) {
  int64_t Function = U.Names.index(&B.F);
  for (const Place &What : addressesIn(B, Stored, I)) {
    // An error code, most likely.
    if (What.Kind == Root::Unknown && !What.Base->getType()->isPointerTy())
      continue;
    if (!Destination) {
      bool Returns = isa<ReturnInst>(I);
      const DISubprogram *Info = Returns ? B.F.getSubprogram() : nullptr;
      Casting.add(B, What, Info ? returnType(Info->getType()) : nullptr);
      Stores.insert({Table.index(B, What), Returns ? Returned : None, Function, None});
      continue;
    }
    for (const Place &Where : B.Where.locate(Destination, PointerSize, &I)) {
      SmallVector<Cell, 1> Cells = B.Where.cells(Where);
      Casting.add(B, What, Cells.size() == 1 ? Cells[0].Type : nullptr);
      Stores.insert({Table.index(B, What), Table.index(B, Where), Function,
                     Table.behind(&B, B.Where, Where)});
    }
  }
}

/// The type of one of a call's parameters, where this file declares it.
static const DIType *parameterType(Body &B, CallBase &Site, const Call &Made, size_t Position) {
  const Function *Callee = Site.getCalledFunction();
  const DISubroutineType *Type = Made.Pointer ? B.Where.functionType(Made.Pointer)
                                 : Callee && Callee->getSubprogram()
                                     ? Callee->getSubprogram()->getType()
                                     : nullptr;
  bool Matches = Type && Type->getTypeArray().size() == 1 + Made.Arguments.size();
  return Matches ? Type->getTypeArray()[1 + Position] : nullptr;
}

json::Array Effects::writes(Body &B) {
  json::Array Rows;
  std::map<std::tuple<int64_t, int64_t, uint64_t, int64_t>, int64_t> Known;
  for (Body::Item &Item : B.Items)
    for (const Access &A : Item.Does.Accesses) {
      if (A.Reads)
        addRead(B, *Item.I, A);
      if (!A.Writes)
        continue;
      for (Value *Stored : A.Stored)
        addStores(B, *Item.I, Stored, A.Pointer);
      for (Place &Where : B.Where.locate(A.Pointer, A.Size, Item.I)) {
        if (Where.Kind == Root::Local || Where.Kind == Root::Constant)
          continue;
        Where.PerCpu |= A.PerCpu;
        Casting.add(B, Where);
        int64_t Index = Table.index(B, Where), Line = U.Lines.line(*Item.I);
        uint64_t Bits = changedBits(*Item.I, U.Steps);
        auto [It, New] = Known.try_emplace({Index, A.Size, Bits, Line}, WriteCount);
        if (New)
          Rows.push_back(
              json::Array{WriteCount++, Index, A.Size, Bits, Line, A.Length != nullptr, A.Guessed});
        Item.Writes.push_back({A.Pointer, It->second});
      }
    }
  return Rows;
}

json::Array Effects::calls(Body &B, const Results &Given) {
  json::Array Rows;
  std::map<std::tuple<int64_t, int64_t, int64_t, std::vector<int64_t>>, int64_t> Known;
  SmallPtrSet<const BasicBlock *, 8> Doomed = doomedBlocks(B.F);
  DenseMap<const BasicBlock *, float> Chances = chances(B.F, Doomed);
  for (Body::Item &Item : B.Items)
    for (const Call &Made : Item.Does.Calls) {
      Table.allocationIndex(B, *cast<CallBase>(Item.I));
      std::vector<int64_t> Passed;
      for (auto [Position, Argument] : enumerate(Made.Arguments))
        for (const Place &Where : addressesIn(B, Argument, *Item.I)) {
          Passed.insert(Passed.end(), {int64_t(Position), Table.index(B, Where)});
          Casting.add(B, Where, parameterType(B, *cast<CallBase>(Item.I), Made, Position));
        }
      int64_t Callee = Made.Callee.empty() ? None : U.Names.index(Made.Callee);
      int64_t Line = U.Lines.line(*Item.I);
      auto [It, New] = Known.try_emplace({Callee, Item.Site, Line, Passed}, CallCount);
      if (New)
        Rows.push_back(json::Array{CallCount++, Callee, Item.Site, Line,
                                   Doomed.contains(Item.I->getParent()), json::Array(Passed),
                                   std::lround(Chances.lookup(Item.I->getParent())),
                                   Item.I->use_empty(), Given.Relayed.contains(Item.I)});
      Item.Calls.push_back(It->second);
    }
  return Rows;
}

/// Whether the next argument counts the bytes that it points to, as Linux's names show.
static bool isCounted(Argument &A, const DIType *Type) {
  static const Regex Length("(len|length|size|sz|bytes|count|^n)$");
  Function &F = *A.getParent();
  if (!Type || !F.getSubprogram() || !A.getType()->isPointerTy() ||
      A.getArgNo() + 1 == F.arg_size() || sizeOf(pointee(Type)) > 1 || asRecord(pointee(Type)))
    return false;
  // Debug info numbers parameters from 1.
  return F.getArg(A.getArgNo() + 1)->getType()->isIntegerTy() &&
         any_of(F.getSubprogram()->getRetainedNodes(), [&](const DINode *Node) {
           auto *Variable = dyn_cast<DILocalVariable>(Node);
           return Variable && Variable->getArg() == A.getArgNo() + 2 &&
                  Length.match(Variable->getName());
         });
}

void Effects::addFunction(Body &B) {
  const DISubroutineType *Type = B.F.getSubprogram() ? B.F.getSubprogram()->getType() : nullptr;
  json::Array Parameters;
  for (Argument &A : B.F.args()) {
    json::Array Row = U.CTypes.describe(B.Where.declaredType(&A));
    ArgumentUse Use = followArgument(A, U.Code);
    Row.push_back(Use.Captured);
    Row.push_back(Use.Opened);
    const DIType *Declared = B.Where.declaredType(&A);
    Row.push_back(sizeOf(pointee(Declared)) == 1 && !asRecord(pointee(Declared)));
    Row.push_back(isCounted(A, Declared));
    Parameters.push_back(std::move(Row));
  }
  for (Instruction &I : instructions(B.F)) {
    bool Returns = isa<ReturnInst>(I) && I.getNumOperands();
    if (Returns || (U.Detailed && isa<PtrToIntInst>(I) && leaksAsInteger(&I)))
      addStores(B, I, I.getOperand(0), nullptr);
    if (U.Detailed && isa<AllocaInst>(I))
      Table.localIndex(B, &I);
  }
  Results Given = results(B.F);
  Functions.push_back(json::Array{U.Names.index(&B.F), signature(Type),
                                  shape(B.F.getFunctionType()), U.CTypes.describe(returnType(Type)),
                                  std::move(Parameters), calls(B, Given), writes(B), Casting.take(),
                                  Given.Error, Given.Zero});
}

void Effects::addGlobal(GlobalVariable &Global) {
  if (isString(&Global))
    return;
  SetVector<int64_t> Mentions;
  Places Constants(nullptr, U.CTypes, U.Code, U.Steps);
  forEachAddress(Global.getInitializer(), U.Layout, [&](Constant *Address, int64_t Offset) {
    auto *Target = dyn_cast<GlobalValue>(U.Steps.stripConstant(Address).first);
    if (Target && !isString(Target))
      Mentions.insert(U.Names.index(Target));
    if (auto *Data = dyn_cast_or_null<GlobalVariable>(Target); Data && !Data->isConstant()) {
      Place What = Constants.locate(Address, None, nullptr).front();
      Place Where = Constants.locate(&Global, PointerSize, nullptr, Offset).front();
      Stores.insert({Table.variableIndex(What), Table.variableIndex(Where), None,
                     Table.behind(nullptr, Constants, Where)});
    }
  });
  const DIGlobalVariable *Variable = debugInfo(Global);
  const DIType *Type = Variable ? Variable->getType() : nullptr;
  Globals.push_back(json::Array{
      U.Names.index(&Global), U.CTypes.index(element(Type)), U.CTypes.index(pointee(element(Type))),
      isArray(Type), U.Layout.getTypeAllocSize(Global.getValueType()).getFixedValue(),
      Global.isConstant(), Global.getSection().contains("percpu"),
      Global.hasSection() && Kept.contains(&Global), json::Array(Mentions)});
}

static json::Array toRows(const std::map<int64_t, std::set<std::pair<int64_t, int64_t>>> &Reads) {
  json::Array Rows;
  for (auto &[Object, Spans] : Reads) {
    json::Array Flat;
    for (auto [Offset, Size] : Spans) {
      Flat.push_back(Offset);
      Flat.push_back(Size);
    }
    Rows.push_back(json::Array{Object, std::move(Flat)});
  }
  return Rows;
}

void Effects::finish(json::Object &Facts) {
  json::Array StoreRows;
  for (const auto &Row : Stores)
    StoreRows.push_back(json::Array(Row));
  Facts["functions"] = std::move(Functions);
  Facts["globals"] = std::move(Globals);
  Table.finish(Facts);
  Facts["stores"] = std::move(StoreRows);
  Facts["type_reads"] = toRows(TypeReads);
  Facts["global_reads"] = toRows(GlobalReads);
}

} // namespace bulkhead
