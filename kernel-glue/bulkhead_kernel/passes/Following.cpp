// Has the monitor check where the core writes through a pointer that a module could have forged:
// one that it has loaded from a struct that lies in a class. client/following.c has the rule.

#include "Types.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

namespace bulkhead {
namespace {

/// As in the monitor's objects/frames.h.
constexpr unsigned PageShift = 12, FrameBytes = 8, ProtectedOffset = 7;

bool isConst(const DIType *Type) {
  return Type != bare(Type) && (Type->getTag() == dwarf::DW_TAG_const_type ||
                                isConst(cast<DIDerivedType>(Type)->getBaseType()));
}

/// What is known of a loaded word.
struct Origin {
  bool IsExposed = false;
  /// The members that lie there, which are several in a union.
  SmallPtrSet<const DIType *, 2> Pointees;
};

/// The writes through one pointer that one check stands for.
struct Writes {
  Value *Pointer;
  std::string Type;
  SmallVector<Use *> Addresses;
  /// From the pointer, if all offsets are constant; else there is one write, of `Size` bytes.
  int64_t Low, High;
  Value *Size;
};

class Follower {
public:
  Follower(Unit &U, Function &F) : U(U), Known(U, F) {
    for (BasicBlock &Block : F) {
      Open.clear();
      for (Instruction &I : Block)
        visit(I);
    }
    for (Writes &Each : All)
      check(Each);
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

  /// Its struct, `*` and a struct for a pointer to a pointer, "" for bytes; or nothing if unknown.
  std::optional<std::string> typeOf(Value *Pointer, bool IsCopy) {
    auto *Load = dyn_cast<LoadInst>(Pointer);
    Origin From = Load ? originOf(*Load) : Origin();
    const DIType *Pointee = From.Pointees.size() == 1 ? *From.Pointees.begin() : Known.at(Pointer);
    if (!bare(Pointee))
      return IsCopy && From.Pointees.empty() ? std::optional<std::string>("") : std::nullopt;
    const DIDerivedType *Inner = asPointer(Pointee);
    return Inner ? "*" + structName(Inner->getBaseType()) : structName(Pointee);
  }

  void note(Use &Address, Value *Size) {
    if (!Address->getType()->isPointerTy() || Address->getType()->getPointerAddressSpace())
      return;
    Value *Pointer = getUnderlyingObject(Address, 0);
    if (none_of(loadsOf(Pointer), [&](LoadInst *Load) { return originOf(*Load).IsExposed; }))
      return;
    std::optional<std::string> Type = typeOf(Pointer, isa<MemIntrinsic>(Address.getUser()));
    auto *Load = dyn_cast<LoadInst>(Pointer);
    // A callee is taken to write a struct, and other memory unless that is declared constant.
    if (!Type || (!Size && Type->empty() && (!Load || any_of(originOf(*Load).Pointees, isConst))))
      return;
    Size = Size ?: U.Build.getInt64(1);
    auto [Base, Offset] = splitOffset(U, Address);
    auto *Fixed = dyn_cast<ConstantInt>(Size);
    if (Base != Pointer || !Fixed)
      return All.push_back({Pointer, *Type, {&Address}, 0, 0, Size});
    auto [Place, IsNew] = Open.try_emplace(Pointer, All.size());
    if (IsNew)
      All.push_back({Pointer, *Type, {}, Offset, Offset, nullptr});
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

  /// Most writes are to a page that holds nothing protected, and before another of those. This
  /// ends the block with that test, and returns the end of a new one for all other writes.
  Instruction *unlessPlain(Value *Start, Instruction *Before) {
    IRBuilder<> &Build = U.Build;
    Type *Word = Build.getInt64Ty(), *Byte = Build.getInt8Ty();
    auto Read = [&](StringRef Name, Type *As) {
      auto *Variable = cast<GlobalValue>(U.M.getOrInsertGlobal(Name, As));
      Variable->setDSOLocal(true);
      return Build.CreateLoad(As, Variable);
    };
    MDNode *Usually = MDBuilder(U.M.getContext()).createLikelyBranchWeights();
    Value *Offset = Build.CreateSub(Build.CreatePtrToInt(Start, Word), Read("bulkhead_ram", Word));
    Value *Frame = Build.CreateLShr(Offset, PageShift);
    Value *IsRam = Build.CreateICmpULT(Frame, Read("bulkhead_nr_frames", Word));
    Instruction *InRam, *Other;
    SplitBlockAndInsertIfThenElse(IsRam, Before, &InRam, &Other, Usually);
    Build.SetInsertPoint(InRam);
    Value *Record = Build.CreateGEP(ArrayType::get(Byte, FrameBytes),
                                    Read("bulkhead_frames", Build.getPtrTy()), Frame);
    auto Flag = [&](unsigned At) {
      return Build.CreateLoad(Byte, Build.CreatePtrAdd(Record, Build.getInt64(At)));
    };
    Value *Flags = Build.CreateOr(Flag(ProtectedOffset), Flag(FrameBytes + ProtectedOffset));
    Build.CreateCondBr(Build.CreateIsNull(Flags), Before->getParent(), Other->getParent(), Usually);
    InRam->eraseFromParent();
    return Other;
  }

  /// The monitor answers with the address to write, which is a harmless one if it refuses.
  void check(Writes &Each) {
    IRBuilder<> &Build = U.Build;
    Type *Address = Build.getPtrTy(), *Word = Build.getInt64Ty();
    Value *Source = Loaded.of(Each.Pointer);
    Use &First = *Each.Addresses[0];
    auto *Write = cast<Instruction>(First.getUser());
    Build.SetInsertPoint(Write);
    Value *Start = Each.Size ? First : Build.CreatePtrAdd(Each.Pointer, Build.getInt64(Each.Low));
    Value *Size =
        Each.Size ? Build.CreateZExt(Each.Size, Word) : Build.getInt64(Each.High - Each.Low);
    auto *Fixed = dyn_cast<ConstantInt>(Size);
    bool IsSmall = Fixed && Fixed->getZExtValue() <= 1 << PageShift;
    Build.SetInsertPoint(IsSmall ? unlessPlain(Start, Write) : Write);
    Instruction *Checked =
        Build.CreateCall(U.M.getOrInsertFunction("bulkhead_follow", Address, Address, Word, Address,
                                                 Address, Address),
                         {Start, Size, Source, Each.Pointer, U.string(Each.Type)});
    Build.SetInsertPoint(Write);
    if (IsSmall) {
      PHINode *Either = Build.CreatePHI(Address, 2);
      for (BasicBlock *From : predecessors(Write->getParent()))
        Either->addIncoming(From == Checked->getParent() ? Checked : Start, From);
      Checked = Either;
    }
    for (Use *Written : Each.Addresses) {
      int64_t Offset = Each.Size ? 0 : splitOffset(U, *Written).second - Each.Low;
      Written->set(Build.CreatePtrAdd(Checked, Build.getInt64(Offset)));
    }
  }

  Unit &U;
  Views Known;
  Sources Loaded;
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
