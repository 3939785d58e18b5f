#include "Extents.h"

namespace bulkhead {
namespace {

struct Array {
  Extent Room;
  /// It starts a struct, or follows an empty member that marks a run of others. An address in it
  /// may be meant for that, and a pointer to a struct may lead to any number of them.
  bool SharesAddress = false;
};

/// One element is the old way to write a flexible array.
bool hasSeveralElements(const DIType *Type) {
  DINodeArray Dimensions = cast<DICompositeType>(bare(Type))->getElements();
  auto *First = Dimensions.empty() ? nullptr : dyn_cast<DISubrange>(Dimensions[0]);
  auto *Count = First ? dyn_cast_if_present<ConstantInt *>(First->getCount()) : nullptr;
  return Count && Count->getSExtValue() > 1;
}

/// The outermost array that holds a position, if its end is known.
std::optional<Array> arrayAt(Types &CTypes, View At) {
  if (At.Offset < 0 || At.Offset >= sizeOf(At.Type))
    return std::nullopt;
  if (isArray(At.Type))
    return hasSeveralElements(At.Type)
               ? std::optional(Array{{At.Offset, sizeOf(At.Type) - At.Offset}})
               : std::nullopt;
  const DICompositeType *Record = asRecord(At.Type);
  int64_t Marked = 0;
  for (const Member &M : Record ? CTypes.members(Record) : ArrayRef<Member>()) {
    if (!sizeOf(M.Type))
      Marked = M.offset();
    if (At.Offset < M.offset() || At.Offset >= M.offset() + sizeOf(M.Type) || M.IsBitField)
      continue;
    // An address in a union may be meant for any of its members.
    if (M.InUnion)
      return std::nullopt;
    std::optional<Array> Found = arrayAt(CTypes, {M.Type, At.Offset - M.offset()});
    if (Found && isArray(M.Type))
      Found->SharesAddress = M.offset() == Marked;
    return Found;
  }
  return std::nullopt;
}

/// Whether the code computes an address from an array of some size, as only unoptimised code shows.
bool namesArray(const DataLayout &Layout, Value *Pointer, int64_t Size) {
  for (; auto *Gep = dyn_cast<GEPOperator>(Pointer); Pointer = Gep->getPointerOperand())
    if (Type *Source = Gep->getSourceElementType(); Source->isAggregateType())
      return Source->isArrayTy() && int64_t(Layout.getTypeAllocSize(Source)) == Size;
  return false;
}

/// Whether a place's outermost type is all of a variable.
bool isWholeVariable(const DataLayout &Layout, const Place &Where) {
  View Outer = Where.outermost();
  std::optional<TypeSize> Size;
  if (auto *Local = dyn_cast<AllocaInst>(Where.Base))
    Size = Local->getAllocationSize(Layout);
  // Another file's struct may end in a flexible array with any number of elements.
  if (auto *Global = dyn_cast<GlobalVariable>(Where.Base); Global && Global->hasExactDefinition())
    Size = Layout.getTypeAllocSize(Global->getValueType());
  return Size && int64_t(*Size) == sizeOf(Outer.Type) && Outer.Offset == Where.Offset;
}

} // namespace

std::optional<Extent> extent(Unit &U, Places &Where, Value *Pointer, Instruction &At,
                             bool IsBlock) {
  PlaceList Found = Where.locate(Pointer, None, &At);
  if (Found.size() != 1 || Found[0].Indexed || !Found[0].outermost().Type)
    return std::nullopt;
  View Outer = Found[0].outermost();
  std::optional<Array> Holder = arrayAt(U.CTypes, Outer);
  if (Holder && (!Holder->SharesAddress ||
                 namesArray(U.Layout, Pointer, Holder->Room.Before + Holder->Room.After)))
    return Holder->Room;
  if ((Holder || IsBlock) && isWholeVariable(U.Layout, Found[0]))
    return Extent{Outer.Offset, sizeOf(Outer.Type) - Outer.Offset};
  return std::nullopt;
}

} // namespace bulkhead
