// Small questions about how values and blocks are used within one function.

#pragma once

#include "Addresses.h"

namespace bulkhead {

struct ArgumentUse {
  /// The pointer may outlive the call: it is stored, returned or hidden in an integer.
  bool Captured = false;
  /// Pointers are read from what it points to.
  bool Opened = false;
};

/// What the function itself does with a pointer. What its callees do is added later.
ArgumentUse followArgument(Argument &A, Decoder &Code);

struct Results {
  /// A negative errno, also as a pointer.
  bool Error = false;
  bool Zero = false;
  /// The calls whose results it passes on.
  SmallPtrSet<const Value *, 4> Relayed;
};

/// What the function itself is seen to return.
Results results(const Function &F);

/// The bits that a store may change, where it keeps the others as they were; 0 for all bits.
uint64_t changedBits(Instruction &I, Addresses &Steps);

/// The blocks from which a function cannot return, such as those that end in `BUG()`.
SmallPtrSet<const BasicBlock *, 8> doomedBlocks(const Function &F);

/// Replaces `likely()` or `unlikely()` by its operand, and weighs the branches that test it.
void keepExpectation(IntrinsicInst &Expect);

/// Guesses how many of 100 calls of a function get to each block, not counting a loop's turns.
DenseMap<const BasicBlock *, float> chances(const Function &F,
                                            const SmallPtrSetImpl<const BasicBlock *> &Doomed);

} // namespace bulkhead
