// Bit-vector formulas, shared by content and simplified as they are built.

#pragma once

#include "Llvm.h"

namespace bulkhead {

using Term = unsigned;
/// A bit for each input of an execution.
using InputSet = uint64_t;

class Terms {
public:
  enum Op : uint8_t {
    Constant,
    Variable,
    Not,
    And,
    Or,
    Ite,
    Eq,
    Ult,
    Slt,
    Add,
    Sub,
    Mul,
    UDiv,
    SDiv,
    URem,
    SRem,
    Shl,
    LShr,
    AShr,
    BitAnd,
    BitOr,
    BitXor,
    ZExt,
    SExt,
    Trunc,
    Swap,
  };
  struct Node {
    Op Kind;
    /// In bits; 0 for a Boolean.
    unsigned Width;
    Term A = 0, B = 0, C = 0;
    /// A constant's value.
    uint64_t Number = 0;
    /// The inputs that it mentions.
    InputSet Inputs = 0;

    unsigned arity() const;
    Term operand(unsigned I) const { return I == 0 ? A : I == 1 ? B : C; }
    bool isComparison() const { return Kind >= Eq && Kind <= Slt; }
    bool isExtension() const { return Kind == ZExt || Kind == SExt; }
  };
  static constexpr Term False = 0, True = 1;

  Terms();
  Node operator[](Term T) const { return Nodes[T]; }
  /// Operands always come before their users, so counting up visits a formula bottom-up.
  Term size() const { return Nodes.size(); }

  Term constant(uint64_t Value, unsigned Width);
  Term variable(unsigned Width, InputSet Is = 0);
  Term negate(Term A);
  Term both(Term A, Term B);
  Term either(Term A, Term B);
  /// The disjunction of path conditions, with branches that join again cancelled out.
  Term anyOf(SmallVector<Term, 4> Paths);
  Term choose(Term If, Term Then, Term Else);
  /// A comparison or an arithmetic operation.
  Term binary(Op Kind, Term A, Term B);
  /// An extension or a truncation, as `Width` requires.
  Term resize(Term A, unsigned Width, bool Signed);
  Term swap(Term A);

  std::optional<int64_t> signedValue(Term T) const;
  /// The variables in `T`, leaving out those that only decide between its alternatives.
  SmallVector<Term, 4> variables(Term T) const;
  /// The terms that `Roots` are made of, in order, looking only into those that `Descend` picks.
  std::vector<Term> cone(ArrayRef<Term> Roots, function_ref<bool(Term)> Descend) const;
  Term substitute(Term In, Term Old, Term New);
  /// A weaker condition, in which only the comparisons that mention `Variables` remain.
  Term slice(Term Condition, ArrayRef<Term> Variables);
  /// Calls `Visit` with each value that `Root` chooses from where `If` holds, and its condition.
  void forEachAlternative(Term Root, Term If, function_ref<void(Term, Term)> Visit);

private:
  Term make(Node N);
  Term rebuild(Node N);
  bool isContradictory(Term Condition) const;
  std::optional<Term> fold(Op Kind, Term A, Term B);
  bool isLiteral(Term T) const { return Nodes[T].Kind == Constant && Nodes[T].Width <= 64; }

  std::vector<Node> Nodes;
  DenseMap<std::pair<uint64_t, uint64_t>, Term> Known;
};

} // namespace bulkhead
