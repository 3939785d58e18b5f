// Lists a file's writable variables, and moves a module's to pages that can have its key.

#include "Types.h"

namespace bulkhead {

static void listVariable(Unit &U, GlobalVariable &Variable) {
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
  const DIType *Type = Whole ? Info[0]->getVariable()->getType() : nullptr;
  U.record(".bulkhead.variables",
           {&Variable, U.string(Variable.getName()), U.string(structName(Type)),
            U.Build.getInt64(U.M.getDataLayout().getTypeAllocSize(Variable.getValueType())),
            shapeOf(U, Type)});
}

void listVariables(Unit &U) {
  SmallVector<GlobalVariable *> Variables(make_pointer_range(U.M.globals()));
  for (GlobalVariable *Variable : Variables)
    listVariable(U, *Variable);
}

void moveVariables(Unit &U) {
  Module &M = U.M;
  StringRef Section = ".bulkhead.data";
  for (GlobalVariable &Variable : M.globals()) {
    // The kernel finds what is in any other section, or makes it read-only, or frees it.
    bool Ordinary =
        is_contained({"", ".data..read_mostly", ".data..cacheline_aligned"}, Variable.getSection());
    if (Ordinary && !Variable.isDeclarationForLinker() && !Variable.isConstant() &&
        !Variable.hasAppendingLinkage())
      Variable.setSection(Section);
  }
  // Kbuild's own file is linked last, so this rounds the sections to whole pages at both ends.
  GlobalVariable *Self = M.getGlobalVariable("__this_module");
  if (!Self || Self->isDeclaration())
    return;
  for (StringRef Keyed : {Section, StringRef(".data..percpu")})
    M.appendModuleInlineAsm(
        (".pushsection " + Keyed + ", \"aw\"\n.balign 4096\n.popsection").str());
}

} // namespace bulkhead
