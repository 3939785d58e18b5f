// The integers that a file hands to other files: the arguments of its calls, and its results.

#pragma once

#include "Bounder.h"
#include "Question.h"

namespace bulkhead {

class Sends {
public:
  /// `Unsettled` is from `calledAtCompilersChoice`.
  Sends(Unit &U, StringSet<> Unsettled) : U(U), Unsettled(std::move(Unsettled)) {}

  /// Call it for every function, whether it could be executed or not.
  void countCalls(Body &B);
  void addCalls(Execution &Run);
  void addResult(Execution &Run, const Function &F);
  /// Adds a row for each value that is bounded wherever the file sends it.
  void finish(Answers &Out);

private:
  struct Values : ValueSet {
    const Function *Of = nullptr;
    /// The first of the calls that pass the value, and how many do. Unset for a result.
    const Instruction *First = nullptr;
    int64_t Count = 0;
  };

  Unit &U;
  StringSet<> Unsettled;
  /// By function, argument, offset and width.
  std::map<std::tuple<StringRef, int64_t, int64_t, unsigned>, Values> All;
  StringMap<int64_t> CallCounts;
};

} // namespace bulkhead
