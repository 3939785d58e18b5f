#include "Knowledge.h"

namespace bulkhead {

bool Names::contains(StringRef Name) const {
  return Plain.contains(Name) ||
         any_of(Patterns, [&](const GlobPattern &Pattern) { return Pattern.match(Name); });
}

bool fromJSON(const json::Value &Value, Names &Out, json::Path Path) {
  std::vector<std::string> Words;
  if (!json::fromJSON(Value, Words, Path))
    return false;
  for (StringRef Word : Words) {
    // A pattern refers to its text, which the set keeps alive.
    StringRef Kept = Out.Plain.insert(Word).first->getKey();
    if (Kept.find_first_of("*?[") == StringRef::npos)
      continue;
    std::optional<GlobPattern> Pattern = expectedToOptional(GlobPattern::create(Kept));
    if (!Pattern)
      return false;
    Out.Patterns.push_back(std::move(*Pattern));
  }
  return true;
}

bool fromJSON(const json::Value &Value, Knowledge &Out, json::Path Path) {
  json::ObjectMapper O(Value, Path);
  return O && O.map("modelled", Out.Modelled) && O.map("allocators", Out.Allocators) &&
         O.map("discarded_sections", Out.DiscardedSections) &&
         O.map("discarded_variables", Out.DiscardedVariables) &&
         O.map("percpu_offsets", Out.PerCpuOffsets) &&
         O.map("static_call_updaters", Out.StaticCallUpdaters) &&
         O.map("reading_instructions", Out.ReadingInstructions) &&
         O.map("string_instructions", Out.StringInstructions) &&
         O.map("export_prefixes", Out.ExportPrefixes) && O.map("direct_map", Out.DirectMap) &&
         O.map("page_array", Out.PageArray) && O.map("static_call_key", Out.StaticCallKey) &&
         O.map("static_call_trampoline", Out.StaticCallTrampoline);
}

} // namespace bulkhead
