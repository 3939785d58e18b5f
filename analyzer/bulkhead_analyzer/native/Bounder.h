// Bounds the values that one execution sends, and leaves to the solver only what needs it.

#pragma once

#include "Executor.h"
#include "llvm/IR/ConstantRange.h"

namespace bulkhead {

struct ValueSet {
  bool Unbounded = false, Exact = true, ReachedLimit = false;
  /// Of bit patterns, inclusive.
  std::set<std::pair<uint64_t, uint64_t>> Ranges;
};

class Bounder {
public:
  explicit Bounder(Execution &Run) : Run(Run), T(Run.T) {}

  /// Adds what `Value` can be where `Reached` holds.
  void add(ValueSet &To, Term Value, Term Reached);

private:
  bool addUnlimited(ValueSet &To, Term Value, Term If);
  void addSolved(ValueSet &To, Term Value, Term If);
  std::pair<ConstantRange, bool> span(Term Value, unsigned Depth = 0);
  bool roams(Term Value, Term If, unsigned Depth = 0);
  bool isLimited(Term Variable, Term If);

  Execution &Run;
  Terms &T;
  /// The variables that are tested against a constant, found on first use.
  std::optional<DenseSet<Term>> Compared;
};

} // namespace bulkhead
