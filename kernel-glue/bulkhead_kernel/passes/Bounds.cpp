// Keeps a module's copies and fills within one object, where a key would let them run on into the
// next. client/bounds.c in the monitor has the rule.

#include "Types.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IntrinsicInst.h"

namespace bulkhead {
namespace {

/// A smaller local is no buffer, and a smaller copy is only a few stores.
constexpr uint64_t LeastLocal = 16, LeastCopy = 64;

/// A pointer that is sure to be in the same object as an address: that of the struct around it.
Value *anchorOf(Unit &U, Value *Address) {
  auto [Base, Offset] = splitOffset(U, Address);
  return Offset > 0 && isa<Argument, LoadInst, CallInst>(Base) ? Base : Address;
}

} // namespace

/// While the local lives, the word behind it holds the complement of its own address.
void addTripwire(Unit &U, AllocaInst &Local) {
  IRBuilder<> &Build = U.Build;
  Function &F = *Local.getFunction();
  auto MustJump = [](BasicBlock &Block) { return Block.getTerminatingMustTailCall(); };
  if (Local.isArrayAllocation() || any_of(F, MustJump) ||
      *Local.getAllocationSize(U.M.getDataLayout()) < LeastLocal)
    return;
  auto *Both = StructType::get(Local.getAllocatedType(), Build.getInt64Ty());
  Local.setAllocatedType(Both);
  Local.setAlignment(std::max(Local.getAlign(), Align(8)));
  SmallVector<Instruction *> Starts, Ends;
  for (User *Use : Local.users())
    if (auto *Marker = dyn_cast<IntrinsicInst>(Use); Marker && Marker->isLifetimeStartOrEnd())
      Marker->getIntrinsicID() == Intrinsic::lifetime_start
          ? Starts.push_back(Marker->getNextNode())
          : Ends.push_back(Marker);
  if (Starts.empty())
    Starts.push_back(Local.getNextNode());
  // The optimiser may have dropped the end of its life on some path.
  for (BasicBlock &Block : F)
    if (isa<ReturnInst>(Block.getTerminator()) &&
        none_of(Ends, [&](Instruction *End) { return End->getParent() == &Block; }))
      Ends.push_back(Block.getTerminator());
  auto Store = [&](Instruction *Before, bool IsSet) {
    Build.SetInsertPoint(Before);
    Value *Wire = Build.CreateStructGEP(Both, &Local, 1);
    Value *Content =
        IsSet ? Build.CreateNot(Build.CreatePtrToInt(Wire, Build.getInt64Ty())) : Build.getInt64(0);
    Build.CreateStore(Content, Wire, /*isVolatile=*/true);
  };
  for (Instruction *Start : Starts)
    Store(Start, true);
  for (Instruction *End : Ends)
    Store(End, false);
}

void boundCopies(Unit &U, Function &F) {
  IRBuilder<> &Build = U.Build;
  for (Instruction &I : instructions(F)) {
    auto *Copy = dyn_cast<MemIntrinsic>(&I);
    if (!Copy || Copy->getDestAddressSpace())
      continue;
    Value *To = Copy->getRawDest(), *Object = getUnderlyingObject(To);
    auto *Size = dyn_cast<ConstantInt>(Copy->getLength());
    if (isa<GlobalValue>(Object) ||
        (Size && (Size->getZExtValue() < LeastCopy || isa<AllocaInst>(Object))))
      continue;
    Build.SetInsertPoint(Copy);
    Type *Address = Build.getPtrTy(), *Word = Build.getInt64Ty();
    Build.CreateCall(
        U.M.getOrInsertFunction("bulkhead_bound_copy", Build.getVoidTy(), Address, Word, Address),
        {To, Build.CreateZExt(Copy->getLength(), Word), anchorOf(U, To)});
  }
}

} // namespace bulkhead
