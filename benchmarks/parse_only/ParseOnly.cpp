// The baseline: reads each file named on the command line, in one process, and does nothing else.

#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/SourceMgr.h"

int main(int Count, char **Paths) {
  for (int Index = 1; Index < Count; ++Index) {
    llvm::LLVMContext Context;
    llvm::SMDiagnostic Problem;
    if (!llvm::parseIRFile(Paths[Index], Problem, Context))
      return 1;
  }
}
