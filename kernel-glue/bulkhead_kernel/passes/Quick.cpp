// Gives an exported function of the core a quick twin, which a module runs with its own rights.
//
// Many calls find nothing to do, or change one word that their caller could write itself: a buffer
// is dirty already, or a lock is free. The twin keeps just those paths. On any other, and before
// any effect, it calls the function through its gate. So it needs no gate and no right of its own.

#include "Unit.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/BranchProbabilityInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/Regex.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/Local.h"

namespace bulkhead {
namespace {

/// A try that fails costs about a twentieth of a gate.
constexpr double LeastChance = 0.02;
constexpr StringLiteral PreemptCount = "__preempt_count";

enum class Kind {
  Pure,
  /// These two only hold off preemption or interrupts, which is taken back before the gate.
  Counts,
  Masks,
  /// It writes through one pointer.
  Store,
  /// It cannot be taken back, but any module may do it.
  Open,
  /// Only the core can do it.
  Core,
};

struct Step {
  Kind Is;
  Value *Address = nullptr;
};

/// Whether all instructions in some assembly are of one pattern.
bool consistsOf(StringRef Text, const Regex &Instruction) {
  static const Regex Label("^[ \t]*([0-9]+:|lock[ \t]|rep[ \t])[ \t]*");
  SmallVector<StringRef> Lines;
  SplitString(Text, Lines, "\n;");
  return all_of(Lines, [&](StringRef Line) {
    std::string Rest = Line.str();
    while (Label.match(Rest))
      Rest = Label.sub("", Rest);
    StringRef Word = getToken(Rest).first;
    bool IsNone = Word.empty() || is_contained({"lock", "rep"}, Word);
    return IsNone || Word.starts_with("#") || Word.starts_with("/*") ||
           (Word.starts_with(".") && Word != ".byte") || Instruction.match(Word);
  });
}

Step classifyAssembly(CallBase &Call, bool IsOpen) {
  static const Regex Reading("^(mov[a-z]*|bt[wlq]?|cmp[bwlq]?|test[bwlq]?|bs[fr]q?|pushf|pop|nop|"
                             "jmp|pause|[lm]fence|sbb|lea[lq]?)$");
  static const Regex Writing("^(cmpxchg|xchg|xadd|add|sub|inc|dec|or|and|xor|bts|btr|mov)[bwlq]?$");
  auto *Assembly = cast<InlineAsm>(Call.getCalledOperand());
  StringRef Text = Assembly->getAsmString();
  SmallVector<Value *> Written;
  unsigned Operand = 0;
  for (const InlineAsm::ConstraintInfo &Constraint : Assembly->ParseConstraints()) {
    if (Constraint.Type == InlineAsm::isOutput && Constraint.isIndirect)
      Written.push_back(Call.getArgOperand(Operand));
    Operand += Constraint.hasArg();
  }
  llvm::erase_if(Written, [](Value *Address) { return isa<AllocaInst>(Address); });
  if (isPreemption(Call) || Text.contains("__bug_table") || Text == "sti")
    return {Kind::Open};
  if (Text == "cli")
    return {Kind::Masks};
  // Any other move may be of a device's register, where even a read can have an effect.
  if (Text.contains("mov") && !Text.contains("%gs:"))
    return {Kind::Core};
  // The last is smp_mb().
  if (Written.empty())
    return {consistsOf(Text, Reading) || Text.ends_with("addl $$0,-4(%rsp)") ? Kind::Pure
                                                                             : Kind::Core};
  if (Written.size() > 1 || !consistsOf(Text, Writing))
    return {Kind::Core};
  if (Written[0]->getName() == PreemptCount) {
    auto *Added = Text.starts_with("add") ? dyn_cast<ConstantInt>(Call.getArgOperand(1)) : nullptr;
    bool Rises = Text.starts_with("inc") || (Added && !Added->isNegative());
    // Once it has fallen, others may have run. An open function is there to let them.
    return {Rises || IsOpen ? Kind::Counts : Kind::Open};
  }
  // A bit's number may lead far from the operand.
  bool IsElsewhere =
      Text.contains("%gs:") || (Text.contains("bt") && !isa<Constant>(Call.getArgOperand(1)) &&
                                !isa<Constant>(Call.getArgOperand(Call.arg_size() - 1)));
  return IsElsewhere ? Step{Kind::Core} : Step{Kind::Store, Written[0]};
}

Step classify(Unit &U, Instruction &I, bool IsOpen) {
  Step Found{Kind::Pure};
  if (auto *Store = dyn_cast<StoreInst>(&I))
    Found = {Kind::Store, Store->getPointerOperand()};
  else if (auto *Call = dyn_cast<CallBase>(&I); Call && Call->isInlineAsm())
    Found = classifyAssembly(*Call, IsOpen);
  else if (auto *Intrinsic = dyn_cast<IntrinsicInst>(&I))
    Found.Is =
        Intrinsic->isAssumeLikeIntrinsic() || !I.mayWriteToMemory() ? Kind::Pure : Kind::Core;
  else if (Call)
    Found.Is =
        is_contained(U.Kernel.Open, Call->getCalledOperand()->getName()) ? Kind::Open : Kind::Core;
  else if (!isa<LoadInst>(I) && I.mayWriteToMemory())
    Found.Is = Kind::Core;
  if (Found.Is != Kind::Store)
    return Found;
  const Value *Object = getUnderlyingObject(Found.Address);
  if (isa<AllocaInst>(Object))
    return {Kind::Pure};
  // The core's variables never have a module's key.
  return isa<Constant>(Object) || Found.Address->getType()->getPointerAddressSpace()
             ? Step{Kind::Core}
             : Found;
}

/// For a `cmpxchg` that its block branches on, returns where that leads if it has stored.
BasicBlock *afterExchange(Instruction &I) {
  using namespace PatternMatch;
  auto *Call = dyn_cast<CallInst>(&I);
  auto *Assembly = Call ? dyn_cast<InlineAsm>(Call->getCalledOperand()) : nullptr;
  auto *Branch = dyn_cast<BranchInst>(I.getParent()->getTerminator());
  if (!Assembly || !StringRef(Assembly->getAsmString()).contains("cmpxchg") ||
      !StringRef(Assembly->getConstraintString()).starts_with("={@ccz}") || !Branch ||
      !Branch->isConditional())
    return nullptr;
  auto Flag = m_ExtractValue<0>(m_Specific(&I));
  auto *Test = dyn_cast<ICmpInst>(Branch->getCondition());
  if (match(Branch->getCondition(), m_Trunc(Flag)))
    return Branch->getSuccessor(0);
  if (Test && Test->isEquality() && match(Test->getOperand(0), Flag) &&
      match(Test->getOperand(1), m_Zero()))
    return Branch->getSuccessor(Test->getPredicate() == ICmpInst::ICMP_EQ);
  return nullptr;
}

class Twin {
public:
  Twin(Unit &U, Function &Original, Function &F) : U(U), Original(Original), F(F) {}

  /// Returns false if the twin would save nothing.
  bool derive() {
    SmallVector<Instruction *> Refused, Effects;
    for (Instruction &I : instructions(F))
      Steps[&I] = classify(U, I, is_contained(U.Kernel.Open, Original.getName()));
    for (Instruction &I : instructions(F)) {
      Kind Is = Steps[&I].Is;
      if (Is >= Kind::Store)
        (Is != Kind::Core && finishes(I) ? Effects : Refused).push_back(&I);
    }
    if (Refused.empty() && Effects.empty())
      return false;
    Gated = BasicBlock::Create(F.getContext(), "", &F);
    ReturnInst::Create(
        F.getContext(),
        F.getReturnType()->isVoidTy() ? nullptr : PoisonValue::get(F.getReturnType()), Gated);
    for (Instruction *I : Refused)
      leaveAt(*I);
    prune();
    if (chance() < LeastChance)
      return false;
    finish();
    return true;
  }

private:
  /// Whether nothing that follows an effect would need the gate.
  bool finishes(Instruction &Effect) {
    auto IsFree = [&](Instruction &I) {
      return Steps[&I].Is != Kind::Store && Steps[&I].Is != Kind::Core;
    };
    BasicBlock *Own = Effect.getParent();
    if (!std::all_of(std::next(Effect.getIterator()), Own->end(), IsFree))
      return false;
    SetVector<BasicBlock *> Later;
    auto IsUndone = [&](Instruction &I) { return Steps[&I].Is < Kind::Store; };
    BasicBlock *Stored = afterExchange(Effect);
    if (Stored && std::all_of(std::next(Effect.getIterator()), Own->end(), IsUndone))
      Later.insert(Stored);
    else
      Later.insert(succ_begin(Own), succ_end(Own));
    for (size_t Next = 0; Next < Later.size(); ++Next) {
      if (!all_of(*Later[Next], IsFree))
        return false;
      Later.insert(succ_begin(Later[Next]), succ_end(Later[Next]));
    }
    return true;
  }

  void leaveAt(Instruction &I) {
    BasicBlock *Before = I.getParent();
    Before->splitBasicBlock(&I);
    Before->getTerminator()->setSuccessor(0, Gated);
  }

  /// Goes to the gate as soon as nothing else can come.
  void prune() {
    SetVector<BasicBlock *> Returning;
    for (BasicBlock &Block : F)
      if (&Block != Gated && succ_empty(&Block))
        Returning.insert(&Block);
    for (size_t Next = 0; Next < Returning.size(); ++Next)
      Returning.insert(pred_begin(Returning[Next]), pred_end(Returning[Next]));
    for (BasicBlock *Block : Returning)
      for (BasicBlock *Next : SmallVector<BasicBlock *>(successors(Block)))
        if (!Returning.contains(Next) && Next != Gated &&
            !isa<CallBrInst>(Block->getTerminator())) {
          Next->removePredecessor(Block, /*KeepOneInputPHIs=*/true);
          Block->getTerminator()->replaceSuccessorWith(Next, Gated);
        }
    IsHopeless = !Returning.contains(&F.getEntryBlock());
  }

  double chance() {
    if (IsHopeless)
      return 0;
    DominatorTree Tree(F);
    LoopInfo Loops(Tree);
    BranchProbabilityInfo Branches(F, Loops);
    BlockFrequencyInfo Blocks(F, Branches, Loops);
    double Returns = 0;
    for (BasicBlock &Block : F)
      if (&Block != Gated && isa<ReturnInst>(Block.getTerminator()))
        Returns += Blocks.getBlockFreq(&Block).getFrequency();
    return Returns / Blocks.getEntryFreq().getFrequency();
  }

  void guard(Instruction &Store, Value *Address) {
    IRBuilder<> &Build = U.Build;
    BasicBlock *Before = Store.getParent(), *After = Before->splitBasicBlock(&Store);
    Before->getTerminator()->eraseFromParent();
    Build.SetInsertPoint(Before);
    Value *Answer = Build.CreateCall(
        U.M.getOrInsertFunction("bulkhead_is_writable", Build.getInt8Ty(), Build.getPtrTy()),
        {Address});
    Build.CreateCondBr(Build.CreateIsNotNull(Answer), After, Gated);
  }

  Value *assemble(StringRef Text, StringRef Constraints, Value *Given = nullptr) {
    IRBuilder<> &Build = U.Build;
    auto *Shape = Given ? FunctionType::get(Build.getVoidTy(), {Given->getType()}, false)
                        : FunctionType::get(Build.getInt64Ty(), false);
    return Build.CreateCall(InlineAsm::get(Shape, Text, Constraints, /*hasSideEffects=*/true),
                            ArrayRef(&Given, Given != nullptr));
  }

  void finish() {
    IRBuilder<> &Build = U.Build;
    Build.SetCurrentDebugLocation({});
    DominatorTree Tree(F);
    SmallVector<std::pair<Instruction *, Step>> Left;
    for (Instruction &I : instructions(F))
      if (Tree.isReachableFromEntry(I.getParent()) && Steps.count(&I))
        Left.emplace_back(&I, Steps[&I]);
    auto Has = [&](Kind Is) {
      return any_of(Left, [&](auto &Each) { return Each.second.Is == Is; });
    };
    Value *Count = nullptr, *Flags = nullptr;
    Build.SetInsertPoint(F.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    if (Has(Kind::Counts))
      Count = assemble(("movl %gs:" + PreemptCount + "(%rip), ${0:k}").str(), "=r");
    if (Has(Kind::Masks))
      Flags = assemble("pushf; pop $0", "=r");
    for (auto [I, Each] : Left) {
      auto *Call = dyn_cast<CallInst>(I);
      if (Each.Is == Kind::Store)
        guard(*I, Each.Address);
      else if (Each.Is == Kind::Open && Call && Call->isInlineAsm())
        gatePreemption(*Call);
      else if (Each.Is == Kind::Open && Call)
        gateCall(U, *Call, Gate);
    }
    Build.SetInsertPoint(Gated->getTerminator());
    if (Count)
      Build.CreateCall(
          U.M.getOrInsertFunction("bulkhead_restore_count", Build.getVoidTy(), Build.getInt64Ty()),
          {Count});
    if (Flags)
      assemble("push $0; popf", "r,~{memory},~{flags}", Flags);
    CallInst *Call =
        Build.CreateCall(&Original, SmallVector<Value *>(make_pointer_range(F.args())));
    Call->setAttributes(Original.getAttributes());
    if (!Call->getType()->isVoidTy())
      Gated->getTerminator()->setOperand(0, Call);
    // The log then names the module's code as the caller.
    gateCall(U, *Call, "bulkhead_gate_surely")->setTailCall();
    removeUnreachableBlocks(F);
  }

  Unit &U;
  Function &Original, &F;
  DenseMap<Instruction *, Step> Steps;
  BasicBlock *Gated = nullptr;
  bool IsHopeless = false;
};

bool mayHaveTwin(Unit &U, Function &F) {
  StringRef Section = F.getSection();
  bool IsOrdinary = Section.empty() || Section == ".sched.text" || Section == ".spinlock.text";
  return IsOrdinary && !F.isDeclarationForLinker() && !F.isInterposable() && !F.isVarArg() &&
         !F.doesNotReturn() && F.getCallingConv() == CallingConv::C && !U.asAllocator(&F) &&
         none_of(F, [](BasicBlock &Block) { return Block.hasAddressTaken(); }) &&
         !U.stackBytes(make_pointer_range(F.args()), F.getAttributes());
}

Function *deriveTwin(Unit &U, Function &F) {
  ValueToValueMapTy Copies;
  Function *Copy = CloneFunction(&F, Copies);
  stripDebugInfo(*Copy);
  Copy->setName(F.getName() + ".quick");
  Copy->setLinkage(GlobalValue::InternalLinkage);
  Copy->setSection("");
  // A tracer would make it take the gate that it is there to save.
  Copy->removeFnAttr("fentry-call");
  Copy->setMemoryEffects(MemoryEffects::unknown());
  if (Twin(U, F, *Copy).derive())
    return Copy;
  Copy->eraseFromParent();
  return nullptr;
}

} // namespace

void addQuickTwins(Unit &U) {
  // An export keeps its function alive from there.
  SetVector<Function *> Exported;
  for (GlobalVariable &Variable : U.M.globals())
    if (Variable.getSection() == ".discard.addressable")
      if (auto *F = dyn_cast<Function>(Variable.getInitializer()); F && !F->hasLocalLinkage())
        Exported.insert(F);
  for (Function *F : Exported) {
    Function *Quick = mayHaveTwin(U, *F) ? deriveTwin(U, *F) : nullptr;
    bool IsOpen = is_contained(U.Kernel.Open, F->getName());
    Constant *None = Constant::getNullValue(F->getType());
    if (Quick || IsOpen)
      U.record(".bulkhead.twins", {F, Quick ? Quick : None, U.Build.getInt64(IsOpen)});
  }
}

} // namespace bulkhead
