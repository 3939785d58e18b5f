// Turns symbolic executions into small problems for z3, leaving out those with an obvious answer.

#pragma once

#include "Executor.h"

namespace bulkhead {

class Problems {
public:
  explicit Problems(Unit &U) : U(U) {}

  void addFunction(Body &B);
  json::Object take();

private:
  void addSend(Execution &Run, const Sent &What);
  void addInputs(Execution &Run, Body &B, bool IsEntry);

  Unit &U;
  json::Array Functions, Sends, TooLarge;
  /// How often each function of another file is called, which tells if all calls are bounded.
  std::map<int64_t, int64_t> CallCounts;
};

} // namespace bulkhead
