// What a function accepts of one of its inputs, and what it fails to check.
// `constraints/answers.py` says what each row means.

#pragma once

#include "Executor.h"
#include "Solver.h"

namespace bulkhead {

/// The rows of `answers.Answers`.
struct Answers {
  json::Array Allowed, Flaws, Gaps;
};

/// A value that a function receives, and what the function does with it.
struct Question {
  /// An access to an array of known size.
  struct Use {
    /// The access is made, and leaves the array.
    Term Overruns;
    /// The index comes only from across the boundary, and no test of it is beyond the analysis.
    bool IsPlain;
    int64_t Capacity;
    bool IsLength;
    int64_t Line;
  };
  /// A comparison of a sum or a product.
  struct Overflow {
    /// The function accepts the input, and would not if it did not make the arithmetic wrap.
    Term Defeated;
    int64_t Line;
  };

  Input In;
  /// Symbols: the function, and for a result the one that returned it.
  int64_t Function, Callee;
  bool IsSwapped, SeemsSigned;
  /// It may decide whether the function fails.
  bool IsGuarded;
  /// Where it is first tested, other than for flags.
  int64_t Line;
  /// Its variable, and then the others whose tests count.
  ArrayRef<Term> Subjects;
  /// The function returns, and not with an error; it has an effect or traps.
  Term Accepts, Observed;
  /// For each errno, the condition under which it is returned.
  std::map<int64_t, Term> Errors;
  ArrayRef<Use> Uses;
  ArrayRef<Overflow> Overflows;
};

/// Adds the input's guard and bound, its findings, and a gap for what could not be decided.
void answer(Terms &T, const Question &Asked, Answers &Out);

} // namespace bulkhead
