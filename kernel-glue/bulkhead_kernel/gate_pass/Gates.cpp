// A clang plugin that confines a module, with no change to its source. It runs after the label
// pass, on optimised code, so it sees only the calls that are really made.
//
// - A call that may leave the module goes through `bulkhead_gate`, with its target in %r10.
// - A function that others can name or point to becomes a stub that does the same. The stub has
//   the function's name, so that the kernel can still compare addresses.
// - Allocators are called through `bulkhead_alloc`, and writable variables move to pages of their
//   own, which the monitor gives the module's key.
//
// The file that BULKHEAD_PLAN names says what the policy needs.

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

namespace {

// These are as in the monitor's headers.
constexpr uint64_t ArgumentBytes = 256, PageSize = 4096;
constexpr StringLiteral BodySuffix = ".gated";
enum SiteField { Allocator, Holder, Line, Memory, Size, Flags, Keyed };

struct Plan {
  /// The core's functions that a module must call through a gate.
  StringSet<> Gated;
  /// The allocation sites, as `function:line`, whose memory stays in the core's heap.
  StringSet<> Unkeyed;
};

bool fromJSON(const json::Value &Value, Plan &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  std::vector<std::string> Gated, Unkeyed;
  if (!O || !O.map("gated", Gated) || !O.map("unkeyed", Unkeyed))
    return false;
  Out.Gated.insert(Gated.begin(), Gated.end());
  Out.Unkeyed.insert(Unkeyed.begin(), Unkeyed.end());
  return true;
}

Expected<Plan> readPlan() {
  const char *Path = getenv("BULKHEAD_PLAN");
  auto Buffer = MemoryBuffer::getFile(Path ? Path : "");
  if (!Buffer)
    return createStringError(Buffer.getError(), "cannot read the file that BULKHEAD_PLAN names");
  return json::parse<Plan>((*Buffer)->getBuffer());
}

/// At least as many bytes as a call passes on the stack.
uint64_t stackBytes(const CallBase &Call, const DataLayout &Layout) {
  uint64_t InRegisters = 0, ByValue = 0;
  for (const Use &Argument : Call.args())
    if (Type *Copied = Call.getParamByValType(Argument.getOperandNo()))
      ByValue += alignTo(Layout.getTypeAllocSize(Copied), 8);
    else
      InRegisters += alignTo(Layout.getTypeAllocSize(Argument->getType()), 8);
  return ByValue + std::max<uint64_t>(InRegisters, 6 * 8) - 6 * 8;
}

class Confiner {
public:
  Confiner(Module &M, const Plan &Wanted) : M(M), Wanted(Wanted), Build(M.getContext()) {}

  void run() {
    SmallVector<CallInst *> Calls;
    SmallVector<Function *> Entries;
    for (Function &F : M)
      for (Instruction &I : instructions(F))
        if (auto *Call = dyn_cast<CallInst>(&I); Call && !Call->isInlineAsm())
          Calls.push_back(Call);
    for (CallInst *Call : Calls)
      if (isReport(Call))
        routeAllocation(*Call);
      else if (!isReport(Call->getNextNode()))
        gateCall(*Call);
    for (Function &F : M)
      if (!F.isDeclarationForLinker() && isEntry(F))
        Entries.push_back(&F);
    for (Function *F : Entries)
      addStub(*F);
    for (Function *Import : Imports)
      record(".bulkhead.imports", {Import});
    moveVariables();
    appendToCompilerUsed(M, Records);
  }

private:
  void record(StringRef Section, ArrayRef<Constant *> Fields) {
    Constant *Content = ConstantStruct::getAnon(Fields);
    auto *Record = new GlobalVariable(M, Content->getType(), /*isConstant=*/true,
                                      GlobalValue::PrivateLinkage, Content, "bulkhead.record");
    Record->setSection(Section);
    Record->setAlignment(Align(8));
    Records.push_back(Record);
  }

  /// Whether it is what the label pass puts right after a call of an allocator.
  static bool isReport(const Instruction *I) {
    auto *Call = dyn_cast<CallInst>(I);
    return Call && Call->getCalledOperand()->getName() == "bulkhead_label_object";
  }

  Constant *gate() {
    return cast<Constant>(M.getOrInsertFunction("bulkhead_gate", Build.getVoidTy()).getCallee());
  }

  void gateCall(CallInst &Call) {
    Value *Target = Call.getCalledOperand();
    auto *Known = dyn_cast<Function>(Target);
    if (isa<GlobalAlias>(Target) ||
        (Known && !(Known->isDeclarationForLinker() && Wanted.Gated.contains(Known->getName())))) {
      // The callee may be a stub, and the gate tells by the return address whose code is calling.
      if (Known && Known->isDeclaration() && !Known->isIntrinsic())
        Call.setTailCall(false);
      return;
    }
    if (stackBytes(Call, M.getDataLayout()) > ArgumentBytes)
      return M.getContext().emitError(&Call, "a gate passes at most 256 bytes on the stack");
    if (Known)
      Imports.insert(Known);

    // A `nest` argument goes into %r10, and leaves the others where they are.
    FunctionType *Old = Call.getFunctionType();
    SmallVector<Type *> Parameters{Target->getType()};
    SmallVector<Value *> Arguments{Target};
    append_range(Parameters, Old->params());
    append_range(Arguments, Call.args());
    LLVMContext &Context = M.getContext();
    SmallVector<AttributeSet> Attributes{AttributeSet().addAttribute(Context, Attribute::Nest)};
    for (unsigned Index = 0; Index < Call.arg_size(); ++Index)
      Attributes.push_back(Call.getAttributes().getParamAttrs(Index));
    Build.SetInsertPoint(&Call);
    CallInst *Gated = Build.CreateCall(
        FunctionType::get(Old->getReturnType(), Parameters, Old->isVarArg()), gate(), Arguments);
    Gated->setAttributes(
        AttributeList::get(Context, {}, Call.getAttributes().getRetAttrs(), Attributes));
    // A gate that refuses a call returns, even from a function that never does.
    if (isa<UnreachableInst>(Call.getNextNode()))
      Build.CreateIntrinsic(Intrinsic::trap, {}, {});
    Call.replaceAllUsesWith(Gated);
    Call.eraseFromParent();
  }

  void routeAllocation(CallInst &Report) {
    auto *Call = cast<CallInst>(Report.getArgOperand(0));
    auto *Site = cast<GlobalVariable>(Report.getArgOperand(1));
    auto *Label = cast<ConstantStruct>(Site->getInitializer());
    Report.eraseFromParent();
    SmallVector<Constant *> Fields;
    for (Value *Field : Label->operands())
      Fields.push_back(cast<Constant>(Field));
    // An inline wrapper that was left as a function is the module's own code. Its call is the site.
    if (!Call->getCalledFunction()->isDeclarationForLinker()) {
      removeFromUsedLists(M, [&](Constant *Used) { return Used == Site; });
      Site->removeDeadConstantUsers();
      return Site->eraseFromParent();
    }
    auto *Name = cast<ConstantDataArray>(cast<GlobalVariable>(Fields[Holder])->getInitializer());
    uint64_t Number = cast<ConstantInt>(Fields[Line])->getZExtValue();
    bool IsShared = Wanted.Unkeyed.contains((Name->getAsCString() + ":" + Twine(Number)).str());
    Fields[Keyed] = Build.getInt8(Fields[Memory]->isNullValue() && !IsShared);
    Site->setInitializer(ConstantStruct::getAnon(Fields));

    Build.SetInsertPoint(Call);
    Type *Word = Build.getInt64Ty();
    SmallVector<Value *> Arguments{Site};
    for (Value *Given : Call->args())
      Arguments.push_back(Given->getType()->isPointerTy() ? Build.CreatePtrToInt(Given, Word)
                                                          : Build.CreateZExt(Given, Word));
    Arguments.resize(5, Build.getInt64(0));
    Call->replaceAllUsesWith(
        Build.CreateCall(M.getOrInsertFunction("bulkhead_alloc", Build.getPtrTy(), Build.getPtrTy(),
                                               Word, Word, Word, Word),
                         Arguments));
    Call->eraseFromParent();
  }

  /// Direct calls and the label pass's table of locals mean the code itself.
  static bool meansBody(const Use &U) {
    auto *Call = dyn_cast<CallBase>(U.getUser());
    auto *Assembly = Call ? dyn_cast<InlineAsm>(Call->getCalledOperand()) : nullptr;
    return isa<BlockAddress>(U.getUser()) || (Call && Call->isCallee(&U)) ||
           (Assembly && StringRef(Assembly->getAsmString()).contains(".bulkhead.locals"));
  }

  static bool isEntry(Function &F) {
    F.removeDeadConstantUsers();
    return !F.hasLocalLinkage() || !all_of(F.uses(), meansBody);
  }

  void addStub(Function &Body) {
    SetVector<StringRef> Names;
    Function *Stub = Function::Create(Body.getFunctionType(), Body.getLinkage(), "", M);
    Stub->takeName(&Body);
    Names.insert(Stub->getName());
    // The optimiser may have given a static function the name of its alias.
    if (const DISubprogram *Info = Body.getSubprogram())
      Names.insert(Info->getName());
    for (const GlobalAlias &Alias : M.aliases())
      if (Alias.getAliaseeObject() == &Body)
        Names.insert(Alias.getName());
    Body.setName(Stub->getName() + BodySuffix);
    Body.replaceUsesWithIf(Stub, [](const Use &U) { return !meansBody(U); });
    Body.setLinkage(GlobalValue::InternalLinkage);

    Stub->setSection(Body.getSection());
    Stub->setDSOLocal(true);
    for (Attribute::AttrKind Kind : {Attribute::Naked, Attribute::NoInline, Attribute::NoUnwind})
      Stub->addFnAttr(Kind);
    Build.SetInsertPoint(BasicBlock::Create(M.getContext(), "", Stub));
    Build.SetCurrentDebugLocation({});
    auto *Shape = FunctionType::get(Build.getVoidTy(), {Build.getPtrTy()}, false);
    Build.CreateCall(InlineAsm::get(Shape, "leaq ${0:c}(%rip), %r10\njmp bulkhead_gate", "i", true),
                     {&Body});
    Build.CreateUnreachable();
    for (StringRef Name : Names)
      record(".bulkhead.entries", {Stub, &Body, Build.CreateGlobalString(Name, "", 0, &M)});
  }

  void moveVariables() {
    StringRef Section = ".bulkhead.data";
    for (GlobalVariable &Variable : M.globals()) {
      // The kernel finds what is in any other section, or makes it read-only, or frees it.
      bool Ordinary = is_contained({"", ".data..read_mostly", ".data..cacheline_aligned"},
                                   Variable.getSection());
      if (Ordinary && !Variable.isDeclarationForLinker() && !Variable.isConstant() &&
          !Variable.hasAppendingLinkage())
        Variable.setSection(Section);
    }
    // Kbuild's own file is linked last, so this rounds the section to whole pages at both ends.
    GlobalVariable *Self = M.getGlobalVariable("__this_module");
    if (Self && !Self->isDeclaration())
      M.appendModuleInlineAsm(
          (".pushsection " + Section + ", \"aw\"\n.balign " + Twine(PageSize) + "\n.popsection")
              .str());
  }

  Module &M;
  const Plan &Wanted;
  IRBuilder<> Build;
  SetVector<Function *> Imports;
  SmallVector<GlobalValue *> Records;
};

struct Gates : PassInfoMixin<Gates> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    Expected<Plan> Wanted = readPlan();
    if (Wanted)
      Confiner(M, *Wanted).run();
    else
      M.getContext().emitError(toString(Wanted.takeError()));
    return PreservedAnalyses::none();
  }

  static bool isRequired() { return true; }
};

} // namespace

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "bulkhead-gates", "1", [](PassBuilder &Builder) {
            Builder.registerOptimizerLastEPCallback(
                [](ModulePassManager &Passes, auto...) { Passes.addPass(Gates()); });
          }};
}
