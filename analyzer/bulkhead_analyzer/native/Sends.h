// The integers that a file hands to other files: the arguments of its calls, and its results.

#pragma once

#include "Executor.h"

namespace bulkhead {

/// The functions whose calls depend on what the compiler finds to be constant. The kernel may
/// make calls of them that `prepare` removes, so this looks at the module before that.
StringSet<> calledAtCompilersChoice(Module &M);

class Sends {
public:
  Sends(Unit &U, StringSet<> Unsettled) : U(U), Unsettled(std::move(Unsettled)) {}

  /// Call it for every function, whether it could be executed or not.
  void countCalls(Body &B);
  void addCalls(Execution &Run);
  void addResult(Execution &Run, const Function &F);
  /// Returns `problems.Send` for each value that is bounded wherever the file sends it.
  json::Array take();

private:
  struct Values {
    const Function *Of = nullptr;
    const Instruction *First = nullptr;
    int64_t Count = 0;
    bool Unbounded = false;
    std::set<std::pair<uint64_t, uint64_t>> Ranges;
    /// For those that only the solver can bound.
    json::Array Formulas;
  };
  friend class Bounder;

  Unit &U;
  StringSet<> Unsettled;
  /// By function, argument, offset and width.
  std::map<std::tuple<StringRef, int64_t, int64_t, unsigned>, Values> All;
  StringMap<int64_t> CallCounts;
};

} // namespace bulkhead
