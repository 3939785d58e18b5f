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
  int64_t Argument, Callee;
  /// From where the argument points, or `None` for the argument itself.
  int64_t Offset;
  bool Swapped = false;
  /// It was handed to a function that may have validated it.
  bool Delegated = false;
};

/// An access to an array of known size.
struct Obligation {
  Term Reached, Violated, Index;
  int64_t Capacity, Line;
  bool IsLength;
};

/// An integer that a call hands over, by value or in a local that an argument points to.
struct Sent {
  const Function *Callee;
  int64_t Argument, Offset;
  Term Value, Reached;
  int64_t Line;
};

struct Execution {
  Terms T;
  std::vector<Input> Inputs;
  std::vector<Obligation> Obligations;
  std::vector<Sent> Sends;
  /// Each comparison, with its line.
  MapVector<Term, int64_t> Comparisons;
  Term Returns = Terms::False, Traps = Terms::False;
  /// Something has happened that the caller could observe.
  Term HasEffect = Terms::False;
  std::optional<Term> Result;
};

/// Returns nothing for a function that is too large.
std::optional<Execution> execute(Unit &U, Body &B);

} // namespace bulkhead
