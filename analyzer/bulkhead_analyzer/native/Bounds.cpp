// What an index or a length must be for an access to stay in its array.

#include "Extents.h"
#include "Frame.h"

namespace bulkhead {

void Frame::oblige(Term Index, int64_t Low, int64_t High, bool IsLength, Instruction &I,
                   Term Reached) {
  if (Low > High)
    return;
  auto Add = [&](Term Violated, Term From, int64_t Capacity, bool Counts) {
    Run.Obligations.push_back(
        {Violated, From, Capacity, &I, Counts, Run.Delegated, Run.Comparisons.size()});
  };
  Term Variable = T[Index].isExtension() ? T[Index].A : Index;
  if (auto Found = Counters.find(Variable); Found != Counters.end()) {
    // Such a loop overruns if it makes the turn that is one past the end.
    if (std::optional<Term> Overruns = reachedInTurn(Variable, High + 1, I, Reached))
      Add(*Overruns, Found->second.Limit, High - Low + 1, true);
  } else if (T[Index].Inputs) {
    Term Below = T.binary(Terms::Slt, Index, T.constant(Low, 64));
    Term Outside = T.either(Below, T.binary(Terms::Slt, T.constant(High, 64), Index));
    Add(T.both(Reached, Outside), Index, High - Low + !IsLength, IsLength);
  }
}

/// The optimiser spells a cast of a struct or an array as steps down to its first element. So an
/// index after such a step may range over all of what was cast.
static bool mayMeanOuter(GEPOperator &Gep, ArrayRef<Value *> Before) {
  auto *Step = dyn_cast<Constant>(Before.back());
  Type *Outer = GetElementPtrInst::getIndexedType(Gep.getSourceElementType(), Before.drop_back());
  return Before.size() > 1 && Step && (Step->isNullValue() || Outer->isArrayTy());
}

/// `Rest` is a constant that is added to the address afterwards.
void Frame::checkIndices(GEPOperator &Gep, int64_t Rest, Instruction &I, const State &Here) {
  bool Several = count_if(Gep.indices(), [](Value *V) { return !isa<Constant>(V); }) > 1;
  SmallVector<Value *, 4> Before;
  for (auto It = gep_type_begin(Gep); It != gep_type_end(Gep);
       Before.push_back(It.getOperand()), ++It) {
    if (isa<Constant>(It.getOperand()) || !It.getOperand()->getType()->isIntegerTy())
      continue;
    Term Index = T.resize(value(It.getOperand()), 64, true);
    int64_t Stride = It.getSequentialElementStride(U.Layout);
    if (!Stride ||
        (!T[Index].Inputs && !Counters.contains(T[Index].isExtension() ? T[Index].A : Index)))
      continue;
    // The optimiser moves the 1 of `a[i - 1]` into an offset after the index.
    int64_t Shift = divideFloorSigned(Rest, Stride);
    if (Shift && Several)
      continue;
    if (!Before.empty()) {
      auto *Array = dyn_cast<ArrayType>(
          GetElementPtrInst::getIndexedType(Gep.getSourceElementType(), Before));
      // One element at the end of a struct is the old way to write a flexible array.
      if (Array && Array->getNumElements() > 1 && !mayMeanOuter(Gep, Before))
        oblige(Index, -Shift, Array->getNumElements() - 1 - Shift, false, I, Here.Reached);
    } else if (std::optional<Extent> Room =
                   extent(U, Where, Gep.getPointerOperand(), I, /*IsBlock=*/false);
               Room && Room->Before + Room->After > Stride) {
      oblige(Index, -Room->Before / Stride - Shift, Room->After / Stride - 1 - Shift, false, I,
             Here.Reached);
    }
  }
}

void Frame::checkBounds(const Access &A, Instruction &I, const State &Here) {
  if (Run.Inputs.empty())
    return;
  if (A.Length && A.Size == None && T[value(A.Length)].Inputs)
    if (std::optional<Extent> Room = extent(U, Where, A.Pointer, I, /*IsBlock=*/true);
        Room && Room->After > 1)
      oblige(T.resize(value(A.Length), 64, false), 0, Room->After, true, I, Here.Reached);
  // An empty block may start at the end of an array, or anywhere else.
  State Touching{Here.Reached, {}};
  if (A.Length && A.Size == None) {
    Term Length = value(A.Length), Zero = T.constant(0, T[Length].Width);
    Touching.Reached = T.both(Here.Reached, compare(ICmpInst::ICMP_NE, Length, Zero));
  }
  auto [Base, Rest] = U.Steps.stripConstant(A.Pointer);
  while (auto *Gep = dyn_cast<GEPOperator>(Base)) {
    checkIndices(*Gep, Rest, I, Touching);
    // An index that only forms a base for another may point one past the end.
    auto [Inner, Between] = U.Steps.stripConstant(Gep->getPointerOperand());
    if (!isa<Constant>(Gep->getOperand(1)) || !cast<Constant>(Gep->getOperand(1))->isNullValue())
      break;
    std::tie(Base, Rest) = std::pair(Inner, Between);
  }
}

} // namespace bulkhead
