#include "Question.h"

namespace bulkhead {
namespace {

SmallVector<Term, 16> roots(const Question &Q) {
  SmallVector<Term, 16> Roots{Q.Accepts, Q.Observed};
  append_range(Roots, make_second_range(Q.Errors));
  for (const Question::Use &Use : Q.Uses)
    Roots.push_back(Use.Overruns);
  for (const Question::Overflow &Test : Q.Overflows)
    Roots.push_back(Test.Defeated);
  return Roots;
}

/// The question for a guard if only the tests of the input itself count.
Question alone(Terms &T, Question Q) {
  Q.Subjects = Q.Subjects.take_front();
  Q.Uses = {};
  Q.Accepts = T.slice(Q.Accepts, Q.Subjects);
  Q.Observed = T.slice(Q.Observed, Q.Subjects);
  for (Term &Returned : make_second_range(Q.Errors))
    Returned = T.negate(T.slice(T.negate(Returned), Q.Subjects));
  return Q;
}

class Answerer {
public:
  Answerer(const Terms &T, const Question &Q, Answers &Out, int64_t MostSteps = Solver::UsualSteps)
      : Q(Q), Width(T[Q.In.Variable].Width), S(T, roots(Q), Q.Subjects, Q.IsSwapped, MostSteps),
        Out(Out) {}

  /// Returns whether the guard is settled, as opposed to missing for a limit.
  bool findGuard(bool IsWidened = false) {
    Condition Accepts = S.formula(Q.Accepts);
    if ((Guard = values(Accepts))) {
      std::optional<int64_t> Error = error(!Guard->Inside);
      if (IsWidened)
        Guard->Shortfall = "resources";
      allow("guard", *Guard, Error, Q.Line);
    }
    return Guard || Accepts.Is != Precision::Limited;
  }

  void findBound() {
    SmallVector<Question::Use, 4> Overruns;
    bool IsReported = false;
    for (const Question::Use &Use : Q.Uses) {
      Condition Overrun = S.formula(Use.Overruns);
      if (Overrun.isPossible())
        Overruns.push_back(Use);
      if (Use.IsPlain && !IsReported && (IsReported = isShown(Overrun)))
        report(Use.IsLength ? "length" : "index", Use.Capacity, Use.Line);
    }
    // Another call of the same function may use its result in another way.
    if (!Overruns.empty() && Q.Callee == None)
      bound(Overruns);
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
    if (If.isPossible() && If.Is == Precision::Limited)
      note("resources");
    return If.isPossible() && If.Is == Precision::Exact;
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
    bool IsUndecided = Observed.Is == Precision::Limited;
    if (!Observed.isPossible())
      for (auto [Code, Returned] : Q.Errors) {
        Condition Other = S.both(If, !S.formula(Returned));
        if (!Other.isPossible())
          return Code;
        IsUndecided |= Other.Is == Precision::Limited;
      }
    if (IsUndecided)
      note("resources");
    return std::nullopt;
  }

  void bound(ArrayRef<Question::Use> Overruns) {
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
  std::optional<Allowed> Guard;
};

} // namespace

void answer(Terms &T, const Question &Asked, Answers &Out) {
  Question Checks = Asked, Wraps = Asked;
  Checks.Overflows = {};
  Answerer Whole(T, Checks, Out);
  if (Asked.IsGuarded && !Whole.findGuard())
    Answerer(T, alone(T, Checks), Out).findGuard(/*IsWidened=*/true);
  Whole.findBound();
  // These are the harder ones, so they get a limit of their own.
  Wraps.Accepts = Wraps.Observed = Terms::True;
  Wraps.Errors.clear();
  if (!Wraps.Overflows.empty())
    Answerer(T, Wraps, Out, 3 * Solver::UsualSteps).findOverflow();
}

} // namespace bulkhead
