// Reads x86 inline assembly. Constraints alone mislead: `bts` and `writel` store through an
// operand that is declared as an input, just like the one that `bt` only reads.

#include "Assembly.h"

namespace bulkhead {
namespace {

struct Operand {
  InlineAsm::ConstraintInfo Constraint;
  /// What the operand holds on entry; null for a plain output.
  Value *Input = nullptr;
  int64_t Size = None;
  bool Mentioned = false;

  bool has(StringRef Code) const { return is_contained(Constraint.Codes, Code); }
  bool isOutput() const { return Constraint.Type == InlineAsm::isOutput; }
};

SmallVector<StringRef, 3> splitOperands(StringRef Text) {
  SmallVector<StringRef, 3> Parts;
  int Depth = 0;
  size_t Start = 0;
  for (size_t I = 0; I <= Text.size() && !Text.empty(); ++I) {
    char C = I < Text.size() ? Text[I] : ',';
    Depth += (C == '(') - (C == ')');
    if (C == ',' && Depth <= 0)
      Parts.push_back(Text.slice(std::exchange(Start, I + 1), I).trim());
  }
  return Parts;
}

/// The N of the first `$N` or `${N:x}` in `Text`.
std::optional<unsigned> reference(StringRef Text) {
  while (Text.contains('$')) {
    Text = Text.split('$').second;
    if (Text.consume_front("$"))
      continue;
    Text.consume_front("{");
    if (unsigned Number; !Text.consumeInteger(10, Number))
      return Number;
  }
  return std::nullopt;
}

int64_t sizeFromSuffix(StringRef Mnemonic) {
  size_t Rank = StringRef("bwlq").find(Mnemonic.back());
  return Rank == StringRef::npos || !Mnemonic.starts_with("mov") ? None : 1 << Rank;
}

class Reader {
public:
  Reader(CallBase &Site, const Knowledge &Kernel, const DataLayout &Layout) : Kernel(Kernel) {
    unsigned Argument = 0;
    for (auto &Constraint : cast<InlineAsm>(Site.getCalledOperand())->ParseConstraints()) {
      if (Constraint.Type == InlineAsm::isClobber) {
        ClobbersMemory |= is_contained(Constraint.Codes, "{memory}");
        continue;
      }
      Operand &Next = Operands.emplace_back(Operand{Constraint});
      if (!Constraint.hasArg())
        continue;
      if (Type *Element = Site.getParamElementType(Argument); Element && Element->isSized())
        Next.Size = Layout.getTypeStoreSize(Element);
      Next.Input = Site.getArgOperand(Argument++);
      if (unsigned Tied; to_integer(Constraint.Codes.front(), Tied) && Tied < Operands.size() &&
                         !Operands[Tied].Input) {
        Operands[Tied].Input = Next.Input;
        Next.Mentioned = true;
      }
    }
  }

  Operations read(ArrayRef<Statement> Body) {
    for (Operand &O : Operands)
      if (O.Constraint.isIndirect || O.has("p"))
        access(O, O.Size, !O.isOutput(), O.isOutput());
    bool Opaque = false;
    for (const Statement &S : Body) {
      if (S.Mnemonic.starts_with("call") || S.Mnemonic.starts_with("j"))
        readCall(S);
      else
        readData(S);
      Opaque |= S.Mnemonic == ".byte";
    }
    for (Operand &O : Operands)
      if (Opaque && ClobbersMemory && isRegister(O) && O.Input->getType()->isPointerTy() &&
          !O.Mentioned && !O.has("{rsp}"))
        access(O, None, true, true).Guessed = true;
    for (Access &A : Result.Accesses)
      for (const Operand &O : Operands)
        if (A.Writes && A.Size == PointerSize && O.Input && O.Input != A.Pointer &&
            !O.Constraint.isIndirect && isPointerSized(O.Input) &&
            (Result.Calls.empty() || !isa<Function>(O.Input)))
          A.Stored.push_back(O.Input);
    return std::move(Result);
  }

private:
  static bool isRegister(const Operand &O) {
    return O.Input && !O.Constraint.isIndirect && !O.has("i") && !O.has("X") && !O.has("p");
  }

  Operand *find(StringRef Text) {
    std::optional<unsigned> Number = reference(Text);
    return Number && *Number < Operands.size() && Operands[*Number].Input ? &Operands[*Number]
                                                                          : nullptr;
  }

  Operand *inRegister(StringRef Name) {
    for (Operand &O : Operands)
      for (StringRef Prefix : {"{", "{e", "{r"})
        if (O.Input && O.has((Prefix + Name + "}").str()))
          return &O;
    return nullptr;
  }

  Access &access(Operand &O, int64_t Size, bool Reads, bool Writes) {
    O.Mentioned = true;
    for (Access &Known : Result.Accesses)
      if (Known.Pointer == O.Input) {
        Known.Reads |= Reads;
        Known.Writes |= Writes;
        return Known;
      }
    return Result.Accesses.emplace_back(Access{O.Input, Size, Reads, Writes});
  }

  void readData(const Statement &S) {
    if (Operand *To = inRegister("di"); To && Kernel.StringInstructions.contains(S.Mnemonic)) {
      Operand *From = inRegister("si");
      access(*To, None, false, true).Source = From ? From->Input : nullptr;
    }
    for (auto [Position, Text] : enumerate(S.Operands)) {
      Operand *O = find(Text.contains('(') ? Text.rsplit('(').second : Text);
      if (!O)
        O = find(Text);
      if (!O || !isPointerSized(O->Input) || S.Mnemonic.starts_with("lea") || S.Mnemonic == ".byte")
        continue;
      bool PerCpu = Text.contains("%gs:"), Addressed = Text.contains('(') && isRegister(*O);
      if (!O->Constraint.isIndirect && !PerCpu && !Addressed)
        continue;
      // In AT&T syntax the destination comes last.
      bool Last = Position + 1 == S.Operands.size();
      bool Writes = (Last && !Kernel.ReadingInstructions.contains(S.Mnemonic)) ||
                    (S.Mnemonic.starts_with("xchg"));
      int64_t Size = Addressed && !Text.starts_with("(") ? None : sizeFromSuffix(S.Mnemonic);
      Access &A = access(*O, Size, !Writes || !S.Mnemonic.starts_with("mov"), Writes);
      A.PerCpu |= PerCpu;
      if (Addressed && Size == None)
        A.Size = None;
      else if (A.Size == None && !Addressed)
        A.Size = Size;
    }
  }

  /// The symbol in `call __get_user_${4:P}`, with its constant operands filled in.
  std::string expand(StringRef Text) {
    std::string Name = Text.take_while(isSymbolChar).str();
    for (Text = Text.drop_front(Name.size()); Text.starts_with("$");) {
      Operand *O = find(Text);
      Value *Input = O ? O->Input->stripPointerCasts() : nullptr;
      if (auto *Number = dyn_cast_or_null<ConstantInt>(Input))
        Name += itostr(Number->getSExtValue());
      else if (isa_and_nonnull<GlobalValue>(Input))
        Name += Input->getName();
      else
        return "";
      Text =
          Text.starts_with("${") ? Text.split('}').second : Text.drop_front().drop_while(isDigit);
      Name += Text.take_while(isSymbolChar);
      Text = Text.drop_while(isSymbolChar);
    }
    return Name;
  }

  void readCall(const Statement &S) {
    if (S.Operands.size() != 1)
      return;
    StringRef Text = S.Operands[0];
    Call Made;
    Operand *Through = find(Text);
    // Retpolines call a thunk that is named after the register with the target.
    if (Through && (Text.starts_with("*") || Text.ends_with(":V}")))
      (Through->Constraint.isIndirect ? Made.Slot : Made.Pointer) = Through->Input;
    else
      Made.Callee = expand(Text);
    StringRef Name = Made.Callee;
    if (!Made.Slot && !Made.Pointer && (Name.empty() || isDigit(Name[0]) || Name[0] == '.'))
      return;
    for (StringRef Register : {"di", "si", "dx", "cx"}) {
      Operand *O = inRegister(Register);
      Made.Arguments.push_back(O ? O->Input : nullptr);
      if (O)
        O->Mentioned = true;
    }
    Result.Calls.push_back(std::move(Made));
  }

  const Knowledge &Kernel;
  SmallVector<Operand, 8> Operands;
  bool ClobbersMemory = false;
  Operations Result;
};

} // namespace

std::optional<Statement> parseStatement(StringRef Text) {
  while (true) {
    Text = Text.trim();
    StringRef Word = Text.take_while(isSymbolChar);
    Text = Text.drop_front(Word.size());
    bool Prefix = Word == "lock" || Word == "ds" || Word == "cs" || Word.starts_with("rep");
    if (Text.consume_front(":") || Prefix)
      continue;
    if (Word.empty() || (Word.starts_with(".") && Word != ".byte"))
      return std::nullopt;
    return Statement{Word, splitOperands(Text.trim())};
  }
}

ArrayRef<Statement> Decoder::statements(const InlineAsm *Assembly) {
  auto [It, New] = Templates.try_emplace(Assembly);
  if (!New)
    return It->second;
  // Tables such as .altinstructions hold bytes that are not instructions.
  SmallVector<bool, 4> InCode{true};
  for (StringRef Line : split(Assembly->getAsmString(), '\n'))
    for (StringRef Text : split(Line.split('#').first.split("/*").first, ';')) {
      if (Text.contains(".pushsection"))
        InCode.push_back(Text.contains("\"ax\""));
      else if (Text.contains(".popsection") && InCode.size() > 1)
        InCode.pop_back();
      else if (std::optional<Statement> Parsed = parseStatement(Text); Parsed && InCode.back())
        It->second.push_back(std::move(*Parsed));
    }
  return It->second;
}

Operations Decoder::decodeAssembly(CallBase &Site) {
  if (Site.arg_empty() && statements(cast<InlineAsm>(Site.getCalledOperand())).empty())
    return {};
  return Reader(Site, Kernel, Layout).read(statements(cast<InlineAsm>(Site.getCalledOperand())));
}

} // namespace bulkhead
