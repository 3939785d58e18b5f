// The machine's arithmetic on words whose bits are decision diagrams.

#pragma once

#include "Diagrams.h"
#include "Terms.h"

namespace bulkhead {

/// The least significant bit comes first. A Boolean has one bit.
using Word = std::vector<Bit>;

Word constantWord(uint64_t Number, unsigned Width);
Word chooseWord(Diagrams &D, Bit If, const Word &Then, Word Else);
Bit isBelow(Diagrams &D, const Word &A, const Word &B);

/// The result of any operation but `Constant` and `Variable`. As in SMT-LIB, dividing by 0 gives
/// all ones and leaves the dividend, and a shift by the width or more leaves only the filling.
Word operate(Diagrams &D, Terms::Node N, const Word &A, const Word &B, const Word &C);

} // namespace bulkhead
