#include "Uses.h"

#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/ProfDataUtils.h"
#include "llvm/Support/KnownBits.h"

#include <numeric>

namespace bulkhead {

ArgumentUse followArgument(Argument &A, Decoder &Code) {
  ArgumentUse Result;
  if (!A.getType()->isPointerTy())
    return {/*Captured=*/A.getType()->isIntegerTy(64)};
  SmallSetVector<Value *, 16> Derived;
  Derived.insert(&A);
  for (size_t Next = 0; Next < Derived.size() && !Result.Captured; ++Next)
    for (User *U : Derived[Next]->users()) {
      Value *V = Derived[Next];
      if (isa<GetElementPtrInst, BitCastInst, PHINode, SelectInst, FreezeInst>(U)) {
        Derived.insert(U);
      } else if (isa<LoadInst>(U)) {
        Result.Opened |= U->getType()->isPtrOrPtrVectorTy() || U->getType()->isIntegerTy(64);
      } else if (isa<PtrToIntInst>(U)) {
        Result.Captured |= leaksAsInteger(U);
      } else if (!isa<ICmpInst>(U)) {
        Operations Does = Code.decode(*cast<Instruction>(U));
        bool Understood = isa<IntrinsicInst>(U) && U->getType()->isVoidTy();
        for (const Access &Touch : Does.Accesses) {
          Understood |= Touch.Pointer == V && !Touch.Guessed;
          Result.Opened |= Touch.Pointer == V && Touch.Reads &&
                           (Touch.Size == None || Touch.Size >= PointerSize);
          Result.Captured |= is_contained(Touch.Stored, V);
        }
        for (const Call &Made : Does.Calls)
          Understood |= is_contained(Made.Arguments, V);
        Result.Captured |= !Understood;
      }
    }
  return Result;
}

/// The bits of `V` that surely equal those that were in memory at `Address`.
static uint64_t keptBits(Value *V, std::pair<Value *, int64_t> Address, Addresses &Steps,
                         const DataLayout &Layout, unsigned Depth) {
  if (auto *Load = dyn_cast<LoadInst>(V))
    return Steps.stripConstant(Load->getPointerOperand()) == Address ? ~uint64_t(0) : 0;
  auto *I = dyn_cast<Instruction>(V);
  if (!I || Depth > 8)
    return 0;
  auto Kept = [&](Value *Operand) { return keptBits(Operand, Address, Steps, Layout, Depth + 1); };
  if (I->isBitwiseLogicOp()) {
    uint64_t Bits = 0;
    for (unsigned Side : {0, 1})
      if (uint64_t FromSide = Kept(I->getOperand(Side))) {
        KnownBits Other = computeKnownBits(I->getOperand(1 - Side), Layout);
        Bits |=
            FromSide & (I->getOpcode() == Instruction::And ? Other.One : Other.Zero).getZExtValue();
      }
    return Bits;
  }
  SmallVector<Value *, 4> Choices = alternatives(V);
  uint64_t Bits = Choices.empty() || Choices.size() > 3 ? 0 : ~uint64_t(0);
  for (Value *Choice : Choices)
    Bits &= Bits ? Kept(Choice) : 0;
  return Bits;
}

Results results(const Function &F) {
  constexpr int64_t MostErrno = 4095;
  Results Found;
  SetVector<const Value *> Work;
  for (const BasicBlock &Block : F)
    if (auto *Return = dyn_cast<ReturnInst>(Block.getTerminator());
        Return && Return->getReturnValue())
      Work.insert(Return->getReturnValue());
  for (size_t Next = 0; Next < Work.size(); ++Next) {
    const Value *V = Work[Next];
    unsigned Opcode = Operator::getOpcode(V);
    const Value *First = isa<Operator>(V) && Instruction::isCast(Opcode)
                             ? cast<Operator>(V)->getOperand(0)
                             : nullptr;
    if (auto *Number = dyn_cast<ConstantInt>(V)) {
      Found.Zero |= Number->isZero();
      Found.Error |= Number->isNegative() && Number->getValue().sge(-MostErrno);
    } else if (isa<ConstantPointerNull>(V)) {
      Found.Zero = true;
    } else if (auto *Choice = dyn_cast<PHINode>(V)) {
      Work.insert(Choice->op_begin(), Choice->op_end());
    } else if (auto *Select = dyn_cast<SelectInst>(V)) {
      Work.insert(std::next(Select->op_begin()), Select->op_end());
    } else if (isa<CallBase>(V)) {
      Found.Relayed.insert(V);
    } else if (First) {
      // These are ERR_PTR() and PTR_ERR().
      Found.Error |= (Opcode == Instruction::IntToPtr && isa<SExtInst>(First)) ||
                     (Opcode == Instruction::Trunc && isa<PtrToIntInst>(First));
      Work.insert(First);
    }
  }
  return Found;
}

uint64_t changedBits(Instruction &I, Addresses &Steps) {
  auto *Store = dyn_cast<StoreInst>(&I);
  auto *Type = Store ? dyn_cast<IntegerType>(Store->getValueOperand()->getType()) : nullptr;
  if (!Type || Type->getBitWidth() > 64)
    return 0;
  uint64_t Kept =
      keptBits(Store->getValueOperand(), Steps.stripConstant(Store->getPointerOperand()), Steps,
               I.getDataLayout(), 0);
  return Kept ? Type->getBitMask() & ~Kept : 0;
}

SmallPtrSet<const BasicBlock *, 8> doomedBlocks(const Function &F) {
  SmallPtrSet<const BasicBlock *, 8> Doomed;
  for (const BasicBlock *Block : post_order(&F))
    if (!isa<ReturnInst>(Block->getTerminator()) &&
        all_of(successors(Block), [&](const BasicBlock *Next) { return Doomed.contains(Next); }))
      Doomed.insert(Block);
  // A function that never returns has no error paths: that is its work.
  if (Doomed.contains(&F.getEntryBlock()))
    Doomed.clear();
  return Doomed;
}

constexpr uint32_t Likely = 100;

/// A macro's value takes a few conversions and a temporary on its way to the branch.
static void weighBranches(Value *Condition, bool Holds, unsigned Depth = 0) {
  for (User *Use : Condition->users()) {
    auto *Compare = dyn_cast<ICmpInst>(Use);
    auto *Store = dyn_cast<StoreInst>(Use);
    if (auto *Branch = dyn_cast<BranchInst>(Use))
      setBranchWeights(*Branch, {Holds ? Likely : 1, Holds ? 1 : Likely}, false);
    else if (Depth > 8)
      return;
    else if (Compare && Compare->isEquality() && isa<ConstantInt>(Compare->getOperand(1)))
      weighBranches(Use,
                    (Holds != cast<ConstantInt>(Compare->getOperand(1))->isZero()) ==
                        Compare->isTrueWhenEqual(),
                    Depth + 1);
    else if (isa<CastInst, LoadInst>(Use))
      weighBranches(Use, Holds, Depth + 1);
    else if (Operator::getOpcode(Use) == Instruction::Xor)
      weighBranches(Use, !Holds, Depth + 1);
    else if (Store && Store->getValueOperand() == Condition &&
             isa<AllocaInst>(Store->getPointerOperand()))
      weighBranches(Store->getPointerOperand(), Holds, Depth + 1);
  }
}

void keepExpectation(IntrinsicInst &Expect) {
  if (auto *Expected = dyn_cast<ConstantInt>(Expect.getOperand(1)))
    weighBranches(&Expect, !Expected->isZero());
  Expect.replaceAllUsesWith(Expect.getOperand(0));
}

DenseMap<const BasicBlock *, float> chances(const Function &F,
                                            const SmallPtrSetImpl<const BasicBlock *> &Doomed) {
  DenseMap<const BasicBlock *, float> Found{{&F.getEntryBlock(), 100}};
  SmallPtrSet<const BasicBlock *, 32> Done;
  for (const BasicBlock *Block : ReversePostOrderTraversal<const Function *>(&F)) {
    Done.insert(Block);
    const Instruction *End = Block->getTerminator();
    SmallVector<uint32_t, 2> Weights;
    if (!End->getNumSuccessors() || !extractBranchWeights(*End, Weights))
      Weights.assign(End->getNumSuccessors(), 1);
    // Assembly that may jump, as a static key or an access to a process does, mostly goes on.
    if (isa<CallBrInst>(End))
      Weights[0] = Likely;
    for (auto [Next, Weight] : zip(successors(Block), Weights))
      if (Done.contains(Next) || Doomed.contains(Next))
        Weight = 0;
    float Share =
        Found.lookup(Block) / std::max(std::reduce(Weights.begin(), Weights.end(), 0.f), 1.f);
    for (auto [Next, Weight] : zip(successors(Block), Weights))
      Found[Next] += Share * Weight;
  }
  return Found;
}

} // namespace bulkhead
