// The assembly that a file has outside its functions.

#pragma once

#include "Operations.h"

namespace bulkhead {

/// The strings belong to the module that it was read from.
struct FileAssembly {
  /// The names that it defines, and those that it lets other files see.
  SetVector<StringRef> Defined, Global, Weak;
  /// The names that it calls or jumps to, and those whose addresses it uses as values.
  SetVector<StringRef> Called, Taken;
  /// It has instructions that may write memory or call through a pointer.
  bool Opaque = false;
};

FileAssembly readFileAssembly(StringRef Text, const Knowledge &Kernel);

/// Reads one instruction, after any labels and prefixes. Of directives, only `.byte` is one.
std::optional<Statement> parseStatement(StringRef Text);

inline bool isSymbolChar(char C) { return isAlnum(C) || C == '_' || C == '.'; }

} // namespace bulkhead
