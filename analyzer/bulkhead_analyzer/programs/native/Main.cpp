// `bulkhead-reach JOB`: finds the code of a program that reaches each of some objects. The job and
// the answer are JSON, with the types of reach.py.

#include "Pointers.h"

#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Verifier.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/Transforms/Utils/BuildLibCalls.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"

#include <set>

using namespace bulkhead;

namespace {

[[noreturn]] void refuse(const json::Object &Input, const Twine &Cause) {
  errs() << *Input.getString("shown") << ": its IR cannot be read: " << Cause << "\n";
  std::exit(1);
}

void prepare(Module &M) {
  TargetLibraryInfoImpl Known{Triple(M.getTargetTriple())};
  for (Function &F : M) {
    if (F.isDeclarationForLinker())
      inferNonMandatoryLibFuncAttrs(F, TargetLibraryInfo(Known));
    if (F.isDeclaration())
      continue;
    SmallVector<AllocaInst *> Locals;
    for (Instruction &I : F.getEntryBlock())
      if (auto *Local = dyn_cast<AllocaInst>(&I); Local && isAllocaPromotable(Local))
        Locals.push_back(Local);
    DominatorTree Tree(F);
    PromoteMemToReg(Locals, Tree);
  }
}

/// A linker joins the files' bitcode end to end.
void read(const json::Object &Input, LLVMContext &Context,
          std::vector<std::unique_ptr<Module>> &Modules) {
  auto File = MemoryBuffer::getFile(*Input.getString("path"));
  if (!File)
    refuse(Input, File.getError().message());
  size_t First = Modules.size();
  for (StringRef Rest = (*File)->getBuffer(); !Rest.empty();) {
    if (!Rest.starts_with("BC\xc0\xde")) {
      SMDiagnostic Problem;
      if (!Modules.emplace_back(parseIR(MemoryBufferRef(Rest, ""), Problem, Context)))
        refuse(Input, Problem.getMessage());
      break;
    }
    // Each block at the top has a word that opens it, and one with its length in words.
    size_t End = 4;
    while (End + 8 <= Rest.size() && (uint8_t(Rest[End]) & 3) == 1)
      End += 8 + 4 * size_t(support::endian::read32le(Rest.data() + End + 4));
    auto Parsed = parseBitcodeFile(MemoryBufferRef(Rest.take_front(End), ""), Context);
    if (!Parsed)
      refuse(Input, toString(Parsed.takeError()));
    Modules.push_back(std::move(*Parsed));
    Rest = Rest.substr(End).ltrim('\0');
  }
  for (auto &M : drop_begin(Modules, First)) {
    if (verifyModule(*M))
      refuse(Input, "it is not valid");
    prepare(*M);
  }
}

std::string text(StringRef Raw) { return json::fixUTF8(Raw); }

/// A place is in the function that the source has it in, even if the IR has been inlined.
json::Object place(const Instruction &I) {
  const DILocation *At = I.getDebugLoc();
  const DISubprogram *In = At ? At->getScope()->getSubprogram() : I.getFunction()->getSubprogram();
  StringRef Name = I.getFunction()->getName();
  bool IsStatic = I.getFunction()->hasLocalLinkage();
  if (At && At->getInlinedAt()) {
    Name = In->getLinkageName().empty() ? In->getName() : In->getLinkageName();
    IsStatic = In->isLocalToUnit();
  }
  return json::Object{{"name", text(Name)},
                      {"is_static", IsStatic},
                      {"file", text(In ? In->getFilename() : I.getModule()->getSourceFileName())},
                      {"line", At ? At->getLine() : 0}};
}

/// `f.key` is a static in `f`, and C++ has `space::key` and `f(int)`.
bool isCalled(StringRef Symbol, StringRef Wanted) {
  std::string Plain = demangle(Symbol);
  StringRef Name = Plain;
  return Symbol == Wanted || Name == Wanted || Name.split('(').first == Wanted ||
         Name.ends_with(("." + Wanted).str()) || Name.ends_with(("::" + Wanted).str());
}

/// How far a library follows pointers in what it is handed. POSIX has these take buffers in
/// structs.
unsigned depthFor(StringRef Callee, const Value *Argument) {
  if (Callee.ends_with("msg") || (Callee.contains("v") && Callee.contains("printf")))
    return 2;
  bool TakesArray = Callee.contains("readv") || Callee.contains("writev") ||
                    Callee.starts_with("execv") || Callee == "vmsplice";
  return TakesArray || isa<AllocaInst>(Argument->stripInBoundsOffsets());
}

class Answer {
public:
  Answer(const json::Object &Job, ArrayRef<std::unique_ptr<Module>> Modules) : Graph(Modules) {
    for (const json::Value &Name : *Job.getArray("allocators"))
      Allocators.insert(*Name.getAsString());
    for (auto &M : Modules)
      for (GlobalObject &G : M->global_objects())
        if (Graph.resolve(&G) == &G && !G.isDeclarationForLinker())
          choose(G, *Job.getArray("wanted"));
    for (auto &M : Modules)
      for (Function &F : *M)
        if (Graph.resolve(&F) == &F && !Graph.isLibrary(&F))
          describe(F);
  }

  json::Object json() {
    return json::Object{{"objects", std::move(Objects)},
                        {"accesses", std::move(Accesses)},
                        {"functions", std::move(Functions)},
                        {"globals", std::move(Globals)}};
  }

private:
  void found(const Value *Origin, unsigned Index, json::Object At, bool IsPerThread = false) {
    Wanted[Origin].push_back(Index);
    Objects.push_back(
        json::Object{{"wanted", Index}, {"at", std::move(At)}, {"is_per_thread", IsPerThread}});
  }

  void choose(GlobalObject &G, const json::Array &Rows) {
    auto *Variable = dyn_cast<GlobalVariable>(&G);
    if (Variable && !G.hasPrivateLinkage())
      Globals.push_back(text(G.getName()));
    for (auto [Index, Row] : enumerate(Rows)) {
      StringRef Name = *Row.getAsObject()->getString("name");
      bool IsGlobal = *Row.getAsObject()->getString("kind") == "global";
      if (IsGlobal && Variable && !G.hasPrivateLinkage() && isCalled(G.getName(), Name)) {
        SmallVector<DIGlobalVariableExpression *> Lines;
        Variable->getDebugInfo(Lines);
        found(&G, Index,
              json::Object{{"name", text(G.getName())},
                           {"file", text(G.getParent()->getSourceFileName())},
                           {"line", Lines.empty() ? 0 : Lines[0]->getVariable()->getLine()},
                           {"is_static", G.hasLocalLinkage()}},
              G.isThreadLocal());
      } else if (auto *F = dyn_cast<Function>(&G); F && !IsGlobal) {
        for (Instruction &I : instructions(F))
          if (auto *Call = dyn_cast<CallBase>(&I); Call && isAllocation(*Call))
            if (json::Object At = place(I); isCalled(*At.getString("name"), Name))
              found(&I, Index, std::move(At));
      }
    }
  }

  bool isAllocation(const CallBase &Call) {
    const Function *Callee = Call.getCalledFunction();
    return Callee && Allocators.count(libraryName(*Callee)) &&
           Graph.resolve(Callee)->isDeclarationForLinker();
  }

  void access(const Instruction &I, const Value *Pointer, bool IsWrite, StringRef Via = "",
              unsigned Depth = 0, bool IsKept = false) {
    Pointers::Objects Reached;
    Graph.reach(Pointer, Depth, Reached);
    for (const Value *Origin : Reached)
      for (unsigned Index : Wanted.lookup(Origin))
        if (Said.insert({Index, IsWrite, Via, IsKept,
                         I.getDebugLoc() ? I.getDebugLoc()->getScope()->getSubprogram() : nullptr})
                .second)
          Accesses.push_back(json::Object{{"wanted", Index},
                                          {"writes", IsWrite},
                                          {"via", text(Via)},
                                          {"is_kept", IsKept},
                                          {"at", place(I)}});
  }

  void describeCall(const CallBase &Call, const Function *Callee) {
    StringRef Name = !Callee || Callee->isIntrinsic() ? "" : libraryName(*Callee);
    // The runtime opens a group to free its memory.
    if (Name == "free" || Name.starts_with("realloc") || Name.starts_with("_Zd"))
      return;
    for (const Use &Given : Call.args()) {
      unsigned Index = Given.getOperandNo();
      // Assembly often reads through a register without saying so.
      if (!Given->getType()->isPointerTy() || (Callee && Call.doesNotAccessMemory()))
        continue;
      bool IsExtra = Callee && Index >= Callee->arg_size();
      bool Prints = Name.contains("printf") && (IsExtra || Index);
      bool Reads = Prints || Call.onlyReadsMemory() || Call.onlyReadsMemory(Index);
      bool IsKept = !Name.empty() && !IsExtra && !Call.doesNotCapture(Index) &&
                    !Call.onlyAccessesArgMemory() && !Call.onlyReadsMemory();
      StringRef Via = Call.isIndirectCall() ? "(pointer)" : Name;
      access(Call, Given, !Reads, Via, 0, IsKept);
      if (unsigned Depth = Name.empty() || Call.onlyAccessesArgMemory() ? 0 : depthFor(Name, Given))
        access(Call, Given, !Prints, Via, Depth);
    }
  }

  void describe(Function &F) {
    std::set<std::string> Libraries;
    Said.clear();
    for (Instruction &I : instructions(F)) {
      auto *Call = dyn_cast<CallBase>(&I);
      if (isa<LoadInst>(I))
        access(I, I.getOperand(0), false);
      else if (isa<StoreInst, AtomicRMWInst, AtomicCmpXchgInst>(I))
        access(I, I.getOperand(isa<StoreInst>(I)), true);
      if (!Call || isa<AssumeInst>(I) || I.isLifetimeStartOrEnd())
        continue;
      for (const Use &Given : Call->args())
        if (Call->isByValArgument(Given.getOperandNo()))
          access(I, Given, false);
      if (Call->isInlineAsm())
        describeCall(*Call, nullptr);
      for (const Function *Callee : Graph.callees(*Call))
        if (Graph.isLibrary(Callee)) {
          describeCall(*Call, Callee);
          if (!Callee->isIntrinsic())
            Libraries.insert(Call->isIndirectCall() ? "(pointer)" : text(libraryName(*Callee)));
        }
    }
    json::Object Start = place(F.getEntryBlock().front());
    Start["name"] = text(F.getName());
    Start["is_static"] = F.hasLocalLinkage();
    Start["line"] = F.getSubprogram() ? F.getSubprogram()->getLine() : 0;
    Functions.push_back(json::Object{{"at", std::move(Start)},
                                     {"libraries", json::Array(Libraries)},
                                     {"is_callback", Graph.Callbacks.contains(&F)}});
  }

  Pointers Graph;
  std::set<StringRef> Allocators;
  DenseMap<const Value *, SmallVector<unsigned, 1>> Wanted;
  std::set<std::tuple<unsigned, bool, StringRef, bool, const void *>> Said;
  json::Array Objects, Accesses, Functions, Globals;
};

} // namespace

int main(int Count, char **Arguments) {
  ExitOnError Must;
  auto File = Must(errorOrToExpected(MemoryBuffer::getFile(Count == 2 ? Arguments[1] : "")));
  json::Value Job = Must(json::parse(File->getBuffer()));
  LLVMContext Context;
  std::vector<std::unique_ptr<Module>> Modules;
  for (const json::Value &Input : *Job.getAsObject()->getArray("inputs"))
    read(*Input.getAsObject(), Context, Modules);
  outs() << Answer(*Job.getAsObject(), Modules).json();
  outs().flush();
  std::_Exit(0);
}
