// A clang plugin that moves a policy's objects into their groups, and opens those where it says.
// It runs before any inlining, so a function's rights cover its own source and no callee's.
// plan.py writes what it reads. With no plan, it keeps the IR in the file for `analyze`.

#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Transforms/Utils/EscapeEnumerator.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

namespace {

cl::opt<std::string> PlanPath("bulkhead-plan", cl::desc("a policy, as plan.py lowers it"));

constexpr uint64_t Page = 4096;
constexpr const char *Globals = "bulkhead_globals";

StringRef libraryName(const Value &F) {
  StringRef Name = F.getName();
  Name.consume_front("\01");
  Name.consume_back(".inline");
  return Name;
}

/// Adds to a section that is linked, but not loaded.
void embed(Module &M, StringRef Section, StringRef Content) {
  std::string Text;
  raw_string_ostream Out(Text);
  Out << ".pushsection " << Section << ",\"\",@progbits\n.ascii \"";
  Out.write_escaped(Content) << "\"\n.popsection";
  M.appendModuleInlineAsm(Text);
}

class Protector {
public:
  Protector(Module &M, const json::Object &Plan)
      : M(M), Plan(Plan), Build(M.getContext()), Int(Build.getInt32Ty()) {}

  void run() {
    note(("policy " + *Plan.getString("digest")).str());
    for (GlobalVariable *G : to_vector(make_pointer_range(M.globals())))
      if (const json::Object *Row = G->isDeclarationForLinker() ? nullptr : find("globals", *G))
        move(*G, *Row);
    for (Function *F : to_vector(make_pointer_range(M)))
      if (!F->isDeclaration() && !F->hasFnAttribute(Attribute::Naked)) {
        if (const json::Object *Row = find("functions", *F))
          bracket(*F, *Row);
        if (const json::Object *Row = find("sites", *F))
          redirect(*F, *Row);
      }
    addStart();
  }

private:
  /// Builds name one file by different paths, so only a static's own file name has to agree.
  const json::Object *find(StringRef Table, const GlobalObject &G) {
    const json::Array *Rows = Plan.getObject(Table)->getArray(G.getName());
    auto *F = dyn_cast<Function>(&G);
    for (const json::Value &Row : Rows ? *Rows : None) {
      std::optional<StringRef> File = Row.getAsObject()->getString("file");
      DISubprogram *In = F ? F->getSubprogram() : nullptr;
      bool IsHere = File == sys::path::filename(M.getSourceFileName()) ||
                    (In && File == sys::path::filename(In->getFilename()));
      if (G.hasLocalLinkage() ? IsHere : !File)
        return Row.getAsObject();
    }
    return nullptr;
  }

  /// `bulkhead run` reads these lines, to see that the program has all that the policy names.
  void note(StringRef Line) { embed(M, ".bulkhead", (Line + "\n").str()); }

  /// The global gets whole pages, after one of padding. Its name becomes an alias into them.
  void move(GlobalVariable &G, const json::Object &Row) {
    uint64_t Size = M.getDataLayout().getTypeAllocSize(G.getValueType());
    uint64_t Before = std::max(Page, G.getAlign().valueOrOne().value());
    auto Zeros = [&](uint64_t Count) {
      return Constant::getNullValue(ArrayType::get(Build.getInt8Ty(), Count));
    };
    Constant *Content = ConstantStruct::getAnon(
        {Zeros(Before), G.getInitializer(), Zeros(alignTo(Size, Page) - Size)}, true);
    // Were it constant, the optimiser would copy it into the code.
    auto *Pages = new GlobalVariable(M, Content->getType(), false, GlobalValue::InternalLinkage,
                                     Content, G.getName() + ".pages");
    Pages->setAlignment(Align(Before));
    Pages->setExternallyInitialized(true);
    Pages->copyMetadata(&G, Before);
    auto Linkage = G.hasCommonLinkage() ? GlobalValue::WeakAnyLinkage : G.getLinkage();
    auto *Alias = GlobalAlias::create(
        G.getValueType(), 0, Linkage, "",
        ConstantExpr::getInBoundsGetElementPtr(Build.getInt8Ty(), Pages, Build.getInt64(Before)),
        &M);
    Alias->setVisibility(G.getVisibility());
    Alias->setDSOLocal(G.isDSOLocal());
    Alias->takeName(&G);
    G.replaceAllUsesWith(Alias);
    G.eraseFromParent();
    Moved.insert(Pages);

    Constant *Entry = ConstantStruct::getAnon({Pages, Build.getInt64(Before + alignTo(Size, Page)),
                                               Build.getInt64(*Row.getInteger("group"))});
    auto *Listed =
        new GlobalVariable(M, Entry->getType(), false, GlobalValue::PrivateLinkage, Entry);
    Listed->setSection(Globals);
    Listed->setAlignment(Align(8));
    appendToUsed(M, {Listed});
    note(*Row.getString("note"));
  }

  void redirect(Function &F, const json::Object &Row) {
    for (Instruction &I : make_early_inc_range(instructions(F))) {
      auto *Call = dyn_cast<CallBase>(&I);
      Function *Callee = Call ? Call->getCalledFunction() : nullptr;
      auto Name =
          Callee ? Plan.getObject("allocators")->getString(libraryName(*Callee)) : std::nullopt;
      if (!Name)
        continue;
      SmallVector<Value *> Arguments{Build.getInt32(*Row.getInteger("group"))};
      append_range(Arguments, Call->args());
      auto Types = map_to_vector(Arguments, [](Value *V) { return V->getType(); });
      FunctionCallee Ours =
          M.getOrInsertFunction(*Name, FunctionType::get(Call->getType(), Types, false));
      Build.SetInsertPoint(Call);
      Call->replaceAllUsesWith(Build.CreateCall(Ours, Arguments));
      if (auto *Invoke = dyn_cast<InvokeInst>(Call)) {
        Build.CreateBr(Invoke->getNormalDest());
        Invoke->getUnwindDest()->removePredecessor(Invoke->getParent());
      }
      Call->eraseFromParent();
      note(*Row.getString("note"));
    }
  }

  bool mayBeGrouped(const Value *Pointer) {
    if (!Pointer->getType()->isPointerTy())
      return false;
    const Value *Base = getUnderlyingObject(Pointer);
    auto *G = dyn_cast<GlobalVariable>(Base);
    if (G && !Moved.contains(G))
      return G->isDeclarationForLinker() && Plan.getObject("globals")->get(G->getName());
    return !isa<AllocaInst, ConstantPointerNull, Function>(Base);
  }

  /// Returns the rights that an instruction has to run with, unless any will do.
  std::optional<int64_t> needs(Instruction &I, const json::Object &Row) {
    auto *Call = dyn_cast<CallBase>(&I);
    auto Grouped = [&](const Use &Operand) { return mayBeGrouped(Operand); };
    if (!Call || isa<IntrinsicInst>(I) || Call->isInlineAsm()) {
      const Value *Pointer = getLoadStorePointerOperand(&I);
      bool Touches = Pointer ? mayBeGrouped(Pointer) : any_of(I.operands(), Grouped);
      return (I.mayReadOrWriteMemory() || (Call && Call->isInlineAsm())) && Touches
                 ? Row.getInteger("own")
                 : std::nullopt;
    }
    StringRef Callee = Call->isIndirectCall()
                           ? "(pointer)"
                           : libraryName(*Call->getCalledOperand()->stripPointerCasts());
    int64_t Rights = Row.getObject("calls")->getInteger(Callee).value_or(0);
    for (const Use &Given : Call->args())
      if (Call->isByValArgument(Given.getOperandNo()) && Grouped(Given))
        Rights |= *Row.getInteger("own");
    return Rights;
  }

  /// Says whether the callee sets its own rights before it needs any, and gives the caller's back.
  bool setsItsOwn(Instruction &I) {
    auto *Call = dyn_cast<CallBase>(&I);
    Function *Callee = Call ? Call->getCalledFunction() : nullptr;
    return Callee && !Callee->isInterposable() && !Call->hasByValArgument() &&
           find("functions", *Callee);
  }

  /// Returns a function that calls bh_open only for a change. No access moves across it.
  Function *opener() {
    if (Function *Made = M.getFunction("bulkhead.open"))
      return Made;
    FunctionCallee Slow = M.getOrInsertFunction("bh_open", Int, Int);
    Function *Made =
        Function::Create(Slow.getFunctionType(), GlobalValue::InternalLinkage, "bulkhead.open", M);
    Made->addFnAttr(Attribute::AlwaysInline);
    Made->setDoesNotThrow();
    auto Block = [&] { return BasicBlock::Create(M.getContext(), "", Made); };
    BasicBlock *Start = Block(), *Change = Block(), *End = Block();
    IRBuilder<> In(Start);
    auto *Thread = cast<GlobalVariable>(M.getOrInsertGlobal("bh_thread", Int));
    Thread->setThreadLocalMode(GlobalValue::InitialExecTLSModel);
    Value *Earlier = In.CreateLoad(Int, In.CreateThreadLocalAddress(Thread), true);
    In.CreateCondBr(In.CreateICmpEQ(Earlier, Made->getArg(0)), End, Change);
    In.SetInsertPoint(Change);
    In.CreateCall(Slow, Made->getArg(0));
    In.CreateBr(End);
    In.SetInsertPoint(End);
    In.CreateCall(InlineAsm::get(FunctionType::get(In.getVoidTy(), false), "", "~{memory}", true));
    In.CreateRet(Earlier);
    return Made;
  }

  Value *open(Instruction *Before, Value *Rights) {
    Build.SetInsertPoint(Before);
    if (DISubprogram *In = Before->getFunction()->getSubprogram(); In && !Before->getDebugLoc())
      Build.SetCurrentDebugLocation(DILocation::get(M.getContext(), 0, 0, In));
    CallInst *Call = Build.CreateCall(opener(), Rights);
    Call->setDoesNotThrow();
    return Call;
  }

  static void pin(CallBase &Call) {
    auto *Code = cast<InlineAsm>(Call.getCalledOperand());
    Call.setMemoryEffects(MemoryEffects::unknown());
    Call.setCalledOperand(InlineAsm::get(Code->getFunctionType(), Code->getAsmString(),
                                         Code->getConstraintString(), true, Code->isAlignStack(),
                                         Code->getDialect(), Code->canThrow()));
  }

  /// Rights change only before an instruction that needs others than every way there has left.
  void bracket(Function &F, const json::Object &Row) {
    // These would let the optimiser move an access past the call that opens its group.
    for (Argument &Parameter : F.args())
      Parameter.removeAttr(Attribute::NoAlias), Parameter.removeAttr(Attribute::Dereferenceable);
    F.setMemoryEffects(MemoryEffects::unknown());
    for (Instruction &I : instructions(F))
      if (auto *Call = dyn_cast<CallBase>(&I); Call && Call->isInlineAsm() && needs(I, Row))
        pin(*Call);
    constexpr int64_t Mixed = -1;
    int64_t First = *Row.getInteger("own");
    DenseMap<BasicBlock *, int64_t> AtStart{{&F.getEntryBlock(), First}};
    MapVector<Instruction *, int64_t> Changes;
    for (bool HasChanged = true; std::exchange(HasChanged, false);) {
      Changes.clear();
      for (BasicBlock *Block : ReversePostOrderTraversal<Function *>(&F)) {
        int64_t Has = Block->isEHPad() ? Mixed : AtStart[Block];
        for (Instruction &I : *Block) {
          std::optional<int64_t> Rights = setsItsOwn(I) ? std::nullopt : needs(I, Row);
          if (Rights && *Rights != Has)
            Changes[&I] = Has = *Rights;
          if (auto *Call = dyn_cast<CallInst>(&I); Call && Call->canReturnTwice())
            Has = Mixed;
        }
        for (BasicBlock *Next : successors(Block))
          if (auto [It, IsNew] = AtStart.try_emplace(Next, Has); !IsNew && It->second != Has)
            HasChanged |= std::exchange(It->second, Mixed) != Mixed;
      }
    }
    Value *Earlier = open(&*F.getEntryBlock().getFirstNonPHIOrDbgOrAlloca(), Build.getInt32(First));
    for (auto [Before, Rights] : Changes)
      open(Before, Build.getInt32(Rights));
    bool HasPads = F.hasPersonalityFn();
    EscapeEnumerator Exits(F, "bulkhead", HasPads || !F.doesNotThrow());
    while (IRBuilder<> *Exit = Exits.Next())
      open(&*Exit->GetInsertPoint(), Earlier);
  }

  /// Each linked file has one such constructor, which comes before all of its others.
  void addStart() {
    Type *Pointer = Build.getPtrTy();
    // The C library gives it `argc` and `argv`.
    Function *Start = Function::Create(FunctionType::get(Build.getVoidTy(), {Int, Pointer}, false),
                                       GlobalValue::LinkOnceODRLinkage, "bulkhead.start", M);
    Start->setVisibility(GlobalValue::HiddenVisibility);
    Start->setComdat(M.getOrInsertComdat(Start->getName()));
    Start->setDoesNotThrow();
    // It starts with no shadow stack and ends with one, so its return must not be guarded.
    Start->setCallingConv(CallingConv::PreserveMost);
    Build.SetInsertPoint(BasicBlock::Create(M.getContext(), "", Start));
    Build.SetCurrentDebugLocation({});
    auto Bound = [&](const Twine &Name) {
      auto *G = new GlobalVariable(M, Int, false, GlobalValue::ExternalWeakLinkage, nullptr, Name);
      G->setVisibility(GlobalValue::HiddenVisibility);
      return G;
    };
    Build.CreateCall(M.getOrInsertFunction("bh_start", Build.getVoidTy(), Pointer, Pointer, Int,
                                           Pointer, Pointer),
                     {Start->getArg(1), Build.CreateGlobalString(*Plan.getString("text")),
                      Build.getInt32(*Plan.getBoolean("has_shadow")),
                      Bound(Twine("__start_") + Globals), Bound(Twine("__stop_") + Globals)});
    Build.CreateRetVoid();
    appendToGlobalCtors(M, Start, 1, Start);
  }

  Module &M;
  const json::Object &Plan;
  const json::Array None;
  IRBuilder<> Build;
  Type *Int;
  SmallPtrSet<const Value *, 8> Moved;
};

struct Protect : PassInfoMixin<Protect> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    // Under -fembed-bitcode's name for the section, `nm` and `ar` would take the file for LTO's.
    if (PlanPath.empty()) {
      std::string Bitcode;
      raw_string_ostream Out(Bitcode);
      WriteBitcodeToFile(M, Out);
      embed(M, ".bulkhead.ir", Bitcode);
      return PreservedAnalyses::all();
    }
    ExitOnError Must("bulkhead: ");
    auto File = Must(errorOrToExpected(MemoryBuffer::getFile(PlanPath)));
    json::Value Plan = Must(json::parse(File->getBuffer()));
    if (!M.getFunction("bulkhead.start"))
      Protector(M, *Plan.getAsObject()).run();
    return PreservedAnalyses::none();
  }

  static bool isRequired() { return true; }
};

void add(PassBuilder &Builder) {
  Builder.registerPipelineStartEPCallback(
      [](ModulePassManager &Passes, auto...) { Passes.addPass(Protect()); });
}

} // namespace

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "bulkhead-groups", "1", add};
}
