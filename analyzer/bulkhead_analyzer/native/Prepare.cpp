#include "Prepare.h"

#include "Types.h"
#include "Uses.h"
#include "llvm/Analysis/InstructionSimplify.h"
#include "llvm/Analysis/MemoryBuiltins.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/Local.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"

namespace bulkhead {
namespace {

// Sizes in instructions. The compiler inlines about this much without being asked, and much
// more when the source says `inline`.
constexpr unsigned SmallFunction = 40, LargestHelper = 1500, LargestCaller = 50000;
constexpr unsigned DeepestNesting = 200;

// Simplification removes the address of a first member, and with it the only mention of the
// struct's type. "One struct on, then back" is the same address, and survives.
void keepTypeOfFirstMember(GetElementPtrInst &Gep, const DataLayout &Layout) {
  auto *Struct = dyn_cast<StructType>(Gep.getSourceElementType());
  if (!Struct || !Gep.hasAllZeroIndices() || isa<AllocaInst>(Gep.getPointerOperand()))
    return;
  int64_t Size = Layout.getTypeAllocSize(Struct);
  LLVMContext &Context = Gep.getContext();
  Type *Index = Type::getInt64Ty(Context);
  auto *On = GetElementPtrInst::Create(Struct, Gep.getPointerOperand(),
                                       {ConstantInt::get(Index, 1)}, "", Gep.getIterator());
  auto *Back = GetElementPtrInst::Create(
      Type::getInt8Ty(Context), On, {ConstantInt::getSigned(Index, -Size)}, "", Gep.getIterator());
  Gep.replaceAllUsesWith(Back);
  Gep.eraseFromParent();
}

void removeNoise(Function &F) {
  for (Instruction &I : make_early_inc_range(instructions(F))) {
    for (DbgRecord &Record : make_early_inc_range(I.getDbgRecordRange())) {
      auto *Variable = dyn_cast<DbgVariableRecord>(&Record);
      if (Variable && Variable->isDbgAssign() && !Variable->isKillAddress())
        continue;
      // Copying records is most of the cost of inlining, and only types of pointers matter.
      bool Matters =
          Variable && (Variable->isDbgDeclare() || pointee(Variable->getVariable()->getType()));
      if (!Matters)
        Record.eraseFromParent();
    }
    if (auto *Gep = dyn_cast<GetElementPtrInst>(&I)) {
      keepTypeOfFirstMember(*Gep, F.getDataLayout());
    } else if (auto *Intrinsic = dyn_cast<IntrinsicInst>(&I)) {
      if (Intrinsic->getIntrinsicID() == Intrinsic::expect)
        keepExpectation(*Intrinsic);
      if (Intrinsic->getIntrinsicID() == Intrinsic::expect || I.isLifetimeStartOrEnd())
        I.eraseFromParent();
    }
  }
}

void promoteLocals(Function &F) {
  SmallVector<AllocaInst *, 32> Locals;
  for (Instruction &I : F.getEntryBlock())
    if (auto *Local = dyn_cast<AllocaInst>(&I); Local && isAllocaPromotable(Local)) {
      Locals.push_back(Local);
      for (DbgVariableRecord *Record : findDVRDeclares(Local))
        if (!pointee(Record->getVariable()->getType()))
          Record->eraseFromParent();
    }
  if (Locals.empty())
    return;
  DominatorTree Tree(F);
  PromoteMemToReg(Locals, Tree);
}

bool foldOnce(Function &F) {
  bool Branched = false;
  for (BasicBlock &Block : F) {
    for (Instruction &I : make_early_inc_range(Block)) {
      if (I.use_empty() || isa<LoadInst, GetElementPtrInst>(I))
        continue;
      // A value that is its own operand can only be in a dead block.
      if (Value *Simpler = simplifyInstruction(&I, F.getDataLayout()); Simpler && Simpler != &I) {
        I.replaceAllUsesWith(Simpler);
        if (!I.mayHaveSideEffects())
          I.eraseFromParent();
      }
    }
    Branched |= ConstantFoldTerminator(&Block);
  }
  return EliminateUnreachableBlocks(F) || Branched;
}

void simplify(Function &F) {
  while (foldOnce(F)) {
  }
  for (BasicBlock &Block : make_early_inc_range(F))
    MergeBlockIntoPredecessor(&Block);
}

// What is not constant once all helpers are inlined never will be.
void settleBuiltins(Function &F) {
  bool Changed = false;
  for (Instruction &I : make_early_inc_range(instructions(F))) {
    auto *Call = dyn_cast<IntrinsicInst>(&I);
    Value *Answer = nullptr;
    if (Call && Call->getIntrinsicID() == Intrinsic::is_constant)
      Answer = ConstantInt::getBool(I.getType(), isa<ConstantData>(I.getOperand(0)));
    else if (Call && Call->getIntrinsicID() == Intrinsic::objectsize)
      Answer = lowerObjectSizeCall(Call, F.getDataLayout(), nullptr, /*MustSucceed=*/true);
    if (Answer) {
      I.replaceAllUsesWith(Answer);
      I.eraseFromParent();
      Changed = true;
    }
  }
  if (Changed)
    simplify(F);
}

class Inliner {
public:
  explicit Inliner(const Knowledge &Kernel) : Kernel(Kernel) {}

  /// Inlines into `F`, after doing the same for its callees.
  void visit(Function &F, unsigned Depth = 0) {
    if (F.isDeclaration() || Depth > DeepestNesting || !Sizes.try_emplace(&F, None).second)
      return;
    removeNoise(F);
    EliminateUnreachableBlocks(F);
    promoteLocals(F);
    // A helper may call a function that it was passed, which shows once it is inlined.
    for (int Round = 0; Round < 3 && inlineCalls(F, Depth); ++Round)
      promoteLocals(F);
    simplify(F);
    int64_t Size = F.getInstructionCount();
    Sizes[&F] = isHelper(F, Size) ? Size : None;
  }

private:
  bool isHelper(const Function &F, int64_t Size) const {
    // At -O0, clang marks every function `noinline`.
    bool Refused = F.hasFnAttribute(Attribute::NoInline) && !F.hasOptNone();
    if (Refused || F.isInterposable() || F.isVarArg() || Kernel.Modelled.contains(F.getName()))
      return false;
    bool Asked = F.hasFnAttribute(Attribute::AlwaysInline) ||
                 F.hasFnAttribute(Attribute::InlineHint) ||
                 (F.getSubprogram() && F.getSubprogram()->getFilename().ends_with(".h"));
    return Size <= (Asked ? LargestHelper : SmallFunction);
  }

  bool inlineCalls(Function &F, unsigned Depth) {
    SmallVector<CallInst *, 32> Calls;
    int64_t Size = 0;
    for (Instruction &I : instructions(F))
      if (auto *Call = (++Size, dyn_cast<CallInst>(&I)); Call && Call->getCalledFunction())
        Calls.push_back(Call);
    bool Changed = false;
    // Last first, so that splitting a block moves few instructions.
    for (CallInst *Call : reverse(Calls)) {
      visit(*Call->getCalledFunction(), Depth + 1);
      auto Callee = Sizes.find(Call->getCalledFunction());
      if (Callee == Sizes.end() || Callee->second == None || Size > LargestCaller)
        continue;
      InlineFunctionInfo Info;
      Size += Callee->second;
      Changed |= InlineFunction(*Call, Info, false, nullptr, /*InsertLifetime=*/false).isSuccess();
    }
    return Changed;
  }

  const Knowledge &Kernel;
  /// The size of each visited function that may be inlined, and `None` for the others.
  DenseMap<const Function *, int64_t> Sizes;
};

void removeUnused(Module &M) {
  for (bool Again = true; Again;) {
    Again = false;
    auto RemoveIfUnused = [&](GlobalObject &Symbol) {
      Symbol.removeDeadConstantUsers();
      if (Symbol.use_empty() && (Symbol.isDiscardableIfUnused() || Symbol.isDeclaration())) {
        Symbol.eraseFromParent();
        Again = true;
      }
    };
    for (Function &F : make_early_inc_range(M))
      RemoveIfUnused(F);
    for (GlobalVariable &G : make_early_inc_range(M.globals()))
      RemoveIfUnused(G);
  }
}

} // namespace

void prepare(Module &M, const Knowledge &Kernel) {
  Inliner Helpers(Kernel);
  for (Function &F : M)
    Helpers.visit(F);
  for (Function &F : M)
    if (F.hasAvailableExternallyLinkage())
      F.deleteBody();
  removeUnused(M);
  for (Function &F : M)
    if (!F.isDeclaration())
      settleBuiltins(F);
  removeUnused(M);
}

} // namespace bulkhead
