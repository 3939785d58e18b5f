// Finds where a pointer was loaded from, so that the monitor can tell who could have written it.

#include "Unit.h"

#include "llvm/Analysis/ValueTracking.h"

namespace bulkhead {

/// Looks through offsets, and through flags in the low bits.
static Value *withoutChanges(Value *V) {
  while (true) {
    auto *Step = dyn_cast<Instruction>(V);
    bool IsMask =
        Step && Step->getOpcode() == Instruction::And && isa<Constant>(Step->getOperand(1));
    if (!IsMask && !isa<GetElementPtrInst, IntToPtrInst, PtrToIntInst, FreezeInst>(V))
      return V;
    V = Step->getOperand(0);
  }
}

SmallVector<LoadInst *> loadsOf(Value *Pointer) {
  SmallVector<LoadInst *> Loads;
  SetVector<Value *> Seen;
  Seen.insert(withoutChanges(Pointer));
  for (size_t Next = 0; Next < Seen.size(); ++Next)
    if (auto *Load = dyn_cast<LoadInst>(Seen[Next]); Load && !Load->getPointerAddressSpace())
      Loads.push_back(Load);
    else if (isa<PHINode, SelectInst>(Seen[Next]))
      for (Value *Choice :
           drop_begin(cast<User>(Seen[Next])->operands(), isa<SelectInst>(Seen[Next])))
        Seen.insert(withoutChanges(Choice));
  return Loads;
}

Value *Sources::of(Value *Pointer) {
  Value *V = withoutChanges(Pointer);
  auto *Address = PointerType::get(V->getContext(), 0);
  if (Value *Known = Chosen.lookup(V))
    return Known;
  if (loadsOf(V).empty())
    return ConstantPointerNull::get(Address);
  if (auto *Load = dyn_cast<LoadInst>(V))
    return Load->getPointerOperand();
  if (auto *Choice = dyn_cast<SelectInst>(V)) {
    Value *None = ConstantPointerNull::get(Address);
    auto *Source =
        SelectInst::Create(Choice->getCondition(), None, None, "", Choice->getIterator());
    Chosen[V] = Source;
    Source->setTrueValue(of(Choice->getTrueValue()));
    Source->setFalseValue(of(Choice->getFalseValue()));
    return Source;
  }
  auto *Choice = cast<PHINode>(V);
  auto *Source = PHINode::Create(Address, 0, "", Choice->getIterator());
  Chosen[V] = Source;
  for (auto [Value, Block] : zip(Choice->incoming_values(), Choice->blocks()))
    Source->addIncoming(of(Value), Block);
  return Source;
}

} // namespace bulkhead
