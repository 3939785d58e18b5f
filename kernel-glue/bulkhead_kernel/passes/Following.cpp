// Finds where the core writes through a pointer that a module could have forged: one that it has
// loaded from a struct that lies in a class.

#include "Following.h"
#include "Types.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"

namespace bulkhead {
namespace {

bool isConst(const DIType *Type) {
  return Type != bare(Type) && (Type->getTag() == dwarf::DW_TAG_const_type ||
                                isConst(cast<DIDerivedType>(Type)->getBaseType()));
}

/// What is known of a loaded word.
struct Origin {
  bool IsExposed = false, IsToVoid = false;
  /// The members that lie there, which are several in a union.
  SmallPtrSet<const DIType *, 2> Pointees;
};

/// For a pointer whose member declares what it leads to. The type is vague if Linux often takes
/// one such for another, as with numbers, handles and the headers of packets.
Expected declaredAs(const DIType *Pointee, std::string Name) {
  const DIDerivedType *Inner = asPointer(Pointee);
  const DIType *Struct = Inner ? Inner->getBaseType() : Pointee;
  if (!Inner && isa<DIBasicType>(bare(Pointee)) && bytesOf(Pointee) == 1 &&
      cast<DIBasicType>(bare(Pointee))->getEncoding() != dwarf::DW_ATE_boolean)
    return {"", ""};
  if (!asStruct(Struct) || bare(Struct)->getTag() == dwarf::DW_TAG_union_type ||
      structName(Struct).empty() || !hasPointers(Struct))
    return {Name};
  bool IsLink = linkOf(asStruct(Struct)) == structName(Struct);
  if (Inner)
    return IsLink ? Expected{Name, Name, true} : Expected{Name};
  return {Name, structName(baseOf(Struct)), IsLink};
}

class Follower {
public:
  Follower(Unit &U, Function &F) : U(U), Known(U, F) {
    for (BasicBlock &Block : F) {
      Open.clear();
      for (Instruction &I : Block)
        visit(I);
    }
    checkWrites(U, All);
  }

private:
  void descend(const DIType *Type, int64_t Offset, bool IsExposed, Origin &Found) {
    const DIType *Element = elementOf(Type);
    if (Offset < 0 || !bytesOf(Element) || (bytesOf(Type) && uint64_t(Offset) >= bytesOf(Type)))
      return;
    Offset %= bytesOf(Element);
    if (const DICompositeType *Struct = asStruct(Element)) {
      IsExposed |= U.isExposed(structName(Element));
      for (const DIDerivedType *Member : membersOf(*Struct))
        descend(Member->getBaseType(), Offset - Member->getOffsetInBits() / 8, IsExposed, Found);
      return;
    }
    Found.IsExposed |= IsExposed;
    if (const DIDerivedType *Pointer = asPointer(Element); Pointer && Pointer->getBaseType())
      Found.Pointees.insert(Pointer->getBaseType());
    else
      Found.IsToVoid |= Pointer != nullptr;
  }

  /// What a forged pointer leads to may be forged too.
  Origin originOf(LoadInst &Load) {
    if (auto [Earlier, IsNew] = Origins.try_emplace(&Load); !IsNew)
      return Earlier->second;
    auto [Base, Offset] = splitOffset(U, Load.getPointerOperand());
    Origin Found, Outer;
    if (auto *Earlier = dyn_cast<LoadInst>(Base))
      Outer = originOf(*Earlier);
    for (Views::View Each : Known.of(Base))
      descend(Each.Struct, Offset - Each.Start, Outer.IsExposed, Found);
    if (Known.of(Base).empty() && Outer.Pointees.size() == 1)
      descend(*Outer.Pointees.begin(), Offset, Outer.IsExposed, Found);
    return Origins[&Load] = Found;
  }

  /// Returns nothing if that is not known.
  std::optional<Expected> expected(Value *Pointer, const MemIntrinsic *Copy) {
    auto *Load = dyn_cast<LoadInst>(Pointer);
    Origin From = Load ? originOf(*Load) : Origin();
    const DIType *Pointee = From.Pointees.size() == 1 ? *From.Pointees.begin() : Known.at(Pointer);
    if (!bare(Pointee)) {
      if (!Copy || !From.Pointees.empty())
        return std::nullopt;
      // One of a fixed size may be the assignment of any struct.
      return From.IsToVoid && !isa<Constant>(Copy->getLength()) ? Expected{"", ""} : Expected{""};
    }
    const DIDerivedType *Inner = asPointer(Pointee);
    std::string Name = Inner ? "*" + structName(Inner->getBaseType()) : structName(Pointee);
    return From.Pointees.size() == 1 && !From.IsToVoid ? declaredAs(Pointee, Name) : Expected{Name};
  }

  void note(Use &Address, Value *Size) {
    if (!Address->getType()->isPointerTy() || Address->getType()->getPointerAddressSpace())
      return;
    Value *Pointer = getUnderlyingObject(Address, 0);
    if (none_of(loadsOf(Pointer), [&](LoadInst *Load) { return originOf(*Load).IsExposed; }))
      return;
    std::optional<Expected> To = expected(Pointer, dyn_cast<MemIntrinsic>(Address.getUser()));
    auto *Load = dyn_cast<LoadInst>(Pointer);
    // A callee is taken to write a struct, and other memory unless that is declared constant.
    if (!To || (!Size && To->Type.empty() && (!Load || any_of(originOf(*Load).Pointees, isConst))))
      return;
    Size = Size ?: U.Build.getInt64(1);
    auto [Base, Offset] = splitOffset(U, Address);
    auto *Fixed = dyn_cast<ConstantInt>(Size);
    if (Base != Pointer || !Fixed)
      return All.push_back({Pointer, *To, {&Address}, 0, 0, Size});
    auto [Place, IsNew] = Open.try_emplace(Pointer, All.size());
    if (IsNew)
      All.push_back({Pointer, *To, {}, Offset, Offset, nullptr});
    Writes &Same = All[Place->second];
    Same.Addresses.push_back(&Address);
    Same.Low = std::min(Same.Low, Offset);
    Same.High = std::max(Same.High, Offset + Fixed->getSExtValue());
  }

  Value *sizeOf(Type *Stored) {
    return U.Build.getInt64(U.M.getDataLayout().getTypeStoreSize(Stored));
  }

  void visitAssembly(CallBase &Call) {
    unsigned Operand = 0;
    for (const auto &Constraint : cast<InlineAsm>(Call.getCalledOperand())->ParseConstraints()) {
      if (Constraint.Type == InlineAsm::isOutput && Constraint.isIndirect)
        note(Call.getArgOperandUse(Operand), sizeOf(Call.getParamElementType(Operand)));
      Operand += Constraint.hasArg();
    }
  }

  void visit(Instruction &I) {
    auto *Call = dyn_cast<CallBase>(&I);
    if (auto *Store = dyn_cast<StoreInst>(&I))
      note(Store->getOperandUse(1), sizeOf(Store->getValueOperand()->getType()));
    else if (auto *Copy = dyn_cast<MemIntrinsic>(&I))
      note(Copy->getRawDestUse(), Copy->getLength());
    else if (Call && Call->isInlineAsm())
      visitAssembly(*Call);
    else if (Call && !isa<IntrinsicInst>(I) && !Call->onlyReadsMemory())
      for (Use &Argument : Call->args())
        if (!Call->onlyReadsMemory(Argument.getOperandNo()) &&
            !Call->isByValArgument(Argument.getOperandNo()))
          note(Argument, nullptr);
  }

  Unit &U;
  Views Known;
  DenseMap<LoadInst *, Origin> Origins;
  std::vector<Writes> All;
  /// For each pointer, its check in this block.
  DenseMap<Value *, size_t> Open;
};

} // namespace

void checkFollowing(Unit &U, Function &F) {
  // No policy is loaded while the kernel starts.
  if (!callsNothing(F) && F.getSection() != ".init.text")
    Follower(U, F);
}

} // namespace bulkhead
