// Turns symbolic executions into small problems for z3, leaving out those with an obvious answer.
// `constraints/problems.py` says what each row means.

#pragma once

#include "Sends.h"

namespace bulkhead {

class Problems {
public:
  /// `Unsettled` is from `calledAtCompilersChoice`.
  Problems(Unit &U, StringSet<> Unsettled) : U(U), Outgoing(U, std::move(Unsettled)) {}

  void addFunction(Body &B);
  json::Object take();

private:
  Unit &U;
  Sends Outgoing;
  json::Array Inputs, Skipped;
};

} // namespace bulkhead
