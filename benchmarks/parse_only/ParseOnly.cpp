// The baseline: reads each file named on the command line, in one process, and does nothing else.

#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"

int main(int Count, char **Paths) {
  // Reading IR would run the verifier as part of this upgrade, and the extractor skips that too.
  const char *Options[] = {Paths[0], "-disable-auto-upgrade-debug-info"};
  llvm::cl::ParseCommandLineOptions(2, Options);
  for (int Index = 1; Index < Count; ++Index) {
    llvm::LLVMContext Context;
    llvm::SMDiagnostic Problem;
    if (!llvm::parseIRFile(Paths[Index], Problem, Context))
      return 1;
  }
}
