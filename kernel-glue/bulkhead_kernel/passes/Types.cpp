// Reads types from the debug info, and lists which structs lie in each object.

#include "Types.h"

#include "llvm/BinaryFormat/Dwarf.h"

namespace bulkhead {

const DIType *bare(const DIType *Type) {
  while (auto *Derived = dyn_cast_or_null<DIDerivedType>(Type)) {
    if (Derived->getTag() == dwarf::DW_TAG_pointer_type)
      break;
    Type = Derived->getBaseType();
  }
  return Type;
}

const DICompositeType *asStruct(const DIType *Type) {
  auto *Whole = dyn_cast_or_null<DICompositeType>(bare(Type));
  bool IsStruct = Whole && (Whole->getTag() == dwarf::DW_TAG_structure_type ||
                            Whole->getTag() == dwarf::DW_TAG_union_type);
  return IsStruct ? Whole : nullptr;
}

const DIDerivedType *asPointer(const DIType *Type) {
  return dyn_cast_or_null<DIDerivedType>(bare(Type));
}

SmallVector<const DIDerivedType *> membersOf(const DICompositeType &Struct) {
  SmallVector<const DIDerivedType *> Members;
  for (const DINode *Element : Struct.getElements())
    if (auto *Member = dyn_cast<DIDerivedType>(Element); Member && !Member->isBitField())
      Members.push_back(Member);
  return Members;
}

uint64_t bytesOf(const DIType *Type) { return bare(Type) ? bare(Type)->getSizeInBits() / 8 : 0; }

const DIType *elementOf(const DIType *Type) {
  bool IsArray = bare(Type) && bare(Type)->getTag() == dwarf::DW_TAG_array_type;
  return IsArray ? elementOf(cast<DICompositeType>(bare(Type))->getBaseType()) : Type;
}

std::pair<Value *, int64_t> splitOffset(Unit &U, Value *Address) {
  if (!Address->getType()->isPointerTy())
    return {Address, 0};
  APInt Offset(64, 0);
  Value *Base = Address->stripAndAccumulateConstantOffsets(U.M.getDataLayout(), Offset, true);
  return {Base, Offset.getSExtValue()};
}

Views::Views(Unit &U, Function &F) {
  for (Instruction &I : instructions(F))
    for (DbgVariableRecord &Record : filterDbgVars(I.getDbgRecordRange())) {
      const DIDerivedType *Pointer = asPointer(Record.getVariable()->getType());
      if (!Pointer || !asStruct(Pointer->getBaseType()) || Record.isDbgDeclare() ||
          Record.isKillLocation() || Record.hasArgList())
        continue;
      // Where the optimiser has removed an addition, that is left in the expression.
      const DIExpression *Sum = Record.getExpression();
      SmallVector<uint64_t, 2> Rest;
      int64_t Start = 0;
      if (Sum->getNumElements() && (!Sum->isImplicit() || Sum->isFragment() ||
                                    !Sum->extractLeadingOffset(Start, Rest) || Rest.size() != 1))
        continue;
      auto [Base, Offset] = splitOffset(U, Record.getVariableLocationOp(0));
      auto IsSame = [&, At = Start + Offset](View Known) {
        return Known.Start == At && asStruct(Known.Struct) == asStruct(Pointer->getBaseType());
      };
      if (none_of(Found[Base], IsSame))
        Found[Base].push_back({Pointer->getBaseType(), Start + Offset});
    }
}

ArrayRef<Views::View> Views::of(const Value *V) const {
  auto Known = Found.find(V);
  return Known == Found.end() ? ArrayRef<View>() : Known->second;
}

const DIType *Views::at(const Value *V) const {
  const DIType *Largest = nullptr;
  for (View Each : of(V))
    if (!Each.Start && (!Largest || bytesOf(Each.Struct) > bytesOf(Largest)))
      Largest = Each.Struct;
  return Largest;
}

constexpr uint64_t LargestLink = 3 * 8;

std::string linkOf(const DICompositeType *Struct) {
  if (Struct && bytesOf(Struct) <= LargestLink)
    for (const DIDerivedType *Member : membersOf(*Struct))
      if (const DIDerivedType *Pointer = asPointer(Member))
        return structName(Pointer->getBaseType());
  return "";
}

const DIType *baseOf(const DIType *Struct) {
  for (const DIDerivedType *Member : membersOf(*asStruct(Struct))) {
    const DIType *First = Member->getBaseType();
    if (Member->getOffsetInBits() || !asStruct(First) || bytesOf(First) <= LargestLink)
      continue;
    if (const DIType *Base = baseOf(First); !structName(Base).empty())
      return Base;
  }
  return Struct;
}

bool hasPointers(const DIType *Type) {
  const DICompositeType *Struct = asStruct(elementOf(Type));
  auto Has = [](const DIDerivedType *Member) { return hasPointers(Member->getBaseType()); };
  return Struct ? any_of(membersOf(*Struct), Has) : asPointer(elementOf(Type)) != nullptr;
}

Constant *shapeOf(Unit &U, const DIType *Type) {
  IRBuilder<> &Build = U.Build;
  Constant *None = ConstantPointerNull::get(Build.getPtrTy());
  if (!bytesOf(Type))
    return None;
  const DICompositeType *Struct = asStruct(Type);
  if (Constant *Known = U.Shapes.lookup(bare(Type)))
    return Known;
  SmallVector<Constant *> Members;
  auto Add = [&](const DIType *Member, uint64_t Offset) {
    const DIType *Element = elementOf(Member);
    bool IsBytes = Element != Member && !asStruct(Element) && !asPointer(Element);
    if (IsBytes || (asStruct(Element) && bytesOf(Element)))
      Members.append({Build.getInt32(Offset), Build.getInt32(bytesOf(Member) ?: INT32_MAX),
                      IsBytes ? None : shapeOf(U, Element)});
  };
  if (!Struct)
    Add(Type, 0);
  else
    for (const DIDerivedType *Member : membersOf(*Struct))
      Add(Member->getBaseType(), Member->getOffsetInBits() / 8);
  Members.insert(Members.begin(),
                 {U.string(Struct ? structName(Type) : ""), U.string(linkOf(Struct)),
                  Build.getInt32(bytesOf(Type)), Build.getInt32(Members.size() / 3)});
  Constant *Content = ConstantStruct::getAnon(Members);
  return U.Shapes[bare(Type)] =
             new GlobalVariable(U.M, Content->getType(), /*isConstant=*/true,
                                GlobalValue::PrivateLinkage, Content, "bulkhead.shape");
}

} // namespace bulkhead
