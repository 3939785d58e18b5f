#include "Sources.h"

#include "llvm/Support/Path.h"

namespace bulkhead {

static std::string absolute(const DIFile *File) {
  SmallString<256> Path;
  if (!sys::path::is_absolute(File->getFilename()))
    Path = File->getDirectory();
  sys::path::append(Path, File->getFilename());
  sys::path::remove_dots(Path, /*remove_dot_dot=*/true);
  return Path.str().str();
}

static std::optional<std::string> kernelRoot(const DebugInfoFinder &Debug) {
  for (const DIType *Type : Debug.types()) {
    StringRef Name = Type->getFilename();
    for (StringRef Known : {"include/linux/types.h", "include/uapi/asm-generic/int-ll64.h"})
      if (Name.ends_with(Known))
        return StringRef(absolute(Type->getFile())).drop_back(Known.size()).str();
  }
  return std::nullopt;
}

Sources::Sources(const DebugInfoFinder &Debug, ArrayRef<std::string> Given)
    : Main((*Debug.compile_units().begin())->getFile()), Roots(Given) {
  if (auto Root = kernelRoot(Debug))
    Roots.push_back(*Root);
  Roots.push_back(Main->getDirectory().str());
  for (std::string &Root : Roots)
    Root = StringRef(Root).rtrim('/').str() + "/";
  // One root may lie inside another, as a build folder does inside its source tree.
  sort(Roots, [](StringRef A, StringRef B) { return A.size() > B.size(); });
  erase(Roots, "/");
  Roots.push_back(sys::path::parent_path(absolute(Main)).str() + "/");
}

const std::string &Sources::path(const DIFile *File) {
  auto [It, New] = Paths.try_emplace(File);
  if (New && File) {
    std::string Whole = absolute(File);
    StringRef Path = Whole;
    if (none_of(Roots, [&](StringRef Root) { return Path.consume_front(Root); }) &&
        sys::path::is_absolute(Path))
      Path = sys::path::filename(Path);
    It->second = text(Path);
  }
  return It->second;
}

const DILocation *Sources::frame(const Instruction &I) const {
  const DILocation *Frame = I.getDebugLoc();
  while (Frame && Frame->getInlinedAt() && Frame->getFilename().ends_with(".h"))
    Frame = Frame->getInlinedAt();
  return Frame;
}

int64_t Sources::line(const Instruction &I) {
  const DILocation *Frame = frame(I);
  const DISubprogram *Function =
      Frame ? Frame->getScope()->getSubprogram() : I.getFunction()->getSubprogram();
  if (!Function)
    return line(Main, 0, I.getFunction()->getName());
  // The optimiser gives line 0 to an instruction that it merged from several lines.
  if (!Frame || !Frame->getLine())
    return line(Function->getFile(), Function->getLine(), Function->getName());
  return line(Frame->getFile(), Frame->getLine(), Function->getName());
}

int64_t Sources::line(const DIFile *File, unsigned Line, StringRef Function) {
  return Lines.intern({File, Line, Function},
                      [&] { return json::Array{path(File ? File : Main), Line, text(Function)}; });
}

} // namespace bulkhead
