// Finds the calls that `prepare` may settle otherwise than the compiler does.
//
// `kmalloc` calls one function if the compiler finds its size to be constant, and another if not.
// What such functions are passed in the prepared IR is not all that the kernel passes them.

#pragma once

#include "Llvm.h"

namespace bulkhead {

/// The names of their callees. Call it before `prepare`.
StringSet<> calledAtCompilersChoice(Module &M);

} // namespace bulkhead
