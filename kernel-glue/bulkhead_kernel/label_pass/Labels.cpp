// A clang plugin that lets the monitor name the object at an address. It lists a file's variables
// and locals in tables, and reports the result of each allocator call. labels.h in the monitor
// has the records.
//
// It knows nothing of a policy, so that a new policy does not need the core to be compiled again.

#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

namespace {

enum Memory { Plain, Other, PerCpu };
constexpr int None = -1;

struct Allocator {
  StringRef Name;
  Memory Kind;
  int Size, Flags;
};

constexpr Allocator Allocators[] = {
#define ALLOCATOR(Name, Kind, Size, Flags) {#Name, Kind, Size, Flags},
#include "Allocators.def"
};

/// The name that a policy has for the struct that a type is, or is an array of.
std::string structName(const DIType *Type) {
  StringRef Typedef;
  while (Type && Type->getTag() != dwarf::DW_TAG_pointer_type) {
    if (auto *Derived = dyn_cast<DIDerivedType>(Type)) {
      Typedef = Type->getTag() == dwarf::DW_TAG_typedef ? Type->getName() : Typedef;
      Type = Derived->getBaseType();
    } else if (Type->getTag() == dwarf::DW_TAG_array_type) {
      Type = cast<DICompositeType>(Type)->getBaseType();
    } else {
      bool IsUnion = Type->getTag() == dwarf::DW_TAG_union_type;
      if (!IsUnion && Type->getTag() != dwarf::DW_TAG_structure_type)
        break;
      return Type->getName().empty() ? Typedef.str()
                                     : (IsUnion ? "union " : "struct ") + Type->getName().str();
    }
  }
  return "";
}

class Labeller {
public:
  explicit Labeller(Module &M) : M(M), Build(M.getContext()) {}

  void run() {
    SmallVector<GlobalVariable *> Variables(make_pointer_range(M.globals()));
    for (GlobalVariable *Variable : Variables)
      listVariable(*Variable);
    for (Function &F : M)
      if (!F.isDeclarationForLinker()) {
        listLocals(F);
        reportAllocations(F);
      }
    appendToCompilerUsed(M, Records);
  }

private:
  Constant *string(StringRef Text) {
    Constant *&Known = Strings[Text];
    return Known ? Known : Known = Build.CreateGlobalString(Text, "", 0, &M);
  }

  GlobalVariable *record(StringRef Section, ArrayRef<Constant *> Fields) {
    Constant *Content = ConstantStruct::getAnon(Fields);
    auto *Record = new GlobalVariable(M, Content->getType(), /*isConstant=*/true,
                                      GlobalValue::PrivateLinkage, Content, "bulkhead.record");
    Record->setSection(Section);
    Record->setAlignment(Align(8));
    Records.push_back(Record);
    return Record;
  }

  void listVariable(GlobalVariable &Variable) {
    StringRef Section = Variable.getSection();
    // Other sections are discarded, or freed after booting.
    bool Lasts = Section.empty() || Section.starts_with(".data") || Section.starts_with(".bss") ||
                 Section == ".ref.data" || Section.ends_with(".this_module");
    if (Variable.isDeclarationForLinker() || Variable.isConstant() || !Lasts ||
        Variable.getAddressSpace() || Variable.hasAppendingLinkage())
      return;
    SmallVector<DIGlobalVariableExpression *, 1> Info;
    Variable.getDebugInfo(Info);
    bool Whole = !Info.empty() && !Info[0]->getExpression()->isFragment();
    record(".bulkhead.variables",
           {&Variable, string(Variable.getName()),
            string(Whole ? structName(Info[0]->getVariable()->getType()) : ""),
            Build.getInt64(M.getDataLayout().getTypeAllocSize(Variable.getValueType()))});
  }

  void listLocals(Function &F) {
    DenseMap<const Value *, const DILocalVariable *> Variables;
    for (Instruction &I : instructions(F))
      for (DbgVariableRecord &Record : filterDbgVars(I.getDbgRecordRange()))
        if (Record.isDbgAssign() || Record.isDbgDeclare())
          Variables.try_emplace(Record.getAddress(), Record.getVariable());
    // Only the back end knows a local's place in the frame. It tells by assembling an `lea`.
    StringRef Text = ".pushsection .bulkhead.locals, \"a\"\n.balign 8\n"
                     ".quad ${0:c}, ${1:c}, ${2:c}, ${3:c}\nleaq $4, %rax\n.balign 8\n.popsection";
    Type *Pointer = Build.getPtrTy();
    auto *Shape = FunctionType::get(
        Build.getVoidTy(), {Pointer, Pointer, Pointer, Build.getInt64Ty(), Pointer}, false);
    for (Instruction &I : F.getEntryBlock()) {
      auto *Local = dyn_cast<AllocaInst>(&I);
      if (!Local || !Local->isStaticAlloca())
        continue;
      const DILocalVariable *Variable = Variables.lookup(Local);
      StringRef Name = Variable ? Variable->getName() : "temporary";
      StringRef Holder = Variable ? Variable->getScope()->getSubprogram()->getName() : F.getName();
      Build.SetInsertPoint(F.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
      if (!Local->comesBefore(&*Build.GetInsertPoint()))
        Build.SetInsertPoint(Local->getNextNode());
      CallInst *Entry =
          Build.CreateCall(InlineAsm::get(Shape, Text, "i,i,i,i,*m", /*hasSideEffects=*/true),
                           {&F, string(("local " + Name + " in " + Holder).str()),
                            string(Variable ? structName(Variable->getType()) : ""),
                            Build.getInt64(*Local->getAllocationSize(M.getDataLayout())), Local});
      Entry->addParamAttr(
          4, Attribute::get(M.getContext(), Attribute::ElementType, Build.getInt8Ty()));
    }
  }

  void reportAllocation(CallInst &Call, const Allocator &Known) {
    // As in a policy, a site is the line that is outside all headers.
    const DILocation *Frame = Call.getDebugLoc();
    while (Frame && Frame->getInlinedAt() && Frame->getFilename().ends_with(".h"))
      Frame = Frame->getInlinedAt();
    const Function &Caller = *Call.getFunction();
    GlobalVariable *Site =
        record(".bulkhead.sites",
               {Call.getCalledFunction(),
                string(Frame ? Frame->getScope()->getSubprogram()->getName() : Caller.getName()),
                Build.getInt32(Frame ? Frame->getLine() : 0), Build.getInt8(Known.Kind),
                Build.getInt8(Known.Size), Build.getInt8(Known.Flags), Build.getInt8(false)});
    Call.setTailCall(false);
    Build.SetInsertPoint(Call.getNextNode());
    Build.SetCurrentDebugLocation(Call.getDebugLoc());
    FunctionCallee Label =
        M.getOrInsertFunction("bulkhead_label_object", Build.getVoidTy(), Build.getPtrTy(),
                              Build.getPtrTy(), Build.getInt64Ty());
    Value *Size = Known.Size == None ? Build.getInt64(0) : Call.getArgOperand(Known.Size);
    Build.CreateCall(Label, {&Call, Site, Size});
  }

  void reportAllocations(Function &F) {
    for (Instruction &I : instructions(F)) {
      auto *Call = dyn_cast<CallInst>(&I);
      Function *Callee = Call ? Call->getCalledFunction() : nullptr;
      if (!Callee || !Call->getType()->isPointerTy())
        continue;
      auto *Known =
          find_if(Allocators, [&](const Allocator &A) { return A.Name == Callee->getName(); });
      if (Known == std::end(Allocators))
        continue;
      // The optimiser may have dropped arguments of a wrapper that it did not inline.
      bool IsWrapper = Callee->hasLocalLinkage();
      reportAllocation(*Call, IsWrapper ? Allocator{Known->Name, Other, None, None} : *Known);
    }
  }

  Module &M;
  IRBuilder<> Build;
  StringMap<Constant *> Strings;
  SmallVector<GlobalValue *> Records;
};

struct Labels : PassInfoMixin<Labels> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    // The vDSO and the boot code are built with the same flags, but are not linked into the kernel.
    bool IsMonitor = StringRef(M.getSourceFileName()).contains("security/bulkhead/");
    if (M.getCodeModel() != CodeModel::Kernel || IsMonitor)
      return PreservedAnalyses::all();
    Labeller(M).run();
    // The types have served, and without them the kernel builds and links much faster.
    stripNonLineTableDebugInfo(M);
    return PreservedAnalyses::none();
  }

  static bool isRequired() { return true; }
};

} // namespace

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "bulkhead-labels", "1", [](PassBuilder &Builder) {
            Builder.registerOptimizerLastEPCallback(
                [](ModulePassManager &Passes, auto...) { Passes.addPass(Labels()); });
          }};
}
