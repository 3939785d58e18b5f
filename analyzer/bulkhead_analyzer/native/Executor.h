// Runs a function symbolically, on all paths at once, into formulas over its inputs.
//
// Arithmetic is the machine's. Whatever is not modelled (a loop's later turns, an unknown call,
// memory that may have changed) becomes a free variable, so the formulas allow every real run.

#pragma once

#include "Terms.h"
#include "Unit.h"

namespace bulkhead {

/// A value that comes from across a boundary.
struct Input {
  Term Variable;
  /// An argument's index, or `None` for the result of the function `Callee`.
  int64_t Argument;
  const Function *Callee;
  /// From where the argument points, or `None` for the argument itself.
  int64_t Offset;
  /// For a value in memory, where it is first read.
  LoadInst *Load = nullptr;
};

/// An access to an array of known size.
struct Obligation {
  Term Violated, Index;
  int64_t Capacity;
  const Instruction *At;
  bool IsLength;
  /// What `Execution::Delegated` was at the time, and how many comparisons had been made.
  InputSet Delegated;
  size_t Comparisons;
};

/// An integer that a call hands over, by value or in a local that an argument points to.
struct Sent {
  const CallBase *Site;
  int64_t Argument, Offset;
  Term Value, Reached;
};

struct Execution {
  Terms T;
  std::vector<Input> Inputs;
  /// The inputs whose bytes are swapped, and those handed to code that may have validated them.
  InputSet Swapped = 0, Delegated = 0;
  /// The variables that a loop carries from turn to turn, and those of them that count the turns.
  DenseSet<Term> Carried, Counters;
  std::vector<Obligation> Obligations;
  std::vector<Sent> Sends;
  /// Each comparison, and where it is first made.
  MapVector<Term, const Instruction *> Comparisons;
  Term Returns = Terms::False, Traps = Terms::False;
  /// Something has happened that the caller could observe.
  Term HasEffect = Terms::False;
  std::optional<Term> Result;
};

/// Returns nothing for a function that is too large, or that jumps into the middle of a loop.
std::optional<Execution> execute(Unit &U, Body &B);

/// Whether a type is an integer that a check can be about.
bool isWord(const Type *Ty);

} // namespace bulkhead
