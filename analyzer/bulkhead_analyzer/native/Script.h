// Writes formulas as SMT-LIB for z3, cut down to what one question needs.

#pragma once

#include "Terms.h"

namespace bulkhead {

class Script {
public:
  explicit Script(const Terms &T) : T(T) {}

  /// Adds a formula, and returns its position among the roots.
  int64_t root(Term Root);
  json::Array roots(ArrayRef<Term> Roots);

  /// Returns `problems.Script`. A comparison that mentions none of `Subjects` becomes a free
  /// Boolean, which only adds behaviours.
  json::Array print(ArrayRef<Term> Subjects) const;

private:
  const Terms &T;
  SetVector<Term> Roots;
};

} // namespace bulkhead
