// The clang plugin that a kernel with the monitor is built with. No source file has to change.
//
// In all code, it lets the monitor name the object at an address, place what the policy shares, and
// check pointers. labels.h in the monitor has those records. In a module, it adds the
// gates. The core's part of a policy is listed by file, so a new policy compiles only those files
// again.

#include "Unit.h"

#include "llvm/Passes/PassBuilder.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

namespace bulkhead {
namespace {

void beforeOptimising(Unit &U) {
  prepareSites(U);
  prepareCalls(U);
  noteLocks(U);
  for (Function &F : U.M)
    markPointers(U, F);
}

void afterOptimising(Unit &U) {
  checkPointers(U);
  listFiles(U);
  if (!U.isModule()) {
    dropLockNotes(U, lentFunctions(U));
    // The twins run with a module's rights, and need no such checks.
    SmallVector<Function *> Own(make_pointer_range(U.M));
    addQuickTwins(U);
    for (Function *F : Own)
      checkFollowing(U, *F);
  }
  listVariables(U);
  for (Function &F : U.M)
    if (!F.isDeclarationForLinker()) {
      listLocals(U, F);
      listSites(U, F);
      if (U.isModule()) {
        boundCopies(U, F);
        routeCopies(U, F);
      }
    }
  gateCalls(U);
  if (U.isModule()) {
    addStubs(U);
    moveVariables(U);
  }
  // The types have served, and without them the kernel builds and links much faster.
  if (!U.Kernel.KeepsTypes)
    stripNonLineTableDebugInfo(U.M);
}

template <void (*Step)(Unit &)> struct Pass : PassInfoMixin<Pass<Step>> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    // The vDSO and the boot code are built with the same flags, but are not linked into the kernel.
    bool IsMonitor = StringRef(M.getSourceFileName()).contains("security/bulkhead/");
    if (M.getCodeModel() != CodeModel::Kernel || IsMonitor)
      return PreservedAnalyses::all();
    Unit U(M);
    Step(U);
    return PreservedAnalyses::none();
  }

  static bool isRequired() { return true; }
};

void add(PassBuilder &Builder) {
  Builder.registerPipelineStartEPCallback(
      [](ModulePassManager &Passes, auto...) { Passes.addPass(Pass<beforeOptimising>()); });
  Builder.registerOptimizerLastEPCallback(
      [](ModulePassManager &Passes, auto...) { Passes.addPass(Pass<afterOptimising>()); });
}

} // namespace
} // namespace bulkhead

extern "C" LLVM_ATTRIBUTE_WEAK llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "bulkhead-passes", "1", bulkhead::add};
}
