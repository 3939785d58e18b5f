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

json::Array Sends::take() {
  json::Array Rows;
  for (auto &[Key, Found] : All) {
    auto [Name, Argument, Offset, Width] = Key;
    // Calls from assembly, through a pointer, or in a function that was not executed may pass
    // anything.
    if (Found.Unbounded ||
        (Found.First && (Found.Count != CallCounts.lookup(Name) || Found.Of->hasAddressTaken())))
      continue;
    json::Array Ranges;
    for (auto [Low, High] : Found.Ranges)
      Ranges.push_back(json::Array{Low, High});
    const DISubprogram *Info = Found.Of->getSubprogram();
    int64_t Line = Found.First ? U.Lines.line(*Found.First)
                               : U.Lines.line(Info->getFile(), Info->getLine(), Info->getName());
    Rows.push_back(json::Array{U.Names.index(Found.Of), json::Array{Argument, Offset, Width}, Line,
                               std::move(Ranges), Found.Exact, std::move(Found.Formulas)});
  }
  return Rows;
}

} // namespace bulkhead
