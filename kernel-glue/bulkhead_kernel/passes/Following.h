// The core's writes through a pointer that a module could have forged.

#ifndef BULKHEAD_FOLLOWING_H
#define BULKHEAD_FOLLOWING_H

#include "Unit.h"

namespace bulkhead {

/// What a pointer has to lead to, as `bulkhead_pointee_label` in the monitor's labels.h has it.
struct Expected {
  std::string Type;
  std::optional<std::string> Base = {};
  /// Lists and trees are everywhere in the core, so most of these were loaded from its own memory.
  bool IsLink = false;
};

/// The writes through one pointer that one check stands for.
struct Writes {
  Value *Pointer;
  Expected To;
  SmallVector<Use *> Addresses;
  /// From the pointer, if all offsets are constant; else there is one write, of `Size` bytes.
  int64_t Low, High;
  Value *Size;
};

void checkWrites(Unit &U, MutableArrayRef<Writes> All);

} // namespace bulkhead

#endif
