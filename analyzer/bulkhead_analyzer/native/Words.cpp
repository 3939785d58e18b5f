#include "Words.h"

namespace bulkhead {
namespace {

constexpr Bit False = Diagrams::False, True = Diagrams::True;

Word add(Diagrams &D, Word A, const Word &B, bool Subtracts) {
  Bit Carry = Subtracts;
  for (size_t I = 0; I < A.size(); ++I) {
    Bit Own = A[I], Odd = D.differ(Own, B[I] ^ Subtracts);
    A[I] = D.differ(Odd, Carry);
    if (I + 1 < A.size())
      Carry = D.choose(Odd, Carry, Own);
  }
  return A;
}

Word moved(const Word &A, int64_t Up, Bit Filling = False) {
  Word Result(A.size(), Filling);
  for (int64_t I = 0, Size = A.size(); I < Size; ++I)
    if (I - Up >= 0 && I - Up < Size)
      Result[I] = A[I - Up];
  return Result;
}

Word negativeIf(Diagrams &D, Bit If, const Word &A) {
  return If == False ? A : chooseWord(D, If, add(D, Word(A.size(), False), A, true), A);
}

Word multiply(Diagrams &D, const Word &A, const Word &B) {
  // A small negative factor has nearly all of its bits set.
  if (B.back() == True && all_of(B, [](Bit One) { return One <= True; }))
    if (Word Opposite = negativeIf(D, True, B); Opposite.back() == False)
      return negativeIf(D, True, multiply(D, A, Opposite));
  Word Sum(A.size(), False);
  for (size_t I = 0; I < B.size() && !D.isExhausted(); ++I)
    if (B[I] != False)
      Sum = chooseWord(D, B[I], add(D, Sum, moved(A, I), false), Sum);
  return Sum;
}

/// Returns the quotient and the remainder.
std::pair<Word, Word> divide(Diagrams &D, Word A, Word B) {
  size_t Width = A.size();
  // What is left is below the divisor, or else a part of the dividend, so it needs one bit more.
  if (is_contained(B, True))
    while (B.back() == False)
      B.pop_back();
  B.push_back(False);
  Word Left(B.size(), False);
  for (size_t I = Width; I-- && !D.isExhausted();) {
    Left = moved(Left, 1, A[I]);
    A[I] = D.negate(isBelow(D, Left, B));
    if (A[I] != False)
      Left = chooseWord(D, A[I], add(D, Left, B, true), Left);
  }
  Left.resize(Width, False);
  return {A, Left};
}

Word shift(Diagrams &D, Word A, const Word &By, int64_t Direction, Bit Filling) {
  for (size_t I = 0; I < By.size(); ++I)
    if (By[I] != False)
      A = chooseWord(D, By[I], moved(A, Direction * (1 << std::min<size_t>(I, 24)), Filling), A);
  return A;
}

Word withSignFlipped(Word A) {
  A.back() = Diagrams::negate(A.back());
  return A;
}

} // namespace

Word constantWord(uint64_t Number, unsigned Width) {
  Word Result(std::max(Width, 1u), False);
  for (unsigned I = 0; I < std::min<size_t>(Result.size(), 64); ++I)
    Result[I] = Number >> I & 1;
  return Result;
}

Word chooseWord(Diagrams &D, Bit If, const Word &Then, Word Else) {
  for (size_t I = 0; I < Else.size(); ++I)
    Else[I] = D.choose(If, Then[I], Else[I]);
  return Else;
}

Bit isBelow(Diagrams &D, const Word &A, const Word &B) {
  Bit Below = False;
  for (size_t I = 0; I < A.size(); ++I)
    Below = D.choose(D.differ(A[I], B[I]), B[I], Below);
  return Below;
}

Word operate(Diagrams &D, Terms::Node N, const Word &A, const Word &B, const Word &C) {
  Word Result = A;
  auto Bitwise = [&](Bit (Diagrams::*Combine)(Bit, Bit)) {
    for (size_t I = 0; I < A.size(); ++I)
      Result[I] = (D.*Combine)(A[I], B[I]);
    return Result;
  };
  switch (N.Kind) {
  case Terms::Not:
    return {D.negate(A[0])};
  case Terms::And:
  case Terms::BitAnd:
    return Bitwise(&Diagrams::both);
  case Terms::Or:
  case Terms::BitOr:
    return Bitwise(&Diagrams::either);
  case Terms::BitXor:
    return Bitwise(&Diagrams::differ);
  case Terms::Ite:
    return chooseWord(D, A[0], B, C);
  case Terms::Eq: {
    Bit Same = True;
    for (Bit Differs : Bitwise(&Diagrams::differ))
      Same = D.choose(Differs, False, Same);
    return {Same};
  }
  case Terms::Ult:
    return {isBelow(D, A, B)};
  case Terms::Slt:
    return {isBelow(D, withSignFlipped(A), withSignFlipped(B))};
  case Terms::Add:
  case Terms::Sub:
    return add(D, A, B, N.Kind == Terms::Sub);
  case Terms::Mul:
    return multiply(D, A, B);
  case Terms::UDiv:
    return divide(D, A, B).first;
  case Terms::URem:
    return divide(D, A, B).second;
  case Terms::SDiv:
  case Terms::SRem: {
    Word Dividend = negativeIf(D, A.back(), A);
    auto [Quotient, Left] = divide(D, Dividend, negativeIf(D, B.back(), B));
    return N.Kind == Terms::SRem ? negativeIf(D, A.back(), Left)
                                 : negativeIf(D, D.differ(A.back(), B.back()), Quotient);
  }
  case Terms::Shl:
    return shift(D, A, B, 1, False);
  case Terms::LShr:
  case Terms::AShr:
    return shift(D, A, B, -1, N.Kind == Terms::AShr ? A.back() : False);
  case Terms::ZExt:
  case Terms::SExt:
  case Terms::Trunc:
    Result.resize(N.Width, N.Kind == Terms::SExt ? A.back() : False);
    return Result;
  case Terms::Swap:
    for (size_t I = 0; I < A.size(); ++I)
      Result[I] = A[A.size() - 8 - I / 8 * 8 + I % 8];
    return Result;
  case Terms::Constant:
  case Terms::Variable:
    break;
  }
  llvm_unreachable("not an operation");
}

} // namespace bulkhead
