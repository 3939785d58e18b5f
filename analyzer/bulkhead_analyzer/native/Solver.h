// Finds the values of one variable for which some formulas can hold.
//
// A term that takes too many steps becomes a free variable, which only adds behaviours. So
// whatever is cut short, an answer is too wide and never too narrow.

#pragma once

#include "Words.h"

namespace bulkhead {

/// Of bit patterns, inclusive and in order.
using Ranges = std::vector<std::pair<uint64_t, uint64_t>>;

json::Array rangeRows(const Ranges &All);

/// How far a diagram may be from its formula, either way.
enum class Precision {
  Exact,
  /// A term about the subject has too many unknowns, and was left free from the start.
  Simplified,
  /// A term took too many steps.
  Limited,
};

struct Condition {
  Bit Holds = Diagrams::True;
  Precision Is = Precision::Exact;

  bool isPossible() const { return Holds != Diagrams::False; }
  Condition operator!() const { return {Diagrams::negate(Holds), Is}; }
};

struct Allowed {
  Ranges Values;
  /// Holds for exactly those.
  Condition Inside;
  /// Why there may be too many, as in `answers.Shortfall`; or empty.
  StringRef Shortfall;

  uint64_t countExcluded(unsigned Width) const;
};

class Solver {
public:
  /// In steps of `Diagrams`, for all that is asked. One operation may take half of them.
  static constexpr int64_t UsualSteps = 50'000;

  /// Answers are about the first of `Subjects`, with its bytes swapped if that is asked for. A
  /// comparison that mentions none of them is a free Boolean. `Roots` are all that will be asked.
  Solver(const Terms &T, ArrayRef<Term> Roots, ArrayRef<Term> Subjects, bool Swapped = false,
         int64_t MostSteps = UsualSteps);

  Condition formula(Term Root);
  Condition both(Condition A, Condition B);
  Condition either(Condition A, Condition B) { return !both(!A, !B); }
  Allowed values(Condition If);

private:
  struct Part {
    /// Decide the order of its bits among the variables, if it is or becomes free.
    uint32_t Group = 0;
    int Shift = 0;
    bool IsPlaced = false, IsSwapped = false, IsFree = false;
    Precision Is = Precision::Exact;
    Word Bits;
  };

  void chooseFree(ArrayRef<Term> Roots, ArrayRef<Term> Subjects);
  void arrange(ArrayRef<Term> Cone);
  Level level(Term Of, unsigned Position);
  Word unknown(Term Of);
  void evaluate(Term Of);
  void allowOneOperation();
  bool list(Bit Set, unsigned Bits, uint64_t First, size_t Most, Ranges &Out);
  uint64_t extreme(Bit Set, unsigned Bits, bool Highest);

  const Terms &T;
  const Term Subject;
  const int64_t MostSteps, MostStepsAtOnce = MostSteps / 2;
  Diagrams D;
  DenseMap<Term, Part> Parts;
  size_t Comparisons = 0;
  /// The variables that stand for what `both` could not work out.
  Level Spare = 0;
};

} // namespace bulkhead
