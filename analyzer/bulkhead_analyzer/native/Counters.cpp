// Loops that count up by one: all that is known of a loop beyond its last turn.

#include "Frame.h"

namespace bulkhead {

static Value *unextended(Value *V) {
  return isa<ZExtInst, SExtInst>(V) ? cast<Instruction>(V)->getOperand(0) : V;
}

std::optional<Frame::Counter> Frame::asCounter(PHINode &Phi, Term FirstInLoop) {
  Loop *L = Loops->getLoopFor(Phi.getParent());
  BasicBlock *Entry = L->getLoopPredecessor(), *Latch = L->getLoopLatch();
  if (!Entry || !Latch || !isWord(Phi.getType()))
    return std::nullopt;
  auto *Start = dyn_cast<ConstantInt>(Phi.getIncomingValueForBlock(Entry));
  auto *Next = dyn_cast<AddOperator>(Phi.getIncomingValueForBlock(Latch));
  auto *By = Next ? dyn_cast<ConstantInt>(Next->getOperand(1)) : nullptr;
  if (!Start || Start->isNegative() || !By || !By->isOne() || Next->getOperand(0) != &Phi)
    return std::nullopt;
  for (bool TestsLast : {true, false}) {
    auto *Branch = dyn_cast<BranchInst>((TestsLast ? Latch : L->getHeader())->getTerminator());
    auto *Test =
        Branch && Branch->isConditional() ? dyn_cast<ICmpInst>(Branch->getCondition()) : nullptr;
    if (!Test || L->contains(Branch->getSuccessor(0)) == L->contains(Branch->getSuccessor(1)) ||
        (TestsLast ? Test->getOperand(0) != Next : unextended(Test->getOperand(0)) != &Phi))
      continue;
    auto While =
        L->contains(Branch->getSuccessor(0)) ? Test->getPredicate() : Test->getInversePredicate();
    Value *Limit = TestsLast ? Test->getOperand(1) : unextended(Test->getOperand(1));
    if (L->isLoopInvariant(Limit) && (ICmpInst::isLT(While) || ICmpInst::isLE(While) ||
                                      (TestsLast && While == ICmpInst::ICMP_NE)))
      return Counter{L, Start->getSExtValue(), value(Limit), While, TestsLast, FirstInLoop};
  }
  return std::nullopt;
}

Term Frame::invariant(const Counter &C, Term Variable, const PHINode &Phi) {
  unsigned Width = T[Variable].Width;
  Term Start = T.constant(C.Start, Width);
  std::optional<int64_t> Limit = T.signedValue(C.Limit);
  if (C.TestsLast) {
    if (!Limit || *Limit <= C.Start || ICmpInst::isLE(C.While))
      return Terms::True;
    Term Started = compare(ICmpInst::ICMP_UGE, Variable, Start);
    return T.both(Started, compare(ICmpInst::ICMP_ULT, Variable, C.Limit));
  }
  // It cannot wrap if it must be below a value of its own type before each step.
  Value *Test = cast<BranchInst>(Phi.getParent()->getTerminator())->getCondition();
  bool Stops = ICmpInst::isLT(C.While) || (Limit && *Limit >= 0 && *Limit < maxIntN(Width));
  if (!Stops || cast<ICmpInst>(Test)->getOperand(0) != &Phi)
    return Terms::True;
  return compare(ICmpInst::isSigned(C.While) ? ICmpInst::ICMP_SGE : ICmpInst::ICMP_UGE, Variable,
                 Start);
}

std::optional<Term> Frame::reachedInTurn(Term Variable, int64_t Turn, Instruction &I,
                                         Term Reached) {
  const Counter &C = Counters.find(Variable)->second;
  unsigned Width = T[Variable].Width;
  BasicBlock *Tester = C.TestsLast ? C.Of->getLoopLatch() : C.Of->getHeader();
  if (!C.Of->contains(&I) || C.Of->getExitingBlock() != Tester || Turn <= C.Start ||
      !isIntN(Width, Turn) || (!C.TestsLast && I.getParent() == Tester))
    return std::nullopt;
  Term Last = T.constant(Turn, Width), Result = T.substitute(Reached, Variable, Last);
  // The other variables of the loop stand for its last turn, which is not this one.
  for (Term Part : T.cone(Result, [&](Term Part) { return Part >= C.FirstInLoop; }))
    if (Part >= C.FirstInLoop && T[Part].Kind == Terms::Variable)
      return std::nullopt;
  if (!C.TestsLast)
    return Result;
  if (C.While != ICmpInst::ICMP_NE)
    return T.both(Result, compare(C.While, Last, C.Limit));
  Term Missed = compare(ICmpInst::ICMP_ULE, C.Limit, T.constant(C.Start, Width));
  return T.both(Result, T.either(Missed, compare(ICmpInst::ICMP_ULT, Last, C.Limit)));
}

} // namespace bulkhead
