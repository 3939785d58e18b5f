// Turns symbolic executions into questions for the solver, leaving out those with an obvious
// answer.

#pragma once

#include "Sends.h"

namespace bulkhead {

class Problems {
public:
  /// `Unsettled` is from `calledAtCompilersChoice`.
  Problems(Unit &U, StringSet<> Unsettled) : U(U), Outgoing(U, std::move(Unsettled)) {}

  void addFunction(Body &B);
  /// Returns `answers.Answers`.
  json::Object take();

private:
  Unit &U;
  Sends Outgoing;
  Answers Found;
};

} // namespace bulkhead
