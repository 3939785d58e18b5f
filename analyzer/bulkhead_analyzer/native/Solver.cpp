#include "Solver.h"

#include "llvm/ADT/IntEqClasses.h"

namespace bulkhead {
namespace {

// A diagram may grow threefold with each word that a term depends on.
constexpr int MostUnknowns = 3;
// A product's diagram doubles with each unknown bit of its factors.
constexpr int64_t MostFactorBits = 16;
// A value may have this many ranges, and one for each comparison, as the cases of a switch make.
constexpr size_t FewRanges = 64;
// A level is a group, a bit's weight in the group, and a term, from its highest bits down.
constexpr unsigned GroupBit = 42, WeightBit = 26;
constexpr int MostShift = 1024;

int64_t countUnknown(const Word &W) {
  SmallDenseSet<Bit, 64> Distinct(W.begin(), W.end());
  return count_if(Distinct, [](Bit One) { return One > Diagrams::True; });
}

/// By how many bits an operation with a constant moves its operand up.
int shiftOf(const Terms &T, Terms::Node N) {
  uint64_t By = N.arity() == 2 && T[N.B].Kind == Terms::Constant ? T[N.B].Number : 0;
  if (N.Kind >= Terms::Shl && N.Kind <= Terms::AShr && By < N.Width)
    return N.Kind == Terms::Shl ? By : -int(By);
  if (N.Kind >= Terms::Mul && N.Kind <= Terms::SDiv && By)
    return N.Kind == Terms::Mul ? countr_zero(By) : -int(Log2_64(By));
  return 0;
}

} // namespace

json::Array rangeRows(const Ranges &All) {
  json::Array Rows;
  for (auto [Low, High] : All)
    Rows.push_back(json::Array{Low, High});
  return Rows;
}

uint64_t Allowed::countExcluded(unsigned Width) const {
  uint64_t Count = maxUIntN(Width);
  for (auto [Low, High] : Values)
    Count -= High - Low + 1;
  return Values.empty() ? Count : Count + 1;
}

Solver::Solver(const Terms &T, ArrayRef<Term> Roots, ArrayRef<Term> Subjects, bool Swapped,
               int64_t MostSteps)
    : T(T), Subject(Subjects[0]), MostSteps(MostSteps) {
  chooseFree(Roots, Subjects);
  SmallVector<Term, 16> All(Roots);
  All.push_back(Subject);
  std::vector<Term> Cone = T.cone(All, [&](Term Next) { return !Parts[Next].IsFree; });
  for (Term Next : Cone)
    Comparisons += T[Next].isComparison() && !Parts[Next].IsFree;
  arrange(Cone);
  Parts[Subject].IsSwapped = Swapped;
}

void Solver::chooseFree(ArrayRef<Term> Roots, ArrayRef<Term> Subjects) {
  // The words that a term depends on: a bit for each subject, and the others share the rest.
  constexpr unsigned SubjectBits = 32;
  std::vector<uint64_t> Unknowns(T.size());
  unsigned Others = 0;
  auto Other = [&] { return uint64_t(1) << (SubjectBits + Others++ % (64 - SubjectBits)); };
  std::vector<Term> Cone = T.cone(Roots, [](Term) { return true; });
  Parts.reserve(Cone.size() + 1);
  Parts[Subject].IsFree = true;
  for (Term Next : Cone) {
    Terms::Node N = T[Next];
    Part &P = Parts[Next];
    uint64_t &Own = Unknowns[Next];
    if (N.Kind == Terms::Variable) {
      size_t Position = find(Subjects, Next) - Subjects.begin();
      bool IsSubject = Position < std::min<size_t>(Subjects.size(), SubjectBits);
      Own = IsSubject ? uint64_t(1) << Position : N.Width ? Other() : 0;
      P.IsFree = true;
      continue;
    }
    for (unsigned I = 0; I < N.arity(); ++I)
      Own |= Unknowns[N.operand(I)];
    if (!N.Width && !N.isComparison())
      continue;
    bool SelectsBits = N.Kind >= Terms::Shl && N.Kind <= Terms::AShr && Unknowns[N.A] &&
                       Unknowns[N.B] && popcount(Own) > 1;
    bool IsAside = N.isComparison() && (!uint32_t(Own) || (!(Own & 1) && Own >> SubjectBits));
    if (IsAside || SelectsBits || popcount(Own) > MostUnknowns + N.isComparison()) {
      P.IsFree = true;
      P.Is = Own & 1 ? Precision::Simplified : P.Is;
      Own = N.Width ? Other() : 0;
    }
    // What is free because of such a term is no more exact than that.
    for (unsigned I = 0; I < N.arity(); ++I)
      P.Is = std::max(P.Is, Parts[N.operand(I)].Is);
  }
}

/// A diagram stays small if bits that meet in a sum or a comparison are next to each other, and
/// words that never meet are apart.
void Solver::arrange(ArrayRef<Term> Cone) {
  auto Position = [&](Term Of) { return lower_bound(Cone, Of) - Cone.begin(); };
  IntEqClasses Meeting(Cone.size());
  for (Term Next : reverse(Cone)) {
    Terms::Node N = T[Next];
    Part &Whole = Parts[Next];
    for (unsigned I = 0; I < N.arity() && !Whole.IsFree; ++I) {
      Term Operand = N.operand(I);
      if (!T[Operand].Width || T[Operand].Kind == Terms::Constant)
        continue;
      Meeting.join(Position(Next), Position(Operand));
      Part &Own = Parts[Operand];
      Own.IsSwapped |= N.Kind == Terms::Swap;
      // The amount of a shift selects among the bits of the other operand, so it comes first.
      bool Selects = I && N.Kind >= Terms::Shl && N.Kind <= Terms::AShr;
      if (!std::exchange(Own.IsPlaced, true))
        Own.Shift = std::clamp(Whole.Shift + (Selects ? 64 : shiftOf(T, N)), -MostShift, MostShift);
    }
  }
  // What the code tests later comes first, so that a path's condition grows at its top.
  std::vector<uint32_t> Latest(Cone.size());
  for (uint32_t I = 0; I < Cone.size(); ++I)
    Latest[Meeting.findLeader(I)] = I;
  for (uint32_t I = 0; I < Cone.size(); ++I)
    Parts[Cone[I]].Group = Cone.size() - Latest[Meeting.findLeader(I)];
}

Level Solver::level(Term Of, unsigned Position) {
  const Part &P = Parts[Of];
  Level Weight = (1 << (GroupBit - WeightBit)) - 1 - MostShift - P.Shift - Position;
  return Level(P.Group) << GroupBit | Weight << WeightBit | Of;
}

Word Solver::unknown(Term Of) {
  Terms::Node N = T[Of];
  Word Bits;
  for (unsigned I = 0; I < std::max(N.Width, 1u); ++I)
    Bits.push_back(D.variable(level(Of, I)));
  return Parts[Of].IsSwapped ? operate(D, {Terms::Swap, N.Width}, Bits, {}, {}) : Bits;
}

void Solver::allowOneOperation() {
  D.allow(std::clamp<int64_t>(MostSteps - D.spent(), 0, MostStepsAtOnce));
}

void Solver::evaluate(Term Of) {
  Terms::Node N = T[Of];
  Part &P = Parts[Of];
  if (P.IsFree || N.Kind == Terms::Constant) {
    P.Bits = P.IsFree ? unknown(Of) : constantWord(N.Number, N.Width);
    return;
  }
  auto Operand = [&](unsigned I) -> Part & { return Parts[N.operand(I < N.arity() ? I : 0)]; };
  const Word &A = Operand(0).Bits, &B = Operand(1).Bits;
  P.Is = std::max({P.Is, Operand(0).Is, Operand(1).Is, Operand(2).Is});
  bool IsHopeless = N.Kind >= Terms::Mul && N.Kind <= Terms::SRem && countUnknown(A) > 1 &&
                    countUnknown(B) > 1 && countUnknown(A) + countUnknown(B) > MostFactorBits;
  allowOneOperation();
  if (!IsHopeless)
    P.Bits = operate(D, N, A, B, Operand(2).Bits);
  if (!IsHopeless && !D.isExhausted())
    return;
  P.Is = Precision::Limited;
  P.Bits = unknown(Of);
  // How large a quotient or a remainder can be is still known.
  uint64_t By = N.arity() == 2 && T[N.B].Kind == Terms::Constant ? T[N.B].Number : 0;
  if (By > 1 && N.Width <= 64 && (N.Kind == Terms::UDiv || N.Kind == Terms::URem)) {
    D.allow(MostStepsAtOnce);
    Word End = constantWord(N.Kind == Terms::URem ? By : maxUIntN(N.Width) / By + 1, N.Width);
    P.Bits = chooseWord(D, isBelow(D, P.Bits, End), P.Bits, constantWord(0, N.Width));
  }
}

Condition Solver::formula(Term Root) {
  auto IsOpen = [&](Term Next) { return !Parts[Next].IsFree && Parts[Next].Bits.empty(); };
  for (Term Next : T.cone(Root, IsOpen))
    if (Parts[Next].Bits.empty())
      evaluate(Next);
  return {Parts[Root].Bits[0], Parts[Root].Is};
}

Condition Solver::both(Condition A, Condition B) {
  allowOneOperation();
  Bit Holds = D.both(A.Holds, B.Holds);
  if (D.isExhausted())
    return {D.variable(++Spare << WeightBit), Precision::Limited};
  return {Holds, std::max(A.Is, B.Is)};
}

/// Adds the ranges of a set over the subject's lowest `Bits` bits, unless they get too many.
bool Solver::list(Bit Set, unsigned Bits, uint64_t First, size_t Most, Ranges &Out) {
  if (Set == Diagrams::True) {
    if (Out.empty() || Out.back().second + 1 != First)
      Out.push_back({First, First});
    Out.back().second = First | maskTrailingOnes<uint64_t>(Bits);
  }
  if (Set <= Diagrams::True)
    return Out.size() <= Most;
  Level At = level(Subject, --Bits);
  return list(D.given(Set, At, false), Bits, First, Most, Out) &&
         list(D.given(Set, At, true), Bits, First | uint64_t(1) << Bits, Most, Out);
}

uint64_t Solver::extreme(Bit Set, unsigned Bits, bool Highest) {
  uint64_t Value = 0;
  while (Bits--) {
    Level At = level(Subject, Bits);
    bool One = D.given(Set, At, Highest) == Diagrams::False ? !Highest : Highest;
    Set = D.given(Set, At, One);
    Value |= uint64_t(One) << Bits;
  }
  return Value;
}

Allowed Solver::values(Condition If) {
  unsigned Width = T[Subject].Width;
  D.allow(MostStepsAtOnce);
  Bit Set = D.project(
      If.Holds, [&](Level At) { return (At & maskTrailingOnes<Level>(WeightBit)) == Subject; });
  if (D.isExhausted())
    return {{{0, maxUIntN(Width)}}, {}, "resources"};
  Allowed Found{{}, {Set}, If.Is == Precision::Limited ? "resources" : ""};
  if (list(Set, Width, 0, FewRanges + Comparisons, Found.Values))
    return Found;
  // Only the outer edges are kept: of the values with a sign bit, and of those without.
  Found = {{}, {Diagrams::False}, If.Is == Precision::Limited ? "resources" : "scattered"};
  Word Bits;
  for (unsigned I = 0; I < Width; ++I)
    Bits.push_back(D.variable(level(Subject, I)));
  D.allow(MostStepsAtOnce);
  for (uint64_t Sign : {0, 1})
    if (Bit Half = D.given(Set, level(Subject, Width - 1), Sign); Half != Diagrams::False) {
      auto Edge = [&](bool Highest) {
        return constantWord(Sign << (Width - 1) | extreme(Half, Width - 1, Highest), Width);
      };
      Bit Below = isBelow(D, Bits, Edge(false)), Above = isBelow(D, Edge(true), Bits);
      Found.Inside.Holds = D.either(Found.Inside.Holds, D.negate(D.either(Below, Above)));
    }
  list(Found.Inside.Holds, Width, 0, FewRanges, Found.Values);
  return Found;
}

} // namespace bulkhead
