// The symbols of an ELF object: what it defines, what it imports, and which of those it calls.

#pragma once

#include "Knowledge.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace bulkhead {

Expected<json::Object> readObjectFile(MemoryBufferRef Buffer, const Knowledge &Kernel);

} // namespace bulkhead
