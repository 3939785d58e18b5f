// Lists the locals that stay in memory, and lets those that the policy shares leave the stack.

#include "Types.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"

namespace bulkhead {

/// The monitor lends a slot under the class's key, or else answers with the local itself.
static void makeMovable(Unit &U, AllocaInst &Local, StringRef Name) {
  IRBuilder<> &Build = U.Build;
  Type *Pointer = Build.getPtrTy();
  GlobalVariable *Record = U.blank(".bulkhead.movables", {U.string(Name), Build.getInt64(0)});
  CallInst *Slot = Build.CreateCall(
      U.M.getOrInsertFunction("bulkhead_borrow_slot", Pointer, Pointer, Pointer), {Record, &Local});
  for (User *Marker : make_early_inc_range(Local.users()))
    if (cast<Instruction>(Marker)->isLifetimeStartOrEnd())
      cast<Instruction>(Marker)->eraseFromParent();
  Local.replaceUsesWithIf(Slot, [&](const Use &Where) { return Where.getUser() != Slot; });
  FunctionCallee GiveBack =
      U.M.getOrInsertFunction("bulkhead_return_slot", Build.getVoidTy(), Pointer, Pointer);
  for (BasicBlock &Block : *Local.getFunction())
    if (isa<ReturnInst>(Block.getTerminator()))
      CallInst::Create(GiveBack, {Record, Slot}, "", Block.getTerminator()->getIterator());
  Build.SetInsertPoint(Slot);
}

void listLocals(Unit &U, Function &F) {
  DenseMap<const Value *, const DILocalVariable *> Variables;
  for (Instruction &I : instructions(F))
    for (DbgVariableRecord &Record : filterDbgVars(I.getDbgRecordRange()))
      if (Record.isDbgAssign() || Record.isDbgDeclare())
        Variables.try_emplace(Record.getAddress(), Record.getVariable());
  // Only the back end knows a local's place in the frame. It tells by assembling an `lea`.
  StringRef Text = ".pushsection .bulkhead.locals, \"a\"\n.balign 8\n"
                   ".quad ${0:c}, ${1:c}, ${2:c}, ${3:c}, ${4:c}\nleaq $5, %rax\n"
                   ".balign 8\n.popsection";
  IRBuilder<> &Build = U.Build;
  Type *Pointer = Build.getPtrTy();
  auto *Shape = FunctionType::get(
      Build.getVoidTy(), {Pointer, Pointer, Pointer, Build.getInt64Ty(), Pointer, Pointer}, false);
  SmallVector<AllocaInst *> Locals;
  for (Instruction &I : F.getEntryBlock())
    if (auto *Local = dyn_cast<AllocaInst>(&I); Local && Local->isStaticAlloca())
      Locals.push_back(Local);
  for (AllocaInst *Local : Locals) {
    const DILocalVariable *Variable = Variables.lookup(Local);
    StringRef Holder = Variable ? Variable->getScope()->getSubprogram()->getName() : F.getName();
    std::string Name =
        ("local " + (Variable ? Variable->getName() : "temporary") + " in " + Holder).str();
    uint64_t Size = *Local->getAllocationSize(U.M.getDataLayout());
    Build.SetInsertPoint(F.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    if (!Local->comesBefore(&*Build.GetInsertPoint()))
      Build.SetInsertPoint(Local->getNextNode());
    bool Moves = is_contained(U.placement().Locals, Name) && Size <= U.Kernel.LargestLocal &&
                 Local->getAlign() <= U.Kernel.LargestLocal;
    if (Moves)
      makeMovable(U, *Local, Name);
    // The optimiser may have left only a part of it in memory. A module's is guarded by its key.
    bool HasShape = !U.isModule() && Variable && bytesOf(Variable->getType()) == Size;
    CallInst *Entry = Build.CreateCall(
        InlineAsm::get(Shape, Text, "i,i,i,i,i,*m", /*hasSideEffects=*/true),
        {&F, U.string(Name), U.string(Variable ? structName(Variable->getType()) : ""),
         Build.getInt64(Size), shapeOf(U, HasShape ? Variable->getType() : nullptr), Local});
    Entry->addParamAttr(
        5, Attribute::get(U.M.getContext(), Attribute::ElementType, Build.getInt8Ty()));
    if (U.isModule() && !Moves)
      addTripwire(U, *Local);
  }
}

} // namespace bulkhead
