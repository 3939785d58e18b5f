// A file's symbols: those of the IR, and those that only its assembly names.

#pragma once

#include "Assembly.h"
#include "Sources.h"

namespace bulkhead {

class Symbols {
public:
  Symbols(Module &M, const Knowledge &Kernel, Sources &Lines);

  int64_t index(StringRef Name);
  int64_t index(const Value *Global) { return index(Global->getName()); }
  /// Notes that a function's address is used as a value, at the given line.
  void markTaken(StringRef Function, int64_t Line) { Taken.try_emplace(index(Function), Line); }
  /// Whether a variable exists only to keep other symbols alive or to describe the module.
  bool isBookkeeping(const GlobalVariable &Global) const;
  const FileAssembly &assembly() const { return Assembly; }
  json::Array take();

private:
  const char *linkage(StringRef Name) const;
  json::Array describe(StringRef Name, int64_t Index);

  Module &M;
  const Knowledge &Kernel;
  Sources &Lines;
  const FileAssembly Assembly;
  StringMap<int64_t> Indices;
  std::vector<StringRef> Order;
  StringSet<> Exported;
  DenseMap<int64_t, int64_t> Taken;
};

} // namespace bulkhead
