// How far memory is known to reach from an address. It must never be less than a correct program
// may use, since a call that goes beyond it is refused.

#pragma once

#include "Unit.h"

namespace bulkhead {

/// The array or the variable that `Pointer` cannot leave. `IsBlock` is for `memcpy` and its kin.
std::optional<Extent> extent(Unit &U, Places &Where, Value *Pointer, Instruction &At, bool IsBlock);

} // namespace bulkhead
