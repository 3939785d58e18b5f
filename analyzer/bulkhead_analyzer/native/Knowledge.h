// The part of the kernel knowledge (knowledge.toml) that extraction needs.

#pragma once

#include "Llvm.h"
#include "llvm/Support/GlobPattern.h"

namespace bulkhead {

/// A set of names, of which some are glob patterns.
class Names {
public:
  bool contains(StringRef Name) const;
  friend bool fromJSON(const json::Value &Value, Names &Out, json::Path Path);

private:
  StringSet<> Plain;
  std::vector<GlobPattern> Patterns;
};

struct Knowledge {
  /// Functions that are modelled by name, and so must stay calls.
  Names Modelled;
  Names Allocators;
  /// Sections and variables whose contents only keep symbols alive.
  Names DiscardedSections, DiscardedVariables;
  Names PerCpuOffsets;
  Names StaticCallUpdaters;
  /// Mnemonics that only read their last operand.
  Names ReadingInstructions;
  /// Mnemonics that write to where %rdi points.
  Names StringInstructions;
  std::vector<std::string> ExportPrefixes;
  std::string StaticCallKey, StaticCallTrampoline;
  /// The variables at which the mapping of all memory and the array of `struct page` start.
  std::string DirectMap, PageArray;
};

bool fromJSON(const json::Value &Value, Knowledge &Out, json::Path Path);

} // namespace bulkhead
