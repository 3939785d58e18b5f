// Lists the calls of allocators. A module's go through the monitor, as do those of the core that
// the policy shares. The result of any other is only reported.

#include "Types.h"

#include "llvm/ADT/SetVector.h"

namespace bulkhead {
namespace {

constexpr int None = -1;
constexpr unsigned MostArguments = 5;

bool fits(const CallInst &Call, const Allocator &Known) {
  auto IsNumber = [&](int Index) {
    return Index == None ||
           (Index < int(Call.arg_size()) && Call.getArgOperand(Index)->getType()->isIntegerTy());
  };
  bool ReturnsAddress = Call.getType()->isPointerTy() || Call.getType()->isIntegerTy(64);
  return ReturnsAddress && IsNumber(Known.Size) && IsNumber(Known.Flags);
}

void route(Unit &U, CallInst &Call, GlobalVariable &Site) {
  IRBuilder<> &Build = U.Build;
  Type *Word = Build.getInt64Ty(), *Pointer = Build.getPtrTy();
  Build.SetInsertPoint(&Call);
  SmallVector<Value *> Arguments{&Site};
  for (Value *Given : Call.args())
    Arguments.push_back(Given->getType()->isPointerTy() ? Build.CreatePtrToInt(Given, Word)
                                                        : Build.CreateZExt(Given, Word));
  Arguments.resize(1 + MostArguments, Build.getInt64(0));
  FunctionCallee Monitor =
      U.M.getOrInsertFunction(U.isModule() ? "bulkhead_alloc" : "bulkhead_alloc_shared", Pointer,
                              Pointer, Word, Word, Word, Word, Word);
  Call.replaceAllUsesWith(
      Build.CreateBitOrPointerCast(Build.CreateCall(Monitor, Arguments), Call.getType()));
  Call.eraseFromParent();
}

void report(Unit &U, CallInst &Call, GlobalVariable &Site, const Allocator &Known) {
  IRBuilder<> &Build = U.Build;
  Call.setTailCall(false);
  Build.SetInsertPoint(Call.getNextNode());
  Build.SetCurrentDebugLocation(Call.getDebugLoc());
  FunctionCallee Label =
      U.M.getOrInsertFunction("bulkhead_label_object", Build.getVoidTy(), Build.getPtrTy(),
                              Build.getPtrTy(), Build.getInt64Ty());
  Value *Size = Known.Size == None ? Build.getInt64(0) : Call.getArgOperand(Known.Size);
  Build.CreateCall(Label, {Build.CreateBitOrPointerCast(&Call, Build.getPtrTy()), &Site,
                           Build.CreateZExt(Size, Build.getInt64Ty())});
}

/// The struct that the code takes the new memory for, or null.
const DIType *structOf(Unit &U, CallInst &Call) {
  Views Known(U, *Call.getFunction());
  const DIType *Struct = Known.at(&Call);
  for (User *Use : Call.users())
    Struct = Struct ?: isa<PHINode>(Use) ? Known.at(Use) : nullptr;
  return Struct;
}

void listSite(Unit &U, CallInst &Call, const Allocator &Known) {
  // As in a policy, a site is the line that is outside all headers.
  const DILocation *Frame = Call.getDebugLoc();
  while (Frame && Frame->getInlinedAt() && Frame->getFilename().ends_with(".h"))
    Frame = Frame->getInlinedAt();
  StringRef Holder =
      Frame ? Frame->getScope()->getSubprogram()->getName() : Call.getFunction()->getName();
  unsigned Line = Frame ? Frame->getLine() : 0, Key = 0;
  // Line 0 stands for all of a function's sites.
  const auto &Listed = U.placementOf(Frame ? Frame->getFilename() : "").Sites;
  bool IsListed = false;
  for (unsigned Wanted : {0U, Line})
    if (auto Found = Listed.find((Holder + ":" + Twine(Wanted)).str()); Found != Listed.end())
      std::tie(IsListed, Key) = std::pair(true, Found->second);
  bool IsRouted = (U.isModule() || Key) && Call.arg_size() <= MostArguments;
  if (!IsRouted && !IsListed && Known.OnDemand)
    return;
  IRBuilder<> &Build = U.Build;
  GlobalVariable *Site =
      U.record(".bulkhead.sites",
               {Call.getCalledFunction(), U.string(Holder), Build.getInt32(Line),
                Build.getInt8(Known.Memory), Build.getInt8(Known.Size), Build.getInt8(Known.Flags),
                Build.getInt8(Key), shapeOf(U, structOf(U, Call))});
  if (IsRouted)
    route(U, Call, *Site);
  else if (!U.isModule())
    report(U, Call, *Site, Known);
}

} // namespace

/// Keeps each site apart: no two are merged, and a header's wrapper is inlined into each.
void prepareSites(Unit &U) {
  SetVector<Function *> Allocating;
  for (Function &F : U.M)
    if (U.asAllocator(&F))
      Allocating.insert(&F);
  for (size_t Next = 0; Next < Allocating.size(); ++Next)
    for (User *Use : Allocating[Next]->users()) {
      auto *Call = dyn_cast<CallInst>(Use);
      if (!Call || Call->getCalledFunction() != Allocating[Next])
        continue;
      Call->addFnAttr(Attribute::NoMerge);
      Function *Caller = Call->getFunction();
      const DISubprogram *Info = Caller->getSubprogram();
      if (Caller->hasLocalLinkage() && !Caller->hasFnAttribute(Attribute::NoInline) && Info &&
          Info->getFilename().ends_with(".h") && Allocating.insert(Caller))
        Caller->addFnAttr(Attribute::AlwaysInline);
    }
}

void listSites(Unit &U, Function &F) {
  for (Instruction &I : make_early_inc_range(instructions(F)))
    if (auto *Call = dyn_cast<CallInst>(&I))
      if (const Allocator *Known = U.asAllocator(Call->getCalledFunction()))
        fits(*Call, *Known) ? listSite(U, *Call, *Known)
                            : U.M.getContext().emitError(
                                  Call, Call->getCalledFunction()->getName() +
                                            " does not fit what the rules say of that allocator");
}

} // namespace bulkhead
