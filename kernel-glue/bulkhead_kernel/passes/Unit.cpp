#include "Unit.h"

#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

namespace bulkhead {

bool fromJSON(const json::Value &Value, Placement &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  return O && O.map("locals", Out.Locals) && O.map("sites", Out.Sites) &&
         O.map("checked", Out.Checked) && O.map("lent", Out.Lent) && O.map("onward", Out.Onward);
}

bool fromJSON(const json::Value &Value, Allocator &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  return O && O.map("memory", Out.Memory) && O.map("size", Out.Size) && O.map("flags", Out.Flags) &&
         O.map("on_demand", Out.OnDemand);
}

bool fromJSON(const json::Value &Value, Lock &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  return O && O.map("take", Out.Take) && O.map("give", Out.Give) &&
         O.map("fallible", Out.Fallible) && O.map("handed_to", Out.HandedTo) &&
         O.map("by_result", Out.ByResult);
}

bool fromJSON(const json::Value &Value, Knowledge &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  return O && O.map("allocators", Out.Allocators) && O.map("largest_local", Out.LargestLocal) &&
         O.map("locks", Out.Locks) && O.map("open", Out.Open) && O.map("exposed", Out.Exposed) &&
         O.map("keeps_types", Out.KeepsTypes);
}

static cl::opt<std::string> ModulePlan("bulkhead-module-plan",
                                       cl::desc("Confine this file, as a part of a module"));

template <typename Content> static void read(Module &M, const Twine &Path, Content &Out) {
  auto Buffer = MemoryBuffer::getFile(Path);
  if (!Buffer)
    M.getContext().emitError("cannot read Bulkhead's plan '" + Path + "'");
  else if (Error Failure = json::parse<Content>((*Buffer)->getBuffer()).moveInto(Out))
    M.getContext().emitError(toString(std::move(Failure)));
}

Unit::Unit(Module &M) : M(M), Build(M.getContext()) {
  // On the command line, a new plan would have Kbuild compile every file again.
  read(M, StringRef(getenv("BULKHEAD_PLACEMENT")), Files);
  read(M, StringRef(getenv("BULKHEAD_KNOWLEDGE")), Kernel);
}

const Allocator *Unit::asAllocator(const Function *F) const {
  if (!F || F->hasLocalLinkage())
    return nullptr;
  auto Known = Kernel.Allocators.find(F->getName().str());
  return Known == Kernel.Allocators.end() ? nullptr : &Known->second;
}

bool Unit::isModule() const { return !ModulePlan.empty(); }

StringSet<> Unit::gatedFunctions() {
  std::vector<std::string> Names;
  read(M, ModulePlan, Names);
  return StringSet<>(Names);
}

bool Unit::isExposed(StringRef Struct) {
  auto [Known, IsNew] = Asked.try_emplace(Struct.str());
  if (IsNew)
    Known->second = is_contained(Kernel.Exposed, Struct);
  return Known->second;
}

Unit::~Unit() {
  for (const auto &[Name, _] : Asked)
    record(".discard.bulkhead", {ConstantDataArray::getString(M.getContext(), Name)});
  appendToCompilerUsed(M, Records);
}

const Placement &Unit::placementOf(StringRef Path) const {
  static const Placement Nothing;
  // The policy's paths start at the source tree, which may lie anywhere.
  for (; !Path.empty(); Path = Path.split('/').second)
    if (auto Found = Files.find(Path.str()); Found != Files.end())
      return Found->second;
  return Nothing;
}

Constant *Unit::string(StringRef Text) {
  Constant *&Known = Strings[Text];
  return Known ? Known : Known = Build.CreateGlobalString(Text, "", 0, &M);
}

GlobalVariable *Unit::blank(StringRef Section, ArrayRef<Constant *> Fields) {
  Constant *Content = ConstantStruct::getAnon(Fields);
  auto *Record = new GlobalVariable(M, Content->getType(), /*isConstant=*/false,
                                    GlobalValue::PrivateLinkage, Content, "bulkhead.record");
  Record->setSection(Section);
  Record->setAlignment(Align(8));
  Record->setExternallyInitialized(true);
  return Record;
}

GlobalVariable *Unit::record(StringRef Section, ArrayRef<Constant *> Fields) {
  GlobalVariable *Record = blank(Section, Fields);
  Record->setConstant(true);
  Record->setExternallyInitialized(false);
  Records.push_back(Record);
  return Record;
}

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

} // namespace bulkhead
