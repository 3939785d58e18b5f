#include "ObjectFile.h"

#include "llvm/Object/ELF.h"

namespace bulkhead {

using namespace ELF;
using Elf = object::ELF64LEFile;

// Whether the 32-bit field at `Offset` is the target of a call, a jump or a conditional jump.
static bool isBranchTarget(ArrayRef<uint8_t> Code, uint64_t Offset) {
  if (Offset == 0 || Offset > Code.size())
    return false;
  uint8_t Opcode = Code[Offset - 1];
  return Opcode == 0xe8 || Opcode == 0xe9 ||
         (Offset > 1 && Code[Offset - 2] == 0x0f && (Opcode & 0xf0) == 0x80);
}

namespace {

class Reader {
public:
  Reader(const Elf &File, Elf::Elf_Shdr_Range Sections, const Knowledge &Kernel)
      : File(File), Sections(Sections), Kernel(Kernel) {}

  Expected<json::Object> read() {
    auto Table = find_if(Sections, [](const Elf::Elf_Shdr &S) { return S.sh_type == SHT_SYMTAB; });
    if (Table == Sections.end())
      return createStringError("it has no symbol table");
    if (Error E = File.symbols(Table).moveInto(Symbols))
      return E;
    if (Error E = File.getStringTableForSymtab(*Table).moveInto(Strings))
      return E;
    for (const Elf::Elf_Shdr &Section : Sections)
      if (Error E = readSection(Section))
        return E;
    return json::Object{{"name", text(ModuleName)}, {"symbols", symbolRows()}};
  }

private:
  StringRef name(const Elf::Elf_Sym &Symbol) const {
    return expectedToOptional(Symbol.getName(Strings)).value_or("");
  }

  Error readSection(const Elf::Elf_Shdr &Section) {
    bool Relocates = Section.sh_type == SHT_RELA && Section.sh_info < Sections.size();
    const Elf::Elf_Shdr &Subject = Relocates ? Sections[Section.sh_info] : Section;
    StringRef Name;
    ArrayRef<uint8_t> Bytes;
    if (Error E = File.getSectionName(Subject).moveInto(Name))
      return E;
    if (Name != ".modinfo" && !(Relocates && Subject.sh_flags & SHF_ALLOC))
      return Error::success();
    if (Error E = File.getSectionContents(Subject).moveInto(Bytes))
      return E;
    if (!Relocates) {
      for (StringRef Entry : split(toStringRef(Bytes), '\0'))
        if (Entry.consume_front("name="))
          ModuleName = Entry;
      return Error::success();
    }
    Elf::Elf_Rela_Range Relocations;
    if (Error E = File.relas(Section).moveInto(Relocations))
      return E;
    for (const Elf::Elf_Rela &Relocation : Relocations) {
      uint32_t Index = Relocation.getSymbol(false), Type = Relocation.getType(false);
      if (Index >= Symbols.size())
        return createStringError("a relocation names a symbol that does not exist");
      bool InCode = Subject.sh_flags & SHF_EXECINSTR;
      bool Relative = Type == R_X86_64_PLT32 || Type == R_X86_64_PC32;
      if (InCode && Relative &&
          (Type == R_X86_64_PLT32 || isBranchTarget(Bytes, Relocation.r_offset)))
        Called.insert(Index);
      else if ((InCode || Type == R_X86_64_64) && !Kernel.DiscardedSections.contains(Name))
        Taken.insert({Symbols[Index].st_shndx,
                      Symbols[Index].st_value + Relocation.r_addend + 4 * Relative});
    }
    return Error::success();
  }

  json::Array symbolRows() const {
    StringSet<> Exported;
    for (const Elf::Elf_Sym &Symbol : Symbols)
      for (StringRef Prefix : Kernel.ExportPrefixes)
        if (StringRef Name = name(Symbol); Name.consume_front(Prefix))
          Exported.insert(Name);
    json::Array Rows;
    for (auto [Index, Symbol] : enumerate(Symbols)) {
      bool InCode =
          Symbol.st_shndx < Sections.size() && Sections[Symbol.st_shndx].sh_flags & SHF_EXECINSTR;
      bool IsLocal = Symbol.getBinding() == STB_LOCAL;
      bool IsTaken = InCode && Taken.count({Symbol.st_shndx, Symbol.st_value});
      if (name(Symbol).empty() || (IsLocal && !(IsTaken && Symbol.getType() == STT_FUNC)))
        continue;
      const char *Linkage = Symbol.isUndefined()              ? "undefined"
                            : IsLocal                         ? "local"
                            : Symbol.getBinding() == STB_WEAK ? "weak"
                                                              : "global";
      Rows.push_back(json::Array{text(name(Symbol)), InCode || Called.contains(Index), Linkage,
                                 Exported.contains(name(Symbol)), Called.contains(Index), IsTaken});
    }
    return Rows;
  }

  const Elf &File;
  Elf::Elf_Shdr_Range Sections;
  const Knowledge &Kernel;
  Elf::Elf_Sym_Range Symbols;
  StringRef Strings, ModuleName;
  DenseSet<uint32_t> Called;
  /// The section and offset of each address that is used as a value.
  std::set<std::pair<unsigned, uint64_t>> Taken;
};

} // namespace

Expected<json::Object> readObjectFile(MemoryBufferRef Buffer, const Knowledge &Kernel) {
  Expected<Elf> File = Elf::create(Buffer.getBuffer());
  if (!File)
    return File.takeError();
  const Elf::Elf_Ehdr &Header = File->getHeader();
  if (Header.getFileClass() != ELFCLASS64 || Header.e_machine != EM_X86_64)
    return createStringError("it is not for x86-64");
  if (Header.e_type != ET_REL)
    return createStringError("it is a linked program");
  Expected<Elf::Elf_Shdr_Range> Sections = File->sections();
  if (!Sections)
    return Sections.takeError();
  return Reader(*File, *Sections, Kernel).read();
}

} // namespace bulkhead
