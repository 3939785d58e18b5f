// A module's function that others can name or point to becomes a stub, which calls it through the
// gate. The stub has the function's name, so that the kernel can still compare addresses.

#include "Unit.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/InlineAsm.h"

namespace bulkhead {
namespace {

/// As in the monitor's module.h.
constexpr StringLiteral BodySuffix = ".gated";

/// Direct calls and the table of locals mean the code itself.
bool meansBody(const Unit &In, const Use &U) {
  auto *Call = dyn_cast<CallBase>(U.getUser());
  auto *Assembly = Call ? dyn_cast<InlineAsm>(Call->getCalledOperand()) : nullptr;
  return isa<BlockAddress>(U.getUser()) || (Call && Call->isCallee(&U) && !In.isChecked(*U)) ||
         (Assembly && StringRef(Assembly->getAsmString()).contains(".bulkhead.locals"));
}

bool isEntry(const Unit &In, Function &F) {
  F.removeDeadConstantUsers();
  return !F.hasLocalLinkage() || !all_of(F.uses(), [&](const Use &U) { return meansBody(In, U); });
}

void addStub(Unit &In, Function &Body) {
  Module &M = In.M;
  IRBuilder<> &Build = In.Build;
  SetVector<StringRef> Names;
  Function *Stub = Function::Create(Body.getFunctionType(), Body.getLinkage(), "", M);
  Body.replaceUsesWithIf(Stub, [&](const Use &U) { return !meansBody(In, U); });
  Stub->takeName(&Body);
  Names.insert(Stub->getName());
  // The optimiser may have given a static function the name of its alias.
  if (const DISubprogram *Info = Body.getSubprogram())
    Names.insert(Info->getName());
  for (const GlobalAlias &Alias : M.aliases())
    if (Alias.getAliaseeObject() == Stub)
      Names.insert(Alias.getName());
  Body.setName(Stub->getName() + BodySuffix);
  Body.setLinkage(GlobalValue::InternalLinkage);

  Stub->setSection(Body.getSection());
  Stub->setDSOLocal(true);
  for (Attribute::AttrKind Kind : {Attribute::Naked, Attribute::NoInline, Attribute::NoUnwind})
    Stub->addFnAttr(Kind);
  Build.SetInsertPoint(BasicBlock::Create(M.getContext(), "", Stub));
  Build.SetCurrentDebugLocation({});
  auto *Shape = FunctionType::get(Build.getVoidTy(), {Build.getPtrTy()}, false);
  bool IsWide =
      Body.isVarArg() || In.stackBytes(make_pointer_range(Body.args()), Body.getAttributes());
  std::string Text = ("leaq ${0:c}(%rip), %r10\njmp " + (IsWide ? WideGate : Gate)).str();
  Build.CreateCall(InlineAsm::get(Shape, Text, "i", true), {&Body});
  Build.CreateUnreachable();
  for (StringRef Name : Names)
    In.record(".bulkhead.entries", {Stub, &Body, In.string(Name)});
}

} // namespace

void addStubs(Unit &U) {
  SmallVector<Function *> Entries;
  for (Function &F : U.M)
    if (!F.isDeclarationForLinker() && !isRelease(F) && isEntry(U, F))
      Entries.push_back(&F);
  for (Function *F : Entries)
    addStub(U, *F);
}

} // namespace bulkhead
