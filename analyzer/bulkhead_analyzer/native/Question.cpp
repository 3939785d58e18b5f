#include "Question.h"

namespace bulkhead {
namespace {

class Answerer {
public:
  Answerer(const Terms &T, const Question &Q, ArrayRef<Term> Roots, Answers &Out)
      : Q(Q), Width(T[Q.In.Variable].Width), S(T, Roots, Q.Subjects, Q.IsSwapped), Out(Out) {}

  void findChecks() {
    SmallVector<Question::Use, 4> Overruns;
    bool IsReported = false;
    for (const Question::Use &Use : Q.Uses) {
      Condition Overrun = S.formula(Use.Overruns);
      if (Overrun.isPossible())
        Overruns.push_back(Use);
      if (Use.IsPlain && !IsReported && (IsReported = isShown(Overrun)))
        report(Use.IsLength ? "length" : "index", Use.Capacity, Use.Line);
    }
    std::optional<Allowed> Guard = Q.IsGuarded ? values(S.formula(Q.Accepts)) : std::nullopt;
    if (Guard)
      allow("guard", *Guard, error(!Guard->Inside), Q.Line);
    // Another call of the same function may use its result in another way.
    if (!Overruns.empty() && Q.Callee == None)
      bound(Overruns, Guard);
  }

  /// Adds a finding for the first test that the input can defeat.
  void findOverflow() {
    for (const Question::Overflow &Test : Q.Overflows)
      if (isShown(S.formula(Test.Defeated)))
        return report("overflow", 0, Test.Line);
  }

private:
  json::Array value() const { return json::Array{Q.In.Argument, Q.In.Offset, Width, Q.IsSwapped}; }

  void note(StringRef Shortfall) {
    Out.Gaps.push_back(json::Array{Shortfall, Q.Function, Q.Callee,
                                   Q.Callee == None ? json::Value(value()) : nullptr,
                                   Q.Line == None ? Q.Uses[0].Line : Q.Line});
  }

  void report(StringRef Kind, int64_t Capacity, int64_t Line) {
    Out.Flaws.push_back(
        json::Array{Kind, Q.Function, Q.Callee, value(), Q.SeemsSigned, Capacity, Line});
  }

  void allow(StringRef Origin, const Allowed &Found, std::optional<int64_t> Error, int64_t Line) {
    Out.Allowed.push_back(json::Array{Origin, Q.Function, value(), Q.SeemsSigned,
                                      rangeRows(Found.Values), Error, Found.Shortfall.empty(),
                                      Line});
  }

  /// Whether a condition is known to hold in some run.
  bool isShown(Condition If) {
    if (If.isPossible() && If.IsLoose)
      note("resources");
    return If.isPossible() && !If.IsLoose;
  }

  /// The values for which a condition can hold, unless they are not worth a check.
  std::optional<Allowed> values(Condition If) {
    Allowed Found = S.values(If);
    if (!Found.Shortfall.empty())
      note(Found.Shortfall);
    uint64_t Fewest = Found.Shortfall.empty() ? 1 : uint64_t(1) << (Width - 2);
    if (Found.Values.empty() || Found.countExcluded(Width) < Fewest)
      return std::nullopt;
    return Found;
  }

  /// The error that is all the function does where a condition holds, if there is one.
  std::optional<int64_t> error(Condition If) {
    if (Q.Errors.empty())
      return std::nullopt;
    Condition Observed = S.both(If, S.formula(Q.Observed));
    bool IsUndecided = Observed.IsLoose;
    if (!Observed.isPossible())
      for (auto [Code, Returned] : Q.Errors) {
        Condition Other = S.both(If, !S.formula(Returned));
        if (!Other.isPossible())
          return Code;
        IsUndecided |= Other.IsLoose;
      }
    if (IsUndecided)
      note("resources");
    return std::nullopt;
  }

  void bound(ArrayRef<Question::Use> Overruns, const std::optional<Allowed> &Guard) {
    Condition Safe;
    for (const Question::Use &Use : Overruns)
      Safe = S.both(Safe, !S.formula(Use.Overruns));
    // A wild index is legal in a call that fails before it is used. It can be refused only with
    // the error of that failure.
    if (!Q.Errors.empty()) {
      std::optional<Allowed> Found = values(S.both(Safe, S.formula(Q.Accepts)));
      if (!Found || (Guard && !S.both(Guard->Inside, !Found->Inside).isPossible()))
        return;
      Condition Legal = S.both(Safe, !Found->Inside);
      std::optional<int64_t> Error = Legal.isPossible() ? error(Legal) : std::nullopt;
      if (Error || !Legal.isPossible())
        return allow("bound", *Found, Error, Overruns[0].Line);
    }
    if (std::optional<Allowed> Found = values(Safe))
      allow("bound", *Found, std::nullopt, Overruns[0].Line);
  }

  const Question &Q;
  const unsigned Width;
  Solver S;
  Answers &Out;
};

} // namespace

void answer(const Terms &T, const Question &Asked, Answers &Out) {
  SmallVector<Term, 16> Roots{Asked.Accepts, Asked.Observed};
  append_range(Roots, make_second_range(Asked.Errors));
  for (const Question::Use &Use : Asked.Uses)
    Roots.push_back(Use.Overruns);
  Answerer(T, Asked, Roots, Out).findChecks();
  // These are the harder ones, so they get a limit of their own.
  Roots.clear();
  for (const Question::Overflow &Test : Asked.Overflows)
    Roots.push_back(Test.Defeated);
  if (!Roots.empty())
    Answerer(T, Asked, Roots, Out).findOverflow();
}

} // namespace bulkhead
