// What one instruction does to memory and whom it calls, the same way for IR and inline assembly.

#pragma once

#include "Knowledge.h"

namespace bulkhead {

struct Access {
  Value *Pointer;
  /// In bytes, or `None`.
  int64_t Size;
  bool Reads, Writes;
  /// The values that it may store, where they are known.
  SmallVector<Value *, 1> Stored = {};
  /// For a block copy, where the bytes come from; for any block operation, how many there are.
  Value *Source = nullptr, *Length = nullptr;
  bool PerCpu = false;
  /// Assembly was handed this pointer, and what it does with it is not understood.
  bool Guessed = false;
};

struct Call {
  /// Exactly one of these is set: a symbol, a pointer to code, or the address of such a pointer.
  std::string Callee;
  Value *Pointer = nullptr, *Slot = nullptr;
  /// Null where assembly leaves an argument's register unset.
  SmallVector<Value *, 6> Arguments = {};
};

struct Operations {
  SmallVector<Access, 1> Accesses;
  SmallVector<Call, 1> Calls;
};

/// One instruction of an assembly template.
struct Statement {
  StringRef Mnemonic;
  SmallVector<StringRef, 3> Operands;
};

class Decoder {
public:
  Decoder(const Knowledge &Kernel, const DataLayout &Layout) : Kernel(Kernel), Layout(Layout) {}

  Operations decode(Instruction &I);
  /// The address that `V` was loaded from, if it was.
  Value *loadedFrom(Value *V);
  /// The input that assembly hands back unchanged, or moved to this CPU's copy of the object.
  Value *passedThrough(Value *V, bool &PerCpu);
  bool swapsBytes(const CallBase &Call);

private:
  Operations decodeAssembly(CallBase &Call);
  ArrayRef<Statement> statements(const InlineAsm *Assembly);

  const Knowledge &Kernel;
  const DataLayout &Layout;
  std::map<const InlineAsm *, std::vector<Statement>> Templates;
};

} // namespace bulkhead
