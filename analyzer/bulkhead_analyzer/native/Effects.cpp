#include "Effects.h"

#include "Uses.h"

namespace bulkhead {

namespace {
// `facts.Place` in Python says what each of these means.
enum PlaceRoot { OfLocal, OfGlobal, OfArgument, OfResult, OfField, OfGlobalPointer, OfUnknown };
enum PlaceFlag { Indexed = 1, Spread = 2, PerCpu = 4 };
constexpr int64_t Returned = -2;
} // namespace

Effects::Effects(Unit &U) : U(U) {
  SmallVector<GlobalValue *, 16> Used;
  for (bool ByCompiler : {false, true})
    collectUsedGlobalVariables(U.M, Used, ByCompiler);
  Kept.insert(Used.begin(), Used.end());
}

int64_t Effects::localIndex(Body &B, Value *Local) {
  return U.Locals[Local] = LocalRows.intern(Local, [&] {
    const DILocalVariable *Variable = B.Where.variable(Local);
    if (!Variable)
      return json::Array{"", U.Lines.line(B.F.getEntryBlock().back()), None, 0};
    StringRef Function = Variable->getScope()->getSubprogram()->getName();
    return json::Array{text(Variable->getName()),
                       U.Lines.line(Variable->getFile(), Variable->getLine(), Function),
                       U.CTypes.index(Variable->getType()), sizeOf(Variable->getType())};
  });
}

int64_t Effects::allocationIndex(Body &B, CallBase &Call) {
  const Function *Callee = Call.getCalledFunction();
  // One allocator may be a wrapper of another, and then its callers are the sites.
  if (!Callee || !U.Kernel.Allocators.contains(Callee->getName()) ||
      U.Kernel.Allocators.contains(B.F.getName()))
    return None;
  // The arms of `kmalloc` call different allocators for the same line.
  const DILocation *Frame = U.Lines.frame(Call);
  const void *Identity = Frame ? static_cast<const void *>(Frame) : &Call;
  return U.Allocations[&Call] = AllocationRows.intern({&B.F, Identity}, [&] {
    return json::Array{U.Names.index(Callee), U.Lines.line(Call),
                       U.CTypes.index(B.Where.usedAs(&Call))};
  });
}

/// The outermost struct of a place, as an index and an offset.
std::pair<int64_t, int64_t> Effects::record(const Place &Where) {
  for (View Outer : reverse(Where.Views)) {
    const DICompositeType *Record = asRecord(element(Outer.Type));
    if (Record && sizeOf(Record) && !U.CTypes.isWrapper(Record))
      return {U.CTypes.index(Record), Outer.Offset % sizeOf(Record)};
  }
  return {None, 0};
}

int64_t Effects::placeIndex(Body &B, const Place &Where) {
  int64_t Kind = OfUnknown, Reference = None, Detail = None;
  auto *Base = dyn_cast<Instruction>(Where.Base);
  if (Where.Kind == Root::Local) {
    std::tie(Kind, Reference) = std::pair(OfLocal, localIndex(B, Where.Base));
  } else if (Where.Kind == Root::Global) {
    std::tie(Kind, Reference) = std::pair(OfGlobal, U.Names.index(Where.Base));
  } else if (Where.Kind == Root::Argument) {
    std::tie(Kind, Reference) = std::pair(OfArgument, cast<Argument>(Where.Base)->getArgNo());
  } else if (Where.Kind == Root::Result) {
    const Function *Callee = cast<CallBase>(Base)->getCalledFunction();
    Kind = OfResult;
    Reference = Callee ? U.Names.index(Callee) : None;
    Detail = allocationIndex(B, *cast<CallBase>(Base));
  } else if (Where.Kind == Root::Loaded) {
    PlaceList From = B.Where.locate(U.Code.loadedFrom(Base), PointerSize, Base);
    auto Field = [&](const Place &P) {
      // A flexible array in a union has no cells of its own.
      if (P.Spread && asRecord(P.outermost().Type))
        return P.outermost();
      SmallVector<Cell, 1> Found = B.Where.cells(P);
      return Found.empty() || Found[0].Chain.empty() ? View() : Found[0].Chain.back();
    };
    View Link = From.empty() ? View() : Field(From[0]);
    if (Link.Type && all_of(From, [&](const Place &P) { return Field(P) == Link; }))
      std::tie(Kind, Reference, Detail) =
          std::tuple(OfField, U.CTypes.index(Link.Type), Link.Offset);
    else if (From.size() == 1 && From[0].Kind == Root::Global)
      std::tie(Kind, Reference, Detail) =
          std::tuple(OfGlobalPointer, U.Names.index(From[0].Base), From[0].Offset);
  }
  return placeIndex(Where, Kind, Reference, Detail);
}

int64_t Effects::placeIndex(const Place &Where, int64_t Kind, int64_t Reference, int64_t Detail) {
  auto [Type, TypeOffset] = record(Where);
  int64_t Host = U.CTypes.index(Where.Host.Type);
  if (Type == None && Host != None)
    TypeOffset = Where.Host.Offset;
  int64_t Flags = Where.Indexed * Indexed | Where.Spread * Spread | Where.PerCpu * PerCpu;
  std::array<int64_t, 8> Row{Kind, Reference, Detail, Where.Offset, Type, TypeOffset, Host, Flags};
  return PlaceRows.intern(Row, [&] { return json::Array(Row); });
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
    else if (auto [Type, Offset] = record(Where); Type != None)
      TypeReads[Type].insert({Offset, A.Size});
  }
}

void Effects::addStores(Body &B, Instruction &I, Value *Stored, Value *Destination) {
  if (!U.Steps.stripConstant(Stored).first->getType()->isPointerTy())
    return;
  for (const Place &What : B.Where.locate(Stored, None, &I)) {
    if (!isWritable(What))
      continue;
    if (!Destination)
      Stores.insert(
          {placeIndex(B, What), isa<ReturnInst>(I) ? Returned : None, U.Names.index(&B.F)});
    for (const Place &Where :
         Destination ? B.Where.locate(Destination, PointerSize, &I) : PlaceList())
      Stores.insert({placeIndex(B, What), placeIndex(B, Where), U.Names.index(&B.F)});
  }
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
        int64_t Index = placeIndex(B, Where), Line = U.Lines.line(*Item.I);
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

json::Array Effects::calls(Body &B) {
  json::Array Rows;
  std::map<std::tuple<int64_t, int64_t, int64_t, std::vector<int64_t>>, int64_t> Known;
  SmallPtrSet<const BasicBlock *, 8> Doomed = doomedBlocks(B.F);
  for (Body::Item &Item : B.Items)
    for (const Call &Made : Item.Does.Calls) {
      allocationIndex(B, *cast<CallBase>(Item.I));
      std::vector<int64_t> Passed;
      for (auto [Position, Argument] : enumerate(Made.Arguments)) {
        if (!Argument || !isPointerSized(Argument))
          continue;
        if (!Argument->getType()->isPointerTy() &&
            !U.Steps.stripConstant(Argument).first->getType()->isPointerTy())
          continue;
        for (const Place &Where : B.Where.locate(Argument, None, Item.I))
          if (isWritable(Where))
            Passed.insert(Passed.end(), {int64_t(Position), placeIndex(B, Where)});
      }
      int64_t Callee = Made.Callee.empty() ? None : U.Names.index(Made.Callee);
      int64_t Line = U.Lines.line(*Item.I);
      auto [It, New] = Known.try_emplace({Callee, Item.Site, Line, Passed}, CallCount);
      if (New)
        Rows.push_back(json::Array{CallCount++, Callee, Item.Site, Line,
                                   Doomed.contains(Item.I->getParent()), json::Array(Passed)});
      Item.Calls.push_back(It->second);
    }
  return Rows;
}

void Effects::addFunction(Body &B) {
  const DISubroutineType *Type = B.F.getSubprogram() ? B.F.getSubprogram()->getType() : nullptr;
  json::Array Parameters;
  for (Argument &A : B.F.args()) {
    json::Array Row = U.CTypes.describe(B.Where.declaredType(&A));
    ArgumentUse Use = followArgument(A, U.Code);
    Row.push_back(Use.Captured);
    Row.push_back(Use.Opened);
    Parameters.push_back(std::move(Row));
  }
  for (Instruction &I : instructions(B.F)) {
    bool Returns = isa<ReturnInst>(I) && I.getNumOperands();
    if (Returns || (U.Detailed && isa<PtrToIntInst>(I) && leaksAsInteger(&I)))
      addStores(B, I, I.getOperand(0), nullptr);
    if (U.Detailed && isa<AllocaInst>(I))
      localIndex(B, &I);
  }
  Functions.push_back(json::Array{U.Names.index(&B.F), signature(Type),
                                  shape(B.F.getFunctionType()), U.CTypes.describe(returnType(Type)),
                                  std::move(Parameters), calls(B), writes(B)});
}

void Effects::addGlobal(GlobalVariable &Global) {
  if (isString(&Global))
    return;
  SetVector<int64_t> Mentions;
  Places Constants(nullptr, U.CTypes, U.Code, U.Steps);
  auto IndexOf = [&](Constant *Address, int64_t Size, int64_t Offset) {
    Place Where = Constants.locate(Address, Size, nullptr, Offset).front();
    return placeIndex(Where, OfGlobal, U.Names.index(Where.Base), None);
  };
  forEachAddress(Global.getInitializer(), U.Layout, [&](Constant *Address, int64_t Offset) {
    auto *Target = dyn_cast<GlobalValue>(U.Steps.stripConstant(Address).first);
    if (Target && !isString(Target))
      Mentions.insert(U.Names.index(Target));
    if (auto *Data = dyn_cast_or_null<GlobalVariable>(Target); Data && !Data->isConstant()) {
      int64_t What = IndexOf(Address, None, 0);
      Stores.insert({What, IndexOf(&Global, PointerSize, Offset), None});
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
  for (auto [What, Where, Function] : Stores)
    StoreRows.push_back(json::Array{What, Where, Function});
  Facts["functions"] = std::move(Functions);
  Facts["globals"] = std::move(Globals);
  Facts["places"] = PlaceRows.take();
  Facts["locals"] = LocalRows.take();
  Facts["allocations"] = AllocationRows.take();
  Facts["stores"] = std::move(StoreRows);
  Facts["type_reads"] = toRows(TypeReads);
  Facts["global_reads"] = toRows(GlobalReads);
}

} // namespace bulkhead
