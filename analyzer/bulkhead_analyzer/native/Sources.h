// Source paths and lines, spelt so that they do not depend on where the kernel was built.

#pragma once

#include "Llvm.h"

namespace bulkhead {

class Sources {
public:
  /// `Roots` are folders that paths are relative to. The kernel's own is found without help.
  Sources(const DebugInfoFinder &Debug, ArrayRef<std::string> Roots);

  const std::string &path(const DIFile *File);
  const std::string &mainPath() { return path(Main); }

  /// The index of an instruction's line. For a header's helper, it is the line that uses it.
  int64_t line(const Instruction &I);
  int64_t line(const DIFile *File, unsigned Line, StringRef Function);

  /// The frame that `line` reports. It differs for each copy of an inlined function.
  const DILocation *frame(const Instruction &I) const;

  json::Array take() { return Lines.take(); }

private:
  const DIFile *Main;
  std::vector<std::string> Roots;
  std::map<const DIFile *, std::string> Paths;
  Table<std::tuple<const DIFile *, unsigned, StringRef>> Lines;
};

} // namespace bulkhead
