#include "Types.h"

#include "llvm/Support/xxhash.h"

namespace bulkhead {

using namespace dwarf;

const DIType *bare(const DIType *Type) {
  while (isa_and_nonnull<DIDerivedType>(Type) && Type->getTag() != DW_TAG_pointer_type)
    Type = cast<DIDerivedType>(Type)->getBaseType();
  return Type;
}

static bool hasTag(const DIType *Type, Tag Wanted) { return Type && Type->getTag() == Wanted; }

static bool isRecordName(const DIType *Type) {
  return hasTag(Type, DW_TAG_structure_type) || hasTag(Type, DW_TAG_union_type);
}

const DICompositeType *asRecord(const DIType *Type) {
  Type = bare(Type);
  return isRecordName(Type) && !Type->isForwardDecl() ? cast<DICompositeType>(Type) : nullptr;
}

bool isArray(const DIType *Type) { return hasTag(bare(Type), DW_TAG_array_type); }

bool isPointer(const DIType *Type) { return hasTag(bare(Type), DW_TAG_pointer_type); }

const DIType *element(const DIType *Type) {
  while (isArray(Type))
    Type = cast<DICompositeType>(bare(Type))->getBaseType();
  return bare(Type);
}

static bool isInteger(const DIType *Type) {
  return hasTag(Type, DW_TAG_enumeration_type) ||
         (isa_and_nonnull<DIBasicType>(Type) &&
          cast<DIBasicType>(Type)->getEncoding() != DW_ATE_float);
}

bool isSigned(const DIType *Type) {
  Type = bare(Type);
  if (hasTag(Type, DW_TAG_enumeration_type))
    return isSigned(cast<DICompositeType>(Type)->getBaseType());
  auto *Basic = dyn_cast_or_null<DIBasicType>(Type);
  return Basic && Basic->getSignedness() == DIBasicType::Signedness::Signed;
}

const DIType *pointee(const DIType *Type) {
  return isPointer(Type) ? bare(cast<DIDerivedType>(bare(Type))->getBaseType()) : nullptr;
}

bool pointsToConst(const DIType *Type) {
  if (!isPointer(Type))
    return false;
  for (Type = cast<DIDerivedType>(bare(Type))->getBaseType(); Type != bare(Type);
       Type = cast<DIDerivedType>(Type)->getBaseType())
    if (hasTag(Type, DW_TAG_const_type))
      return true;
  return false;
}

const DIType *returnType(const DISubroutineType *Type) {
  return Type && Type->getTypeArray().size() ? Type->getTypeArray()[0] : nullptr;
}

int64_t sizeOf(const DIType *Type) {
  Type = bare(Type);
  return Type ? Type->getSizeInBits() / 8 : 0;
}

const DIGlobalVariable *debugInfo(const GlobalVariable &Global) {
  SmallVector<DIGlobalVariableExpression *, 1> All;
  Global.getDebugInfo(All);
  bool Whole = !All.empty() && !All[0]->getExpression()->isFragment();
  return Whole ? All[0]->getVariable() : nullptr;
}

static void spell(const DIType *Type, std::string &Out) {
  Type = bare(Type);
  if (!Type) {
    Out += 'v';
  } else if (isPointer(Type)) {
    Out += '*';
    spell(pointee(Type), Out);
  } else if (auto *Function = dyn_cast<DISubroutineType>(Type)) {
    Out += '(';
    for (const DIType *Part : Function->getTypeArray())
      spell(Part, Out);
    Out += ')';
  } else {
    Out += isRecordName(Type) ? "{" + Type->getName().str() + "}" : "i" + itostr(sizeOf(Type));
  }
}

std::string signature(const DISubroutineType *Type) {
  if (!Type)
    return "";
  std::string Spelling;
  spell(Type, Spelling);
  return utohexstr(xxh3_64bits(Spelling));
}

std::string shape(const FunctionType *Function) {
  std::string Letters;
  for (Type *Part : Function->subtypes())
    Letters += Part->isPointerTy()     ? 'p'
               : Part->isIntegerTy(64) ? 'l'
               : Part->isIntegerTy()   ? 'i'
               : Part->isVoidTy()      ? 'v'
                                       : 'x';
  return Letters;
}

std::string layoutDigest(const DebugInfoFinder &Debug) {
  // A sum, so that the order of the types does not matter.
  uint64_t Sum = 0;
  for (const DIType *Type : Debug.types())
    if (Type->getTag() == DW_TAG_member || (isRecordName(Type) && !Type->isForwardDecl())) {
      const DIScope *Holder = Type->getTag() == DW_TAG_member ? Type->getScope() : nullptr;
      uint64_t Parts[] = {xxh3_64bits(Holder ? Holder->getName() : ""),
                          xxh3_64bits(Type->getName()), Type->getOffsetInBits(),
                          Type->getSizeInBits()};
      Sum += xxh3_64bits(ArrayRef(reinterpret_cast<const uint8_t *>(Parts), sizeof(Parts)));
    }
  return utohexstr(Sum);
}

Types::Types(const DebugInfoFinder &Debug, const DataLayout &Layout, Sources &Paths)
    : Layout(Layout), Paths(Paths) {
  for (const DIType *Type : Debug.types()) {
    const DICompositeType *Record = asRecord(Type);
    if (!Record || Type->getName().empty())
      continue;
    if (Type == Record) {
      ByName[Type->getName()].push_back(Record);
    } else if (hasTag(Type, DW_TAG_typedef) && Record->getName().empty() &&
               cast<DIDerivedType>(Type)->getBaseType() == Record) {
      ByName[Type->getName()].push_back(Record);
      StringRef &Name = TypedefNames[Record];
      Name = Name.empty() ? Type->getName() : std::min(Name, Type->getName());
    }
  }
}

const DICompositeType *Types::fromIR(Type *IR) {
  while (IR->isArrayTy())
    IR = IR->getArrayElementType();
  auto *Struct = dyn_cast<StructType>(IR);
  if (!Struct || !Struct->hasName() || !Struct->isSized())
    return nullptr;
  auto [It, New] = ByIR.try_emplace(IR, nullptr);
  if (New) {
    // `struct.sk_buff.12` is `struct sk_buff`.
    StringRef Name = Struct->getName().split('.').second.split('.').first;
    for (const DICompositeType *Record : ByName.lookup(Name))
      if (!It->second && sizeOf(Record) == int64_t(Layout.getTypeAllocSize(Struct)))
        It->second = Record;
    if (!ByName.contains(Name) && !Name.empty() && Name != "anon") {
      Tag Kind = Struct->getName().starts_with("union") ? DW_TAG_union_type : DW_TAG_structure_type;
      It->second = DICompositeType::get(IR->getContext(), Kind, Name, nullptr, 0, nullptr, nullptr,
                                        Layout.getTypeAllocSizeInBits(Struct), 0, 0,
                                        DINode::FlagArtificial, nullptr, 0, nullptr);
    }
  }
  return It->second;
}

const DIType *Types::ofVariable(const GlobalVariable &Global) {
  if (const DIGlobalVariable *Variable = debugInfo(Global))
    return Variable->getType();
  // The constant that a local is initialised from has no name for its type, but the local has.
  if (Global.hasPrivateLinkage() && !Global.use_empty())
    if (auto *Copy = dyn_cast<MemCpyInst>(Global.user_back()))
      if (auto *Local = dyn_cast<AllocaInst>(Copy->getDest()))
        return fromIR(Local->getAllocatedType());
  return fromIR(Global.getValueType());
}

static bool isOpaque(const DICompositeType *Record) {
  return !Record->getFile() && Record->isArtificial();
}

static void flatten(const DICompositeType *Record, int64_t Base, bool InUnion,
                    std::vector<Member> &Out) {
  InUnion |= Record->getTag() == DW_TAG_union_type;
  for (const DINode *Node : Record->getElements()) {
    auto *Field = dyn_cast<DIDerivedType>(Node);
    if (!hasTag(Field, DW_TAG_member))
      continue;
    int64_t First = Base + Field->getOffsetInBits();
    int64_t Bits = Field->isBitField() ? Field->getSizeInBits() : 8 * sizeOf(Field);
    if (!Field->getName().empty())
      Out.push_back(
          {Field->getName(), Field->getBaseType(), First, Bits, Field->isBitField(), InUnion});
    else if (const DICompositeType *Inner = asRecord(Field))
      flatten(Inner, First, InUnion, Out);
  }
}

ArrayRef<Member> Types::members(const DICompositeType *Record) {
  auto [It, New] = Members.try_emplace(Record);
  if (New)
    flatten(Record, 0, false, It->second);
  return It->second;
}

static bool isCodePointer(const DIType *Type) {
  return isa_and_nonnull<DISubroutineType>(pointee(Type));
}

Carries Types::carries(const DIType *Type) {
  if (isCodePointer(Type))
    return Carries::Code;
  const DIType *Target = pointee(Type);
  if (!isRecordName(Target))
    return Carries::Data;
  // Another file may see that it is a table, and rely on every store to it being known.
  return Target->isForwardDecl() || isTable(Target) ? Carries::Table : Carries::Data;
}

bool Types::isTable(const DIType *Type) {
  if (!asRecord(Type))
    return false;
  auto [It, New] = Tables.try_emplace(asRecord(Type), false);
  if (New) {
    ArrayRef<Member> All = members(asRecord(Type));
    size_t Code = count_if(All, [](const Member &M) { return isCodePointer(M.Type); });
    It->second = Code && 2 * Code >= All.size();
  }
  return It->second;
}

bool Types::isWrapper(const DICompositeType *Record) {
  return Record->getName().empty() && !TypedefNames.contains(Record) &&
         members(Record).size() == 1 && !asRecord(members(Record)[0].Type);
}

/// Whether a member may run on past its struct: `x[]`, a last `x[1]`, or a struct that ends so.
bool Types::runsOn(const DICompositeType *Record, const Member &M) {
  bool IsLast = M.InUnion || &M == &members(Record).back();
  if (isArray(M.Type))
    return !M.Bits || (IsLast && M.Bits == 8 * sizeOf(element(M.Type)));
  const DICompositeType *Inner = IsLast ? asRecord(M.Type) : nullptr;
  return Inner && any_of(members(Inner), [&](const Member &Part) { return runsOn(Inner, Part); });
}

void Types::collectCells(const DIType *Type, int64_t Offset, Cell Path,
                         SmallVectorImpl<Cell> &Out) {
  if (isArray(Type) && sizeOf(element(Type)))
    Offset %= sizeOf(element(Type));
  Type = element(Type);
  const DICompositeType *Record = asRecord(Type);
  if (!Record) {
    Path.Type = Type;
    if (Type && Offset == 0)
      Out.push_back(std::move(Path));
    return;
  }
  if (isOpaque(Record) && Offset < sizeOf(Record)) {
    Path.Chain.push_back({Record, Offset});
    Path.Offset += Offset;
    Path.Opaque = true;
    return Out.push_back(std::move(Path));
  }
  for (const Member &M : members(Record)) {
    bool Flexible = Offset + PointerSize > sizeOf(Record) && runsOn(Record, M);
    if (M.IsBitField || Offset < M.offset() || (Offset >= M.offset() + M.Bits / 8 && !Flexible))
      continue;
    Cell Next = Path;
    Next.Offset += M.offset();
    Next.InUnion = M.InUnion;
    // The members of a union are one memory under several names, so what holds it says nothing.
    if (M.InUnion && asRecord(element(M.Type)))
      Next.Chain.clear();
    else
      Next.Chain.push_back({Record, M.offset()});
    collectCells(M.Type, Offset - M.offset(), std::move(Next), Out);
  }
}

SmallVector<Cell, 1> Types::cellsAt(View At) {
  SmallVector<Cell, 1> Cells;
  if (At.Offset >= 0)
    collectCells(At.Type, At.Offset, {}, Cells);
  return Cells;
}

ArrayRef<int64_t> Types::trackedOffsets(const DICompositeType *Record) {
  auto [It, New] = Tracked.try_emplace(Record);
  if (!New)
    return It->second;
  for (const Member &M : members(Record)) {
    if (const DICompositeType *Inner = asRecord(element(M.Type)))
      for (int64_t Offset : trackedOffsets(Inner))
        It->second.push_back(M.offset() + Offset);
    else if (carries(element(M.Type)) != Carries::Data)
      It->second.push_back(M.offset());
  }
  return It->second;
}

void Types::forEachTracked(View From, int64_t Size, function_ref<void(int64_t)> Visit) {
  const DICompositeType *Record = asRecord(element(From.Type));
  if (!Record && carries(element(From.Type)) != Carries::Data)
    Visit(0);
  for (int64_t Offset : Record ? trackedOffsets(Record) : ArrayRef<int64_t>())
    if (Offset >= From.Offset && (Size == None || Offset < From.Offset + Size))
      Visit(Offset - From.Offset);
}

std::optional<Extent> Types::arrayAt(View At) {
  if (At.Offset < 0 || At.Offset >= sizeOf(At.Type))
    return std::nullopt;
  if (isArray(At.Type))
    return Extent{At.Offset, sizeOf(At.Type) - At.Offset};
  std::optional<Extent> Widest;
  if (const DICompositeType *Record = asRecord(At.Type))
    for (const Member &M : members(Record))
      if (auto Found = arrayAt({M.Type, At.Offset - M.offset()}))
        if (!Widest || Found->After > Widest->After)
          Widest = Found;
  return Widest;
}

std::string Types::name(const DIType *Type) {
  if (!isRecordName(Type))
    return "";
  if (Type->getName().empty())
    return text(TypedefNames.lookup(Type));
  return (hasTag(Type, DW_TAG_union_type) ? "union " : "struct ") + text(Type->getName());
}

// Two files mean the same struct if name and layout agree. The name alone can repeat.
const std::string &Types::identity(const DICompositeType *Record) {
  auto [It, New] = Identities.try_emplace(Record);
  if (New) {
    std::string Spelling = name(Record) + " " + itostr(sizeOf(Record));
    for (const Member &M : members(Record)) {
      Spelling += " " + M.Name.str() + "@" + itostr(M.FirstBit) + ":" + itostr(M.Bits);
      if (const DICompositeType *Inner = asRecord(element(M.Type)))
        Spelling += identity(Inner);
    }
    It->second = utohexstr(xxh3_64bits(Spelling));
  }
  return It->second;
}

static const char *kindName(const DIType *Type, Carries Carried) {
  if (Carried != Carries::Data)
    return Carried == Carries::Code ? "code" : "table";
  if (isPointer(Type))
    return "pointer";
  if (isArray(Type))
    return "array";
  if (isInteger(bare(Type)))
    return isSigned(Type) ? "signed" : "unsigned";
  return asRecord(Type) ? "record" : "other";
}

int64_t Types::index(const DIType *Type) {
  const DICompositeType *Record = asRecord(Type);
  if (!Record)
    return None;
  return Layouts.intern(Record, [&] {
    json::Array Rows;
    for (const Member &M : members(Record)) {
      const DICompositeType *Inner = asRecord(element(M.Type));
      index(Inner);
      // Whether a pointer leads to a table depends on what this file sees, and a layout must not.
      const char *Kind = kindName(M.Type, isCodePointer(M.Type) ? Carries::Code : Carries::Data);
      Rows.push_back(json::Array{text(M.Name), M.FirstBit, M.Bits, M.IsBitField, Kind,
                                 Inner ? identity(Inner) : name(pointee(element(M.Type))),
                                 Inner != nullptr});
    }
    return json::Array{identity(Record), name(Record), Paths.path(Record->getFile()),
                       sizeOf(Record), std::move(Rows)};
  });
}

json::Array Types::describe(const DIType *Type) {
  return json::Array{kindName(Type, carries(Type)), sizeOf(Type), index(pointee(Type)),
                     pointsToConst(Type)};
}

} // namespace bulkhead
