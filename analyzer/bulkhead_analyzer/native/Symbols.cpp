#include "Symbols.h"

#include "Types.h"

namespace bulkhead {

Symbols::Symbols(Module &M, const Knowledge &Kernel, Sources &Lines)
    : M(M), Kernel(Kernel), Lines(Lines),
      Assembly(readFileAssembly(M.getModuleInlineAsm(), Kernel)) {
  auto NoteExport = [&](StringRef Marker) {
    for (StringRef Prefix : Kernel.ExportPrefixes)
      if (StringRef Name = Marker; Name.consume_front(Prefix))
        Exported.insert(Name);
  };
  for (StringRef Name : Assembly.Defined) {
    NoteExport(Name);
    if (Assembly.Global.contains(Name) || Assembly.Weak.contains(Name))
      index(Name);
  }
  for (GlobalValue &Global : M.global_values()) {
    if (!Global.hasName())
      Global.setName("anonymous");
    NoteExport(Global.getName());
    if (!Global.isDeclaration() && !Global.hasLocalLinkage() && !Global.hasAppendingLinkage())
      index(&Global);
  }
}

const char *Symbols::linkage(StringRef Name) const {
  const GlobalValue *Global = M.getNamedValue(Name);
  bool InIR = Global && !Global->isDeclaration();
  if (!InIR && !Assembly.Defined.contains(Name))
    return "undefined";
  if (Assembly.Weak.contains(Name) || (InIR && Global->isWeakForLinker()))
    return "weak";
  return Assembly.Global.contains(Name) || (InIR && !Global->hasLocalLinkage()) ? "global"
                                                                                : "local";
}

int64_t Symbols::index(StringRef Name) {
  auto [It, New] = Indices.try_emplace(Name, Order.size());
  if (New)
    Order.push_back(It->getKey());
  return It->second;
}

bool Symbols::isBookkeeping(const GlobalVariable &Global) const {
  return Kernel.DiscardedVariables.contains(Global.getName()) ||
         Kernel.DiscardedSections.contains(Global.getSection());
}

json::Array Symbols::describe(StringRef Name, int64_t Index) {
  const GlobalValue *Global = M.getNamedValue(Name);
  const GlobalObject *Object = Global ? Global->getAliaseeObject() : nullptr;
  auto *Variable = dyn_cast_or_null<GlobalVariable>(Object);
  auto *Code = dyn_cast_or_null<Function>(Object);
  int64_t Line = None;
  if (const DISubprogram *Info = Code && !Code->isDeclaration() ? Code->getSubprogram() : nullptr)
    Line = Lines.line(Info->getFile(), Info->getLine(), Info->getName());
  else if (const DIGlobalVariable *Info = Variable ? debugInfo(*Variable) : nullptr)
    Line = Lines.line(Info->getFile(), Info->getLine(), "");
  auto Use = Taken.find(Index);
  return json::Array{text(Name),
                     !Variable,
                     linkage(Name),
                     Exported.contains(Name),
                     Object && Object != Global ? index(Object) : None,
                     Line,
                     Use == Taken.end() ? None : Use->second};
}

json::Array Symbols::take() {
  json::Array Rows;
  // Describing an alias may add its target.
  for (size_t Index = 0; Index < Order.size(); ++Index)
    Rows.push_back(describe(Order[Index], Index));
  return Rows;
}

} // namespace bulkhead
