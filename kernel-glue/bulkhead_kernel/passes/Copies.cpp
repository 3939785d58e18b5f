// Sends a module's copies and fills that may be large to client/copy.c in the monitor, which spares
// a file's page two changes of key.

#include "Unit.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IntrinsicInst.h"

namespace bulkhead {
namespace {

/// As in client/copy.c.
constexpr uint64_t SectorSize = 512;

bool mayFillPage(const MemIntrinsic &Copy) {
  auto *Size = dyn_cast<ConstantInt>(Copy.getLength());
  auto IsInSegment = [](const Value *V) {
    return V->getType()->isPointerTy() && V->getType()->getPointerAddressSpace();
  };
  return !Copy.isVolatile() && (!Size || Size->getZExtValue() >= SectorSize) &&
         none_of(Copy.args(), IsInSegment) &&
         !isa<AllocaInst, GlobalValue>(getUnderlyingObject(Copy.getRawDest()));
}

} // namespace

void routeCopies(Unit &U, Function &F) {
  IRBuilder<> &Build = U.Build;
  for (Instruction &I : make_early_inc_range(instructions(F))) {
    auto *Copy = dyn_cast<MemIntrinsic>(&I);
    bool IsFill = Copy && Copy->getIntrinsicID() == Intrinsic::memset;
    if (!Copy || (!IsFill && Copy->getIntrinsicID() != Intrinsic::memcpy) || !mayFillPage(*Copy))
      continue;
    Build.SetInsertPoint(Copy);
    Value *From = Copy->getArgOperand(1);
    if (IsFill)
      From = Build.CreateZExt(From, Build.getInt32Ty());
    FunctionCallee Monitor =
        U.M.getOrInsertFunction(IsFill ? "bulkhead_memset" : "bulkhead_memcpy", Build.getPtrTy(),
                                Build.getPtrTy(), From->getType(), Build.getInt64Ty());
    Build.CreateCall(Monitor, {Copy->getRawDest(), From,
                               Build.CreateZExt(Copy->getLength(), Build.getInt64Ty())});
    Copy->eraseFromParent();
  }
}

} // namespace bulkhead
