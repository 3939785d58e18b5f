// What the debug info says of the values in optimised code.

#ifndef BULKHEAD_TYPES_H
#define BULKHEAD_TYPES_H

#include "Unit.h"

namespace bulkhead {

/// A type without its typedefs and qualifiers. Null stands for `void`.
const DIType *bare(const DIType *Type);
/// Null unless it is a struct or a union.
const DICompositeType *asStruct(const DIType *Type);
/// Null unless it is a pointer.
const DIDerivedType *asPointer(const DIType *Type);
SmallVector<const DIDerivedType *> membersOf(const DICompositeType &Struct);
uint64_t bytesOf(const DIType *Type);
/// The innermost elements of an array, and any other type itself.
const DIType *elementOf(const DIType *Type);

/// The name of the struct that a small one, such as the head of a list, leads to; else empty.
std::string linkOf(const DICompositeType *Struct);
/// The innermost struct that a struct starts with, and that is more than such a link; else itself.
const DIType *baseOf(const DIType *Struct);
bool hasPointers(const DIType *Type);

/// A value less its constant offsets, and their sum.
std::pair<Value *, int64_t> splitOffset(Unit &U, Value *Address);

/// The variables of one function that point to structs.
class Views {
public:
  /// The struct starts this far from the value.
  struct View {
    const DIType *Struct;
    int64_t Start;
  };
  Views(Unit &U, Function &F);
  ArrayRef<View> of(const Value *V) const;
  /// The largest struct that starts at a value, or null.
  const DIType *at(const Value *V) const;

private:
  DenseMap<const Value *, SmallVector<View, 2>> Found;
};

/// A `bulkhead_shape` of the monitor's labels.h; null for no type.
Constant *shapeOf(Unit &U, const DIType *Type);

} // namespace bulkhead

#endif
