#include "Bounder.h"

#include "Solver.h"

namespace bulkhead {

// Past this many, a value counts as unbounded rather than keeping the solver busy.
constexpr size_t MostFormulas = 16;
constexpr unsigned DeepestArithmetic = 8, FewValues = 128;

/// Whether an operation with a constant turns all of `From` into a range without gaps.
static bool leavesNoGaps(Terms::Op Kind, const ConstantRange &From, uint64_t Constant) {
  switch (Kind) {
  case Terms::Add:
  case Terms::Sub:
    return true;
  case Terms::UDiv:
  case Terms::LShr:
    return !From.isWrappedSet();
  case Terms::SDiv:
  case Terms::AShr:
    return !From.isSignWrappedSet();
  case Terms::URem:
  case Terms::SRem:
    return From.isFullSet();
  case Terms::BitAnd:
    return isMask_64(Constant) && (From.isFullSet() || From.getLower().isZero());
  default:
    return false;
  }
}

/// The values of a term whose variables may be anything, and whether it can have them all.
std::pair<ConstantRange, bool> Bounder::span(Term Value, unsigned Depth) {
  static const Instruction::BinaryOps Opcodes[] = {
      Instruction::Add,  Instruction::Sub,  Instruction::Mul, Instruction::UDiv, Instruction::SDiv,
      Instruction::URem, Instruction::SRem, Instruction::Shl, Instruction::LShr, Instruction::AShr,
      Instruction::And,  Instruction::Or,   Instruction::Xor};
  Terms::Node N = T[Value];
  ConstantRange Anything = ConstantRange::getFull(N.Width);
  if (N.Kind == Terms::Constant)
    return {APInt(N.Width, N.Number), true};
  if (N.Kind == Terms::Variable || N.Kind == Terms::Ite || Depth > DeepestArithmetic)
    return {Anything, N.Kind == Terms::Variable};
  auto [A, Exact] = span(N.A, Depth + 1);
  if (N.Kind == Terms::Swap)
    return {Anything, Exact && A.isFullSet()};
  if (N.Kind == Terms::SExt)
    return {A.signExtend(N.Width), Exact && !A.isSignWrappedSet()};
  if (N.Kind >= Terms::ZExt)
    return {A.zextOrTrunc(N.Width), Exact && !A.isWrappedSet()};
  ConstantRange Result = A.binaryOp(Opcodes[N.Kind - Terms::Add], span(N.B, Depth + 1).first);
  if (Result.isEmptySet())
    return {Anything, false};
  return {Result,
          Exact && T[N.B].Kind == Terms::Constant && leavesNoGaps(N.Kind, A, T[N.B].Number)};
}

/// Adds the values of arithmetic on variables that no test limits. Intervals do for that, and take
/// no time where the solver takes longest: on products and quotients.
bool Bounder::addUnlimited(ValueSet &To, Term Value, Term If) {
  if (Terms::Node N = T[Value]; N.Kind == Terms::Constant) {
    To.Ranges.insert({N.Number, N.Number});
    return true;
  }
  auto IsChoice = [&](Term Part) { return T[Part].Kind == Terms::Ite; };
  if (any_of(T.variables(Value), [&](Term Variable) { return isLimited(Variable, If); }) ||
      any_of(T.cone(Value, std::not_fn(IsChoice)), IsChoice))
    return false;
  auto [Range, Exact] = span(Value);
  // The solver can list the few values that a mask leaves.
  if (!Exact && !Range.isSizeLargerThan(FewValues))
    return false;
  To.Unbounded = Range.isFullSet();
  To.Exact &= Exact;
  uint64_t Low = Range.getLower().getZExtValue(), High = (Range.getUpper() - 1).getZExtValue();
  if (Low > High)
    To.Ranges.insert({std::exchange(Low, 0), maxUIntN(T[Value].Width)});
  To.Ranges.insert({Low, High});
  return true;
}

/// Whether a value seems to range over most of its type. A wrong guess only costs a check.
bool Bounder::roams(Term Value, Term If, unsigned Depth) {
  Terms::Node N = T[Value];
  auto Roams = [&](Term Part) { return Depth > DeepestArithmetic || roams(Part, If, Depth + 1); };
  switch (N.Kind) {
  case Terms::Variable:
    return !isLimited(Value, If);
  case Terms::Trunc:
  case Terms::Swap:
  case Terms::Shl:
    return Roams(N.A);
  case Terms::BitAnd:
    return T.signedValue(N.B).value_or(-1) < 0 && Roams(N.A) &&
           (T[N.B].Kind == Terms::Constant || Roams(N.B));
  case Terms::Add:
  case Terms::Sub:
  case Terms::Mul:
  case Terms::BitOr:
  case Terms::BitXor:
    return Roams(N.A) || Roams(N.B);
  case Terms::Ite:
    return Depth > DeepestArithmetic || roams(N.B, T.both(If, N.A), Depth + 1) ||
           roams(N.C, T.both(If, T.negate(N.A)), Depth + 1);
  default:
    return false;
  }
}

/// Whether a condition rules out an extreme value of a variable.
bool Bounder::isLimited(Term Variable, Term If) {
  if (!Compared) {
    Compared.emplace();
    for (auto [Comparison, At] : Run.Comparisons)
      if (Terms::Node N = T[Comparison];
          T[N.B].Kind == Terms::Constant && (N.Kind != Terms::Eq || T[N.B].Number))
        for (Term Part : T.variables(N.A))
          Compared->insert(Part);
  }
  unsigned Width = T[Variable].Width;
  auto RulesOut = [&](uint64_t Extreme) {
    return T.substitute(If, Variable, T.constant(Extreme, Width)) == Terms::False;
  };
  return Width <= 64 && Compared->contains(Variable) &&
         (RulesOut(maxIntN(Width)) || RulesOut(minIntN(Width)) || RulesOut(maxUIntN(Width)));
}

void Bounder::addSolved(ValueSet &To, Term Value, Term If) {
  unsigned Width = T[Value].Width;
  SmallVector<Term, 4> Subjects = T.variables(Value);
  Term Reached = T.slice(If, Subjects), Sent = T.variable(Width);
  Term Sends = T.both(Reached, T.binary(Terms::Eq, Sent, Value));
  Subjects.insert(Subjects.begin(), Sent);
  Solver S(T, Sends, Subjects);
  Allowed Found = S.values(S.formula(Sends));
  To.ReachedLimit |= Found.Shortfall == "resources";
  To.Unbounded = !Found.countExcluded(Width) && Found.Shortfall != "resources";
  To.Exact &= Found.Shortfall.empty();
  To.Ranges.insert(Found.Values.begin(), Found.Values.end());
}

void Bounder::add(ValueSet &To, Term Value, Term Reached) {
  To.Unbounded |= !is_contained({8u, 16u, 32u, 64u}, T[Value].Width);
  if (To.Unbounded)
    return;
  SmallVector<std::pair<Term, Term>, 4> Hard;
  T.forEachAlternative(Value, Reached, [&](Term Choice, Term If) {
    if (To.Unbounded || addUnlimited(To, Choice, If))
      return;
    To.Unbounded = roams(Choice, If);
    Hard.push_back({Choice, If});
  });
  To.Unbounded |= Hard.size() > MostFormulas;
  for (auto [Choice, If] : Hard)
    if (!To.Unbounded)
      addSolved(To, Choice, If);
}

} // namespace bulkhead
