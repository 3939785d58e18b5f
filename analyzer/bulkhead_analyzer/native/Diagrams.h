// Binary decision diagrams, with a count of the work that they take.
//
// A function has exactly one diagram, so no answer depends on a heuristic. The work is counted in
// steps of this code, so a limit is reached at the same point on every machine.

#pragma once

#include "Llvm.h"

namespace bulkhead {

/// A Boolean function: twice a node's index, plus 1 if it is negated.
using Bit = uint32_t;
/// A variable. Lower levels are tested first.
using Level = uint64_t;

class Diagrams {
public:
  static constexpr Bit False = 0, True = 1;

  /// Lets the operations that follow take so many steps. After that, their results mean nothing.
  void allow(int64_t Steps) { Limit = Spent + Steps; }
  bool isExhausted() const { return Spent > Limit; }
  int64_t spent() const { return Spent; }

  Bit variable(Level At) { return make(At, False, True); }
  static Bit negate(Bit F) { return F ^ 1; }
  Bit choose(Bit If, Bit Then, Bit Else);
  Bit both(Bit A, Bit B) { return choose(A, B, False); }
  Bit either(Bit A, Bit B) { return choose(A, True, B); }
  Bit differ(Bit A, Bit B) { return choose(A, negate(B), B); }
  /// Whether some values of the other variables make `F` hold, as a function of those to `Keep`.
  Bit project(Bit F, function_ref<bool(Level)> Keep);

  Level level(Bit F) const { return Nodes[F / 2].At; }
  /// What is left of `F` once a variable that is not below its first has a value.
  Bit given(Bit F, Level At, bool Value) const {
    const Node &N = Nodes[F / 2];
    return N.At == At ? (Value ? N.High : N.Low) ^ (F & 1) : F;
  }

private:
  struct Node {
    Level At;
    /// `Low` is never negated, which keeps the form unique.
    Bit Low, High;
  };
  struct Choice {
    Bit If, Then, Else, Result;
  };
  static constexpr size_t FirstSlots = 512;

  Bit make(Level At, Bit Low, Bit High);
  uint32_t &slot(const Node &N);
  Bit project(Bit F, function_ref<bool(Level)> Keep, DenseMap<Bit, Bit> &Done);

  std::vector<Node> Nodes{{UINT64_MAX, False, False}};
  /// A hash table of indices into `Nodes`, and one of recent results.
  std::vector<uint32_t> Slots = std::vector<uint32_t>(FirstSlots);
  std::vector<Choice> Recent = std::vector<Choice>(FirstSlots / 2);
  int64_t Spent = 0, Limit = 0;
};

} // namespace bulkhead
