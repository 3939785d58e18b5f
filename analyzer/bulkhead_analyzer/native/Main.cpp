// The fact extractor. It stays running, because loading LLVM costs as much as a small file.
//
// Each line of input is JSON: first the kernel knowledge, then one job to a line. A job writes
// three lines to its output file (value checks, facts, pointer slice), so that a reader can
// stop early. Each job is answered with `null`, or with the reason for refusing it.

#include "Effects.h"
#include "Flows.h"
#include "Prepare.h"
#include "Problems.h"
#include "Slice.h"
#include "Unsettled.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/TargetParser/Triple.h"

#include <csignal>
#include <iostream>

using namespace bulkhead;

namespace {

struct Job {
  std::string Input, Output;
  std::vector<std::string> Roots;
  bool Detailed, Verify;
};

bool fromJSON(const json::Value &Value, Job &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  // A path is any bytes, and JSON holds only UTF-8, so paths come in hex.
  if (!O || !O.map("input", Out.Input) || !O.map("output", Out.Output) ||
      !O.map("roots", Out.Roots))
    return false;
  for (std::string *Hex : {&Out.Input, &Out.Output})
    *Hex = fromHex(*Hex);
  for (std::string &Hex : Out.Roots)
    Hex = fromHex(Hex);
  return O.map("detailed", Out.Detailed) && O.map("verify", Out.Verify);
}

json::Value refuse(StringRef Reason, const Twine &Detail = "") {
  return json::Object{{"reason", Reason.str()}, {"detail", text(Detail.str())}};
}

json::Value write(const Job &J, ArrayRef<json::Value> Lines) {
  std::error_code Failure;
  raw_fd_ostream Out(J.Output, Failure);
  if (Failure)
    return refuse("output", Twine(Failure.value()));
  for (const json::Value &Line : Lines)
    Out << Line << "\n";
  Out.close();
  Failure = Out.error();
  Out.clear_error();
  return Failure ? refuse("output", Twine(Failure.value())) : nullptr;
}

/// The major version of the LLVM that wrote the file, or 0.
unsigned producer(MemoryBufferRef Buffer) {
  std::string Bitcode = expectedToOptional(getBitcodeProducerString(Buffer)).value_or("");
  StringRef Version = Bitcode.empty() ? Buffer.getBuffer().split("clang version ").second
                                      : StringRef(Bitcode).split("LLVM").second;
  unsigned Major = 0;
  return Version.consumeInteger(10, Major) ? 0 : Major;
}

json::Value extract(Module &M, const Job &J, const Knowledge &Kernel) {
  DebugInfoFinder Debug;
  Debug.processModule(M);
  bool Defines =
      any_of(M.global_objects(), [](const GlobalObject &G) { return !G.isDeclaration(); });
  auto HasTypes = [](const DICompileUnit *CU) {
    return CU->getEmissionKind() == DICompileUnit::FullDebug;
  };
  if (!Debug.compile_unit_count() || !all_of(Debug.compile_units(), HasTypes))
    return refuse(Defines || !M.getTargetTriple().empty() ? "no-debug-info" : "not-ir");
  if (Triple(M.getTargetTriple()).getArch() != Triple::x86_64)
    return refuse("architecture", Triple(M.getTargetTriple()).str());
  StringSet<> Unsettled = J.Detailed ? calledAtCompilersChoice(M) : StringSet<>();
  std::string Digest = layoutDigest(Debug);
  prepare(M, Kernel);

  Unit U(M, Debug, Kernel, J.Roots, J.Detailed);
  Flows Pointers(U);
  Effects Accesses(U);
  Problems Questions(U, std::move(Unsettled));
  Slice PointsTo(U);
  for (GlobalVariable &Global : M.globals()) {
    if (Global.isDeclaration() || U.Names.isBookkeeping(Global))
      continue;
    Pointers.addGlobal(Global);
    Accesses.addGlobal(Global);
    if (J.Detailed)
      PointsTo.addGlobal(Global);
  }
  for (Function &F : M) {
    if (F.isDeclaration())
      continue;
    Body B(U, F);
    Pointers.addFunction(B);
    Accesses.addFunction(B);
    Questions.addFunction(B);
    if (J.Detailed)
      PointsTo.addFunction(B);
  }
  json::Value Lines[] = {Questions.take(), json::Object{{"source", U.Lines.mainPath()}},
                         PointsTo.take()};
  json::Object &Facts = *Lines[1].getAsObject();
  Pointers.finish(Facts);
  Accesses.finish(Facts);
  Facts["layout_digest"] = Digest;
  Facts["symbols"] = U.Names.take();
  Facts["layouts"] = U.CTypes.take();
  Facts["lines"] = U.Lines.take();
  return write(J, Lines);
}

json::Value run(const Job &J, const Knowledge &Kernel) {
  auto Buffer = MemoryBuffer::getFile(J.Input);
  if (!Buffer)
    return refuse("unreadable", Buffer.getError().message());
  // A newer LLVM's IR may parse and yet mean something else.
  if (unsigned Major = producer(**Buffer); Major > LLVM_VERSION_MAJOR)
    return refuse("newer", Twine(Major));
  // Reading IR runs the verifier as part of this upgrade, which is a quarter of the time.
  if (cl::Option *Skip = cl::getRegisteredOptions().lookup("disable-auto-upgrade-debug-info"))
    static_cast<cl::opt<bool> *>(Skip)->setValue(!J.Verify);
  // Taking a module apart costs more than a fresh process now and then, so it is never freed.
  LLVMContext &Context = *new LLVMContext;
  SMDiagnostic Problem;
  // An editor may have put a byte order mark before IR text.
  StringRef Content = (*Buffer)->getBuffer();
  Content.consume_front("\xEF\xBB\xBF");
  Module *M = parseIR({Content, J.Input}, Problem, Context).release();
  if (!M)
    return refuse("not-ir", Problem.getMessage());
  M->setIsNewDbgInfoFormat(true);
  return extract(*M, J, Kernel);
}

} // namespace

int main() {
  // A write past the file size limit must fail like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  std::string Line;
  std::getline(std::cin, Line);
  ExitOnError OrExit("bad request: ");
  Knowledge Kernel = OrExit(json::parse<Knowledge>(Line));
  while (std::getline(std::cin, Line)) {
    outs() << run(OrExit(json::parse<Job>(Line)), Kernel) << "\n";
    outs().flush();
  }
}
