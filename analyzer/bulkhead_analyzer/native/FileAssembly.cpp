#include "Assembly.h"

namespace bulkhead {
namespace {

/// The symbol that an operand starts with. Local labels and numbers are none.
StringRef leadingSymbol(StringRef Text) {
  StringRef Name = Text.ltrim(" \t\"").take_while(isSymbolChar);
  return Name.empty() || isDigit(Name[0]) || Name[0] == '.' ? "" : Name;
}

class FileReader {
public:
  explicit FileReader(const Knowledge &Kernel) : Kernel(Kernel) {}

  FileAssembly read(StringRef Text) {
    while (!Text.empty()) {
      auto [Code, Comment] = Text.split("/*");
      for (StringRef Line : split(Code, '\n'))
        for (StringRef Part : split(Line.split('#').first, ';'))
          readStatement(readLabels(Part.trim()));
      Text = Comment.split("*/").second;
    }
    return std::move(Result);
  }

private:
  /// `Records` is for the linker and the loader, as exports and tables of patches are.
  enum Content { Code, Data, Records };

  StringRef readLabels(StringRef Text) {
    while (true) {
      StringRef Label = Text.take_while(isSymbolChar), Rest = Text.drop_front(Label.size()).ltrim();
      if (Label.empty() || !Rest.consume_front(":"))
        return Text;
      if (!leadingSymbol(Label).empty())
        Result.Defined.insert(Label);
      // A static call's targets are followed through its key.
      if (Label.starts_with(Kernel.StaticCallTrampoline))
        Current = Records;
      Text = Rest.ltrim();
    }
  }

  void enter(StringRef Section) {
    auto [Name, Flags] = Section.ltrim(" \t\"").split(',');
    bool HoldsData = Name.starts_with(".") && (Name.contains(".data") || Name.contains(".rodata"));
    Previous = Current;
    Current = Name.contains(".text") || Flags.split(',').first.contains('x') ? Code
              : HoldsData                                                    ? Data
                                                                             : Records;
  }

  void readStatement(StringRef Text) {
    StringRef Word = Text.take_while(isSymbolChar), Rest = Text.drop_front(Word.size()).trim();
    if (Word == ".text" || Word == ".data" || Word == ".bss") {
      enter(Word);
    } else if (Word == ".section") {
      enter(Rest);
    } else if (Word == ".pushsection") {
      Pushed.push_back(Current);
      enter(Rest);
    } else if (Word == ".popsection" && !Pushed.empty()) {
      Current = Pushed.pop_back_val();
    } else if (Word == ".previous") {
      std::swap(Current, Previous);
    } else if (Word == ".globl" || Word == ".global") {
      addEach(Result.Global, Rest);
    } else if (Word == ".weak") {
      addEach(Result.Weak, Rest);
    } else if (Word == ".set" || Word == ".equ") {
      // Another name for a function is as good as a jump to it.
      if (add(Result.Called, Rest.split(',').second))
        add(Result.Defined, Rest);
    } else if (Word == ".quad" || Word == ".long") {
      if (Current != Records)
        addEach(Result.Taken, Rest);
    } else if (std::optional<Statement> S = parseStatement(Text); S && Current == Code) {
      readInstruction(*S);
    }
  }

  void readInstruction(const Statement &S) {
    bool Branches = S.Mnemonic.starts_with("call") || S.Mnemonic.starts_with("j");
    Result.Opaque |= S.Mnemonic == ".byte" || S.Mnemonic == "notrack" ||
                     Kernel.StringInstructions.contains(S.Mnemonic);
    for (auto [Position, Text] : enumerate(S.Operands)) {
      if (Branches && Text.starts_with("*")) {
        Result.Opaque = true;
      } else if (Branches) {
        add(Result.Called, Text);
      } else if (Text.starts_with("$") || S.Mnemonic.starts_with("lea") || Text.contains("@GOT")) {
        add(Result.Taken, Text.ltrim('$'));
      } else if (!Text.starts_with("%") || Text.contains(':')) {
        bool Last = Position + 1 == S.Operands.size();
        Result.Opaque |= (Last && !Kernel.ReadingInstructions.contains(S.Mnemonic)) ||
                         S.Mnemonic.starts_with("xchg");
      }
    }
  }

  static bool add(SetVector<StringRef> &To, StringRef Operand) {
    StringRef Name = leadingSymbol(Operand);
    if (!Name.empty())
      To.insert(Name);
    return !Name.empty();
  }

  static void addEach(SetVector<StringRef> &To, StringRef Operands) {
    for (StringRef Operand : split(Operands, ','))
      add(To, Operand);
  }

  const Knowledge &Kernel;
  Content Current = Code, Previous = Code;
  SmallVector<Content, 4> Pushed;
  FileAssembly Result;
};

} // namespace

FileAssembly readFileAssembly(StringRef Text, const Knowledge &Kernel) {
  return FileReader(Kernel).read(Text);
}

} // namespace bulkhead
