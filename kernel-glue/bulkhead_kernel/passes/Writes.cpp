// Has the monitor check the writes that Following.cpp has found. client/following.c has the rule.

#include "Following.h"
#include "Types.h"

#include "llvm/IR/MDBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

namespace bulkhead {
namespace {

/// As in the monitor's objects/contents.h and state/layout.h.
constexpr unsigned HoldsProtected = 1, HoldsTypes = 2;
constexpr unsigned PageShift = 12, RootPages = 40, RootNrPages = 48, PageBytes = 16, PageTag = 12;

class Checker {
public:
  explicit Checker(Unit &U) : U(U) {}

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
    if (IsSmall)
      skipUsual(Each.To, Start, Source, Write);
    Instruction *Checked =
        Build.CreateCall(U.M.getOrInsertFunction("bulkhead_follow", Address, Address, Word, Address,
                                                 Address, Address),
                         {Start, Size, Source, Each.Pointer, labelOf(Each.To)});
    Build.SetInsertPoint(Write);
    if (IsSmall) {
      // The call's block leads here by way of any that the second test has added.
      BasicBlock *Asked = Checked->getParent();
      while (Asked->getSingleSuccessor() != Write->getParent())
        Asked = Asked->getSingleSuccessor();
      PHINode *Either = Build.CreatePHI(Address, 2);
      for (BasicBlock *From : predecessors(Write->getParent()))
        Either->addIncoming(From == Asked ? Checked : Start, From);
      Checked = Either;
    }
    for (Use *Written : Each.Addresses) {
      int64_t Offset = Each.Size ? 0 : splitOffset(U, *Written).second - Each.Low;
      Written->set(Build.CreatePtrAdd(Checked, Build.getInt64(Offset)));
    }
  }

private:
  Value *read(StringRef Variable, unsigned Offset = 0) {
    auto *Start = cast<GlobalValue>(U.M.getOrInsertGlobal(Variable, U.Build.getInt8Ty()));
    Start->setDSOLocal(true);
    return U.Build.CreateLoad(U.Build.getInt64Ty(),
                              U.Build.CreatePtrAdd(Start, U.Build.getInt64(Offset)));
  }

  /// Goes straight on to `Write` if an address is in one of the first `Count` pages of RAM, and a
  /// test of that page's number holds. Leaves the builder in a new block for all other cases.
  void skipIf(Value *Address, Value *Count, function_ref<Value *(Value *)> Test,
              Instruction *Write) {
    IRBuilder<> &Build = U.Build;
    Instruction *Before = &*Build.GetInsertPoint(), *InRam, *Other;
    MDNode *Usually = MDBuilder(U.M.getContext()).createLikelyBranchWeights();
    Value *Offset =
        Build.CreateSub(Build.CreatePtrToInt(Address, Build.getInt64Ty()), read("bulkhead_ram"));
    Value *Frame = Build.CreateLShr(Offset, PageShift);
    SplitBlockAndInsertIfThenElse(Build.CreateICmpULT(Frame, Count), Before, &InRam, &Other,
                                  Usually);
    Build.SetInsertPoint(InRam);
    Build.CreateCondBr(Test(Frame), Write->getParent(), Other->getParent(), Usually);
    InRam->eraseFromParent();
    Build.SetInsertPoint(Other);
  }

  Value *halfWordAt(Value *Table, Value *Offset) {
    IRBuilder<> &Build = U.Build;
    Value *Place = Build.CreatePtrAdd(Build.CreateIntToPtr(Table, Build.getPtrTy()), Offset);
    return Build.CreateAlignedLoad(Build.getInt16Ty(), Place, Align(1));
  }

  /// Most writes are to a page that holds nothing to look at, and before one that holds nothing
  /// protected. This leaves the builder in a new block for the rest.
  void skipUsual(const Expected &To, Value *Start, Value *Source, Instruction *Write) {
    IRBuilder<> &Build = U.Build;
    auto IsPlain = [&](Value *Frame) {
      unsigned Bits = HoldsProtected << 8 | HoldsProtected | (To.Base ? HoldsTypes : 0);
      return Build.CreateIsNull(
          Build.CreateAnd(halfWordAt(read("bulkhead_contents"), Frame), Bits));
    };
    auto IsCores = [&](Value *Frame) {
      Value *Tag = Build.CreateAdd(Build.CreateMul(Frame, Build.getInt64(PageBytes)),
                                   Build.getInt64(PageTag));
      return Build.CreateIsNull(halfWordAt(read("bulkhead_root", RootPages), Tag));
    };
    skipIf(Start, read("bulkhead_nr_frames"), IsPlain, Write);
    if (To.IsLink)
      skipIf(Source, read("bulkhead_root", RootNrPages), IsCores, Write);
  }

  Constant *labelOf(const Expected &To) {
    Constant *Base = To.Base ? U.string(*To.Base) : Constant::getNullValue(U.Build.getPtrTy());
    Constant *Content = ConstantStruct::getAnon({U.string(To.Type), Base});
    for (User *Use : Content->users())
      if (auto *Earlier = dyn_cast<GlobalVariable>(Use))
        return Earlier;
    return new GlobalVariable(U.M, Content->getType(), /*isConstant=*/true,
                              GlobalValue::PrivateLinkage, Content, "bulkhead.pointee");
  }

  Unit &U;
  Sources Loaded;
};

} // namespace

void checkWrites(Unit &U, MutableArrayRef<Writes> All) {
  Checker Checks(U);
  for (Writes &Each : All)
    Checks.check(Each);
}

} // namespace bulkhead
