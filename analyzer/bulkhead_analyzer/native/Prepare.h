// Brings unoptimised IR close to what the kernel runs, without losing its struct types.
//
// Locals become SSA values, helpers are inlined, and arms that `__builtin_constant_p` or a
// constant argument rules out are removed. Afterwards one analysis within each function serves
// unoptimised and optimised bitcode alike. Instcombine is never run: it turns fields into offsets.

#pragma once

#include "Knowledge.h"

namespace bulkhead {

void prepare(Module &M, const Knowledge &Kernel);

} // namespace bulkhead
