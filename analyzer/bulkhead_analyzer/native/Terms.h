// Bit-vector formulas, shared by content and printed as SMT-LIB for z3.

#pragma once

#include "Llvm.h"

namespace bulkhead {

using Term = unsigned;

class Terms {
public:
  enum Op {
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
    /// A constant's value, or a variable's serial number.
    uint64_t Number = 0;
    bool FromInput = false;

    unsigned arity() const;
    Term operand(unsigned I) const { return I == 0 ? A : I == 1 ? B : C; }
    bool isComparison() const { return Kind >= Eq && Kind <= Slt; }
  };
  static constexpr Term False = 0, True = 1;

  Terms();
  Node operator[](Term T) const { return Nodes[T]; }
  size_t size() const { return Nodes.size(); }

  Term constant(uint64_t Value, unsigned Width);
  Term variable(unsigned Width, bool IsInput = false);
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
  /// For each term so far, whether it mentions one of `Variables`.
  std::vector<bool> mentioning(ArrayRef<Term> Variables) const;
  Term substitute(Term In, Term Old, Term New);
  /// A weaker condition than `T`, in which only comparisons with `Mentions` set remain.
  Term relax(Term T, const std::vector<bool> &Mentions);

  /// A script that asserts each root in turn, a bit vector as equal to itself. Comparisons that
  /// mention none of `Variables` become free Booleans, which only adds behaviours.
  std::string print(ArrayRef<Term> Roots, ArrayRef<Term> Variables) const;

private:
  Term make(Node N);
  std::vector<bool> cone(ArrayRef<Term> Roots, function_ref<bool(Term)> Descend) const;

  std::vector<Node> Nodes;
  DenseMap<std::tuple<unsigned, unsigned, Term, Term, Term, uint64_t>, Term> Known;
};

} // namespace bulkhead
