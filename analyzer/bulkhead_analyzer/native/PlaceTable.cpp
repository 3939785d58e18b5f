#include "PlaceTable.h"

namespace bulkhead {

namespace {
enum PlaceRoot {
  OfLocal,
  OfGlobal,
  OfArgument,
  OfResult,
  OfField,
  OfGlobalPointer,
  OfUnknown,
  OfLoad,
  OfChoice,
  OfSite,
  OfPage,
  OfAddress
};
enum PlaceFlag {
  Indexed = 1,
  Spread = 2,
  PerCpu = 4,
  Within = 8,
  Void = 16,
  Const = 32,
  Bytes = 64
};
// A pointer that takes more loads from untyped memory than this has an unknown origin.
constexpr unsigned DeepestOrigin = 3;
} // namespace

int64_t PlaceTable::localIndex(Body &B, Value *Local) {
  return U.Locals[Local] = LocalRows.intern(Local, [&] {
    const DILocalVariable *Variable = B.Where.variable(Local);
    if (!Variable)
      return json::Array{"", U.Lines.line(B.F.getEntryBlock().back()), None, 0, false};
    StringRef Function = Variable->getScope()->getSubprogram()->getName();
    return json::Array{text(Variable->getName()),
                       U.Lines.line(Variable->getFile(), Variable->getLine(), Function),
                       U.CTypes.index(element(Variable->getType())), sizeOf(Variable->getType()),
                       isArray(Variable->getType())};
  });
}

/// Whether an allocator is asked for more than a struct, and not for a number of them.
static bool leavesRoom(const CallBase &Call, const DIType *Struct) {
  SmallVector<Value *, 2> Sizes;
  copy_if(Call.args(), std::back_inserter(Sizes),
          [](Value *V) { return V->getType()->isIntegerTy(64); });
  if (Sizes.size() != 1 || !sizeOf(Struct))
    return false;
  Value *Size = isa<ZExtInst, SExtInst>(Sizes[0]) ? cast<User>(Sizes[0])->getOperand(0) : Sizes[0];
  if (auto *Fixed = dyn_cast<ConstantInt>(Size))
    return Fixed->getLimitedValue() > uint64_t(sizeOf(Struct));
  return !isa<MulOperator, ShlOperator>(Size);
}

bool PlaceTable::allocates(const Value *V) const {
  auto *Call = dyn_cast<CallBase>(V);
  return Call && Call->getCalledFunction() &&
         U.Kernel.Allocators.contains(Call->getCalledFunction()->getName());
}

int64_t PlaceTable::allocationIndex(Body &B, CallBase &Call) {
  // One allocator may be a wrapper of another, and then its callers are the sites.
  if (!allocates(&Call) || U.Kernel.Allocators.contains(B.F.getName()))
    return None;
  // The arms of `kmalloc` call different allocators for the same line.
  const DILocation *Frame = U.Lines.frame(Call);
  const void *Identity = Frame ? static_cast<const void *>(Frame) : &Call;
  return U.Allocations[&Call] = AllocationRows.intern({&B.F, Identity}, [&] {
    const DICompositeType *Struct = B.Where.usedAs(&Call);
    return json::Array{U.Names.index(Call.getCalledFunction()), U.Lines.line(Call),
                       U.CTypes.index(Struct), leavesRoom(Call, Struct)};
  });
}

View PlaceTable::outermostRecord(const Place &Where) {
  for (View Outer : reverse(Where.Views)) {
    const DICompositeType *Record = asRecord(element(Outer.Type));
    if (Record && sizeOf(Record) && !U.CTypes.isWrapper(Record))
      return {Record, Outer.Offset % sizeOf(Record)};
  }
  return {};
}

std::pair<int64_t, int64_t> PlaceTable::record(const Place &Where) {
  View Outer = outermostRecord(Where);
  return {U.CTypes.index(Outer.Type), Outer.Offset};
}

PlaceTable::Origin PlaceTable::loadedFrom(Body *B, Places &Finder, const Place &Holder,
                                          unsigned Depth) {
  View Link;
  // A flexible array in a union has no cells of its own.
  if (Holder.Spread && asRecord(Holder.outermost().Type))
    Link = Holder.outermost();
  else if (SmallVector<Cell, 1> All = Finder.cells(Holder); !All.empty() && !All[0].Chain.empty())
    Link = All[0].Chain.back();
  if (Link.Type)
    return {OfField, U.CTypes.index(Link.Type), Link.Offset};
  if (Holder.Kind == Root::Global)
    return {OfGlobalPointer, U.Names.index(Holder.Base), Holder.Offset};
  if (!B || Holder.Kind >= Root::Constant || Depth >= DeepestOrigin)
    return {OfUnknown};
  return {OfLoad, index(*B, Holder, Depth + 1)};
}

int64_t PlaceTable::behind(Body *B, Places &Finder, const Place &Holder, unsigned Depth) {
  bool HoldsBytes = any_of(Finder.cells(Holder), [](const Cell &Member) {
    const DIType *Pointee = pointee(Member.Type);
    return isa_and_nonnull<DIBasicType>(Pointee) && sizeOf(Pointee) == 1;
  });
  return add({}, loadedFrom(B, Finder, Holder, Depth), HoldsBytes * Bytes);
}

PlaceTable::Origin PlaceTable::anyOf(const std::vector<int64_t> &Choices) {
  return {OfChoice, ChoiceRows.intern(Choices, [&] { return json::Array(Choices); })};
}

int64_t PlaceTable::valueIndex(Body &B, Value *V, unsigned Depth) {
  std::vector<int64_t> Choices;
  for (const Place &Where : B.Where.locate(V, None, dyn_cast<Instruction>(V)))
    Choices.push_back(index(B, Where, Depth + 1));
  return Choices.size() == 1 ? Choices[0] : add({}, anyOf(Choices));
}

PlaceTable::Origin PlaceTable::origin(Body &B, const Place &Where, unsigned Depth) {
  if (Where.Page && Depth < DeepestOrigin)
    return {OfPage, valueIndex(B, Where.Page, Depth)};
  if (Where.Paged && Depth < DeepestOrigin)
    return {OfAddress, valueIndex(B, Where.Paged, Depth)};
  auto *Base = dyn_cast<Instruction>(Where.Base);
  switch (Where.Kind) {
  case Root::Local:
    return {OfLocal, localIndex(B, Where.Base)};
  case Root::Global:
    return {OfGlobal, U.Names.index(Where.Base)};
  case Root::Argument:
    return {OfArgument, cast<Argument>(Where.Base)->getArgNo()};
  case Root::Result: {
    if (const Function *Callee = cast<CallBase>(Base)->getCalledFunction())
      return {OfResult, U.Names.index(Callee), allocationIndex(B, *cast<CallBase>(Base))};
    auto Made = find_if(B.Items, [&](const Body::Item &Item) { return Item.I == Base; });
    return Made->Site == None ? Origin{OfUnknown} : Origin{OfSite, Made->Site};
  }
  case Root::Loaded: {
    SmallVector<Origin, 1> All;
    for (const Place &Holder : B.Where.locate(U.Code.loadedFrom(Base), PointerSize, Base)) {
      Origin New = loadedFrom(&B, B.Where, Holder, Depth);
      auto Same = [&](Origin Old) {
        return Old.Kind == New.Kind && Old.Reference == New.Reference && Old.Detail == New.Detail;
      };
      if (none_of(All, Same))
        All.push_back(New);
    }
    if (All.size() == 1)
      return All[0];
    std::vector<int64_t> Choices;
    for (Origin One : All)
      Choices.push_back(add({}, One));
    return anyOf(Choices);
  }
  default:
    return {OfUnknown};
  }
}

int64_t PlaceTable::index(Body &B, const Place &Where, unsigned Depth) {
  int64_t Flags = 0;
  if (Where.Kind >= Root::Argument && Where.Kind <= Root::Loaded && !Where.Page) {
    const DIType *Declared = B.Where.declaredType(Where.Base);
    Flags = !pointee(Declared) * Void | (pointsToConst(Declared) && Where.Views.empty()) * Const;
  }
  return add(Where, origin(B, Where, Depth), Flags);
}

int64_t PlaceTable::variableIndex(const Place &Where) {
  return add(Where, {OfGlobal, U.Names.index(Where.Base)});
}

int64_t PlaceTable::add(const Place &Where, Origin From, int64_t Flags) {
  View Outer = outermostRecord(Where);
  int64_t Array = None;
  for (int64_t Size : Where.Arrays)
    if (!Outer.Type || Size <= sizeOf(Outer.Type))
      Array = std::max(Array, Size);
  int64_t Type = U.CTypes.index(Outer.Type), Host = U.CTypes.index(Where.Host.Type);
  int64_t TypeOffset = Type == None && Host != None ? Where.Host.Offset : Outer.Offset;
  Flags |= Where.Indexed * Indexed | Where.Spread * Spread | Where.PerCpu * PerCpu |
           Where.Within * Within;
  Row New{From.Kind,  From.Reference, From.Detail, Where.Offset, Type,
          TypeOffset, Host,           Flags,       Array};
  return Rows.intern(New, [&] { return json::Array(New); });
}

void PlaceTable::finish(json::Object &Facts) {
  Facts["places"] = Rows.take();
  Facts["choices"] = ChoiceRows.take();
  Facts["locals"] = LocalRows.take();
  Facts["allocations"] = AllocationRows.take();
}

} // namespace bulkhead
