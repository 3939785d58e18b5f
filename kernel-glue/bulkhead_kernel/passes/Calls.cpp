// Sends the calls that may leave a compartment through a gate, with the target in %r10: those of a
// module, and those of the core's functions that a module runs with its own rights.

#include "Unit.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

namespace bulkhead {
namespace {

/// As in the monitor's state/layout.h.
constexpr uint64_t ArgumentBytes = 256;
/// The prefix of a static call's trampoline, whose target the monitor reads at each call.
constexpr StringLiteral StaticCall = "__SCT__";

/// Returns the functions that it has gated by name.
SetVector<Function *> gateCallsIn(Unit &U, ArrayRef<Function *> Callers,
                                  function_ref<bool(const Function &)> NeedsGate) {
  // The core itself makes most calls in its lent functions, and those need no gate.
  StringRef Narrow = U.isModule() ? Gate : "bulkhead_gate_if_lent";
  SetVector<Function *> Named;
  SmallVector<CallInst *> Calls;
  for (Function *F : Callers)
    for (Instruction &I : instructions(*F))
      if (auto *Call = dyn_cast<CallInst>(&I))
        Calls.push_back(Call);
  for (CallInst *Call : Calls) {
    auto *Known = dyn_cast<Function>(Call->getCalledOperand());
    if (Call->isInlineAsm()) {
      gatePreemption(*Call);
    } else if (isa<GlobalAlias>(Call->getCalledOperand())) {
      continue;
    } else if (!Known || Known->getName().starts_with(StaticCall)) {
      gateCall(U, *Call, Narrow);
    } else if (NeedsGate(*Known)) {
      Named.insert(Known);
      gateCall(U, *Call, Narrow);
    } else if ((Known->isDeclaration() || U.isChecked(*Known)) && !Known->isIntrinsic()) {
      // The callee may be a stub, and the gate tells by the return address whose code is calling.
      Call->setTailCall(false);
    }
  }
  return Named;
}

void gateModule(Unit &U) {
  StringSet<> Gated = U.gatedFunctions();
  SmallVector<Function *> Own, Releases;
  for (Function &F : U.M)
    (isRelease(F) ? Releases : Own).push_back(&F);
  auto IsImport = [&](const Function &F) {
    return F.isDeclarationForLinker() && Gated.contains(F.getName());
  };
  for (Function *Import : gateCallsIn(U, Own, IsImport))
    U.record(".bulkhead.imports", {Import});
  // The analysis has not seen these, so the module must load even if one has no gate.
  gateCallsIn(U, Releases, IsImport);
}

bool isOnward(Unit &U, const Function &F) {
  return is_contained(U.placement().Onward, F.getName());
}

void gateLentFunctions(Unit &U) {
  gateCallsIn(U, lentFunctions(U).getArrayRef(), [&](const Function &F) { return isOnward(U, F); });
}

} // namespace

SetVector<Function *> lentFunctions(Unit &U) {
  SetVector<Function *> Lent;
  for (StringRef Name : U.placement().Lent)
    if (Function *F = U.M.getFunction(Name))
      Lent.insert(F);
  // The analysis has seen the helpers that the compiler left as functions as parts of their
  // callers.
  for (size_t Next = 0; Next < Lent.size(); ++Next)
    for (Instruction &I : instructions(*Lent[Next])) {
      auto *Call = dyn_cast<CallInst>(&I);
      if (Call && Call->getCalledFunction() && !isOnward(U, *Call->getCalledFunction()))
        Lent.insert(Call->getCalledFunction());
      for (Value *Operand : I.operands())
        if (isRelease(*Operand))
          Lent.insert(cast<Function>(Operand));
    }
  return Lent;
}

CallInst *gateCall(Unit &U, CallInst &Call, StringRef Narrow) {
  uint64_t OnStack = U.stackBytes(Call.args(), Call.getAttributes());
  if (OnStack > ArgumentBytes)
    U.M.getContext().emitError(&Call, "a gate passes at most 256 bytes on the stack");
  IRBuilder<> &Build = U.Build;
  StringRef Name = OnStack ? StringRef(WideGate) : Narrow;
  Value *Target = Call.getCalledOperand(),
        *Through = U.M.getOrInsertFunction(Name, Build.getVoidTy()).getCallee();
  // A `nest` argument goes into %r10, and leaves the others where they are.
  FunctionType *Old = Call.getFunctionType();
  SmallVector<Type *> Parameters{Target->getType()};
  SmallVector<Value *> Arguments{Target};
  append_range(Parameters, Old->params());
  append_range(Arguments, Call.args());
  LLVMContext &Context = U.M.getContext();
  SmallVector<AttributeSet> Attributes{AttributeSet().addAttribute(Context, Attribute::Nest)};
  for (unsigned Index = 0; Index < Call.arg_size(); ++Index)
    Attributes.push_back(Call.getAttributes().getParamAttrs(Index));
  Build.SetInsertPoint(&Call);
  CallInst *Gated = Build.CreateCall(
      FunctionType::get(Old->getReturnType(), Parameters, Old->isVarArg()), Through, Arguments);
  Gated->setAttributes(
      AttributeList::get(Context, {}, Call.getAttributes().getRetAttrs(), Attributes));
  // A gate that refuses a call returns, even from a function that never does.
  if (isa<UnreachableInst>(Call.getNextNode()))
    Build.CreateIntrinsic(Intrinsic::trap, {}, {});
  Call.replaceAllUsesWith(Gated);
  Call.eraseFromParent();
  return Gated;
}

/// `preempt_enable()` calls the scheduler from assembly, with all registers kept.
bool isPreemption(const CallBase &Call) {
  StringRef Text = cast<InlineAsm>(Call.getCalledOperand())->getAsmString();
  return Text.starts_with("call preempt_schedule") || Text.starts_with("call __SCT__preempt_sched");
}

void gatePreemption(CallInst &Call) {
  auto *Old = cast<InlineAsm>(Call.getCalledOperand());
  if (isPreemption(Call))
    Call.setCalledOperand(InlineAsm::get(Old->getFunctionType(), "call bulkhead_preempt",
                                         Old->getConstraintString(), true));
}

/// Keeps the calls that will need a gate, and their arguments, as the source has them.
void prepareCalls(Unit &U) {
  for (StringRef Name : concat<const std::string>(U.placement().Checked, U.placement().Onward)) {
    Function *F = U.M.getFunction(Name);
    if (!F || F->isDeclaration())
      continue;
    F->removeFnAttr(Attribute::AlwaysInline);
    F->addFnAttr(Attribute::NoInline);
    appendToCompilerUsed(U.M, {F});
  }
}

void gateCalls(Unit &U) { U.isModule() ? gateModule(U) : gateLentFunctions(U); }

} // namespace bulkhead
