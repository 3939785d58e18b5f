// A clang plugin that saves each file's IR before any optimisation, as `.NAME.o.bc` beside
// `NAME.o`. It leaves the object as it is, and spares the analyzer a second compilation.

#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

namespace {

// A pass is not told where the object goes, and one source may be compiled into several.
std::string objectPath() {
  auto CommandLine = MemoryBuffer::getFileAsStream("/proc/self/cmdline");
  if (!CommandLine)
    return "";
  SmallVector<StringRef> Words;
  (*CommandLine)->getBuffer().split(Words, '\0');
  auto *Flag = find(Words, "-o");
  return Words.end() - Flag < 2 ? "" : Flag[1].str();
}

struct SaveBitcode : PassInfoMixin<SaveBitcode> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    std::string Object = objectPath();
    if (!StringRef(Object).ends_with(".o"))
      return PreservedAnalyses::all();
    SmallString<256> Path(sys::path::parent_path(Object));
    sys::path::append(Path, "." + sys::path::filename(Object) + ".bc");
    Error Failure = writeToOutput(Path, [&](raw_ostream &Out) {
      WriteBitcodeToFile(M, Out);
      return Error::success();
    });
    if (Failure)
      M.getContext().emitError(toString(std::move(Failure)));
    return PreservedAnalyses::all();
  }

  static bool isRequired() { return true; }
};

} // namespace

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {
      LLVM_PLUGIN_API_VERSION, "bulkhead-capture", "1", [](PassBuilder &Builder) {
        Builder.registerPipelineStartEPCallback(
            [](ModulePassManager &Passes, OptimizationLevel) { Passes.addPass(SaveBitcode()); });
      }};
}
