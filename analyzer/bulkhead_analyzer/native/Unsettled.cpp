#include "Unsettled.h"

#include "llvm/Analysis/PostDominators.h"

namespace bulkhead {

static bool isQuestion(Intrinsic::ID Builtin) {
  return Builtin == Intrinsic::is_constant || Builtin == Intrinsic::objectsize;
}

static bool asksCompiler(const Instruction &I) {
  return isa<CallBase>(I) && isQuestion(cast<CallBase>(I).getIntrinsicID());
}

/// The blocks that run or not depending on what a builtin answers.
static SmallSetVector<BasicBlock *, 16> blocksAtCompilersChoice(Function &F) {
  SmallSetVector<BasicBlock *, 16> Found;
  std::optional<PostDominatorTree> Joins;
  for (BasicBlock &Block : F)
    for (Instruction &I : make_filter_range(Block, asksCompiler)) {
      // Unless it is tested on the spot, the answer may decide anything.
      bool Tested = I.hasOneUse() && I.user_back() == Block.getTerminator();
      if (!Tested || F.hasFnAttribute(Attribute::AlwaysInline) ||
          F.hasFnAttribute(Attribute::InlineHint)) {
        for (BasicBlock &Any : F)
          Found.insert(&Any);
        return Found;
      }
      if (!Joins)
        Joins.emplace(F);
      DomTreeNode *Join = Joins->getNode(&Block)->getIDom();
      SmallSetVector<BasicBlock *, 16> Arms(succ_begin(&Block), succ_end(&Block));
      for (size_t Next = 0; Next < Arms.size(); ++Next)
        if (BasicBlock *Arm = Arms[Next]; !Join || Arm != Join->getBlock()) {
          Found.insert(Arm);
          Arms.insert(succ_begin(Arm), succ_end(Arm));
        }
    }
  return Found;
}

StringSet<> calledAtCompilersChoice(Module &M) {
  SetVector<Function *> Called;
  auto AddCalls = [&](BasicBlock &Block) {
    for (Instruction &I : Block)
      if (auto *Site = dyn_cast<CallBase>(&I); Site && Site->getCalledFunction())
        Called.insert(Site->getCalledFunction());
  };
  SetVector<Function *> Askers;
  for (Function &Builtin : M)
    if (isQuestion(Builtin.getIntrinsicID()))
      for (User *Use : Builtin.users())
        Askers.insert(cast<Instruction>(Use)->getFunction());
  for (Function *F : Askers)
    for (BasicBlock *Block : blocksAtCompilersChoice(*F))
      AddCalls(*Block);
  StringSet<> Names;
  for (size_t Next = 0; Next < Called.size(); ++Next) {
    Names.insert(Called[Next]->getName());
    for (BasicBlock &Block : *Called[Next])
      AddCalls(Block);
  }
  return Names;
}

} // namespace bulkhead
