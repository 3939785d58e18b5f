#include "Sends.h"

namespace bulkhead {

void Sends::countCalls(Body &B) {
  for (Body::Item &Item : B.Items)
    for (const Call &Made : Item.Does.Calls)
      ++CallCounts[Made.Callee];
}

void Sends::addCalls(Execution &Run) {
  Bounder Bounds(Run);
  for (const Sent &What : Run.Sends) {
    const Function *Callee = What.Site->getCalledFunction();
    if (Unsettled.contains(Callee->getName()))
      continue;
    Values &To = All[{Callee->getName(), What.Argument, What.Offset, Run.T[What.Value].Width}];
    if (!To.Of)
      std::tie(To.Of, To.First) = std::pair(Callee, What.Site);
    ++To.Count;
    Bounds.add(To, What.Value, What.Reached);
  }
}

void Sends::addResult(Execution &Run, const Function &F) {
  if (!Run.Result || !isWord(F.getReturnType()))
    return;
  Values &To = All[{F.getName(), None, None, Run.T[*Run.Result].Width}];
  To.Of = &F;
  Bounder(Run).add(To, *Run.Result, Run.Returns);
}

void Sends::finish(Answers &Out) {
  for (auto &[Key, Found] : All) {
    auto [Name, Argument, Offset, Width] = Key;
    // Calls from assembly, through a pointer, or in a function that was not executed may pass
    // anything.
    if (Found.Unbounded ||
        (Found.First && (Found.Count != CallCounts.lookup(Name) || Found.Of->hasAddressTaken())))
      continue;
    const DISubprogram *Info = Found.Of->getSubprogram();
    int64_t Line = Found.First ? U.Lines.line(*Found.First)
                               : U.Lines.line(Info->getFile(), Info->getLine(), Info->getName());
    json::Value Which = json::Array{Argument, Offset, Width};
    int64_t Symbol = U.Names.index(Found.Of);
    if (Found.ReachedLimit)
      Out.Gaps.push_back(json::Array{"resources", Symbol, None, Which, Line});
    Out.Allowed.push_back(json::Array{"caller", Symbol, Which, nullptr,
                                      rangeRows({Found.Ranges.begin(), Found.Ranges.end()}),
                                      nullptr, Found.Exact, Line});
  }
}

} // namespace bulkhead
