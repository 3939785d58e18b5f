// A clang plugin that chooses the functions whose returns are guarded. It says so in comments
// of the assembly, for assembler.py.

#include "llvm/CodeGen/StackProtector.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/TargetParser/Triple.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

namespace {

cl::opt<std::string> Scope("bulkhead-returns", cl::desc("char, strong or all"));
cl::opt<bool> IsProgram("bulkhead-returns-program", cl::desc("the code is not the kernel's"));

/// The guard changes %rax, %r10 and %r11, which some other conventions keep.
bool isOrdinary(const Function &F) {
  return is_contained({CallingConv::C, CallingConv::Fast}, F.getCallingConv()) &&
         !F.hasFnAttribute("no_caller_saved_registers");
}

bool canBeGuarded(const Function &F) {
  // These run before the kernel's addresses are mapped, or in the entry code.
  bool CallsNothing =
      is_contained({".head.text", ".noinstr.text", ".cpuidle.text"}, F.getSection());
  // A quick twin has to end in a jump to its gate.
  bool IsTwin = F.getName().ends_with(".quick");
  return !F.isDeclarationForLinker() && isOrdinary(F) && !F.hasFnAttribute(Attribute::Naked) &&
         !CallsNothing && !IsTwin;
}

/// The narrower scopes are those of -fstack-protector and -fstack-protector-strong.
bool isInScope(Function &F) {
  if (Scope == "all")
    return true;
  AttributeList Given = F.getAttributes();
  for (auto Kind :
       {Attribute::StackProtect, Attribute::StackProtectStrong, Attribute::StackProtectReq})
    F.removeFnAttr(Kind);
  F.addFnAttr(Scope == "char" ? Attribute::StackProtect : Attribute::StackProtectStrong);
  bool IsChosen = StackProtector::requiresStackProtector(&F);
  F.setAttributes(Given);
  return IsChosen;
}

/// A jump to another function would leave that to return by the stack.
void forbidTailCalls(Function &F) {
  F.addFnAttr("disable-tail-calls", "true");
  for (Instruction &I : instructions(F))
    if (auto *Call = dyn_cast<CallInst>(&I); Call && !Call->isMustTailCall())
      Call->setTailCall(false);
}

/// On arm64 the back end adds the instructions. A function that keeps its address in x30 needs
/// none.
PreservedAnalyses sign(Module &M) {
  for (Function &F : M)
    if (!F.isDeclaration()) {
      F.addFnAttr("sign-return-address", isInScope(F) ? "non-leaf" : "none");
      if (!F.hasFnAttribute("sign-return-address-key"))
        F.addFnAttr("sign-return-address-key", "a_key");
    }
  return PreservedAnalyses::none();
}

struct Choose : PassInfoMixin<Choose> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    // The vDSO and the boot code are built with the same flags, but are not linked into the kernel.
    bool IsMonitor = StringRef(M.getSourceFileName()).contains("security/bulkhead/");
    if (!IsProgram && (M.getCodeModel() != CodeModel::Kernel || IsMonitor))
      return PreservedAnalyses::all();
    if (Triple(M.getTargetTriple()).isAArch64())
      return sign(M);
    // A program's calls pass no address: %al counts variadic arguments, and the loader uses %r11.
    std::string Comments = IsProgram ? "" : "# bulkhead scope " + Scope + "\n";
    for (Function &F : M)
      if (!isOrdinary(F)) {
        Comments += "# bulkhead spares " + F.getName().str() + "\n";
      } else if (canBeGuarded(F) && isInScope(F)) {
        forbidTailCalls(F);
        IRBuilder<> Build(&*F.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
        Build.CreateCall(InlineAsm::get(FunctionType::get(Build.getVoidTy(), false),
                                        "# bulkhead guards this", "", true));
      }
    M.appendModuleInlineAsm(Comments);
    return PreservedAnalyses::none();
  }

  static bool isRequired() { return true; }
};

void add(PassBuilder &Builder) {
  Builder.registerOptimizerLastEPCallback(
      [](ModulePassManager &Passes, auto...) { Passes.addPass(Choose()); });
}

} // namespace

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "bulkhead-returns", "1", add};
}
