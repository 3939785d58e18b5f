// Has a module note each lock that it takes, with a function that gives it back, so that a call
// which fails can release what it holds. client/held.c in the monitor keeps the notes.
//
// Linux inlines many of these functions, so the notes are added before it is optimised.

#include "Unit.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

#include <deque>

namespace bulkhead {
namespace {

constexpr StringLiteral Took = "bulkhead_took", Gives = "bulkhead_gives";
constexpr StringLiteral ReleasePrefix = "bulkhead_release.";
constexpr int64_t MaxErrno = 4095;

bool isWord(const Type *T) { return T->isIntOrPtrTy(); }

/// For a function named `x_lock` or `lock_x`, and the other way round, the name of its counterpart.
std::string counterpart(StringRef Name, StringRef Word, StringRef Other) {
  SmallVector<StringRef> Words;
  Name.split(Words, '_');
  if (count(Words, Word) != 1)
    return "";
  *find(Words, Word) = Other;
  return join(Words, "_");
}

bool isPlainPair(const Function &Take, const Function *Give) {
  // RCU's readers, which have such names, only change the preemption count.
  return Give && !Take.getName().starts_with("__") && Take.isDeclaration() &&
         Give->isDeclaration() && Take.getFunctionType() == Give->getFunctionType() &&
         Take.getReturnType()->isVoidTy() && Take.arg_size() <= 1 &&
         all_of(Take.getFunctionType()->params(), isWord);
}

class Notes {
public:
  explicit Notes(Unit &U) : U(U), Build(U.Build), Word(U.Build.getInt64Ty()) {
    for (const Lock &Known : U.Kernel.Locks)
      add(Known);
    for (Function &F : U.M)
      if (Function *Give = U.M.getFunction(counterpart(F.getName(), "lock", "unlock"));
          !Takes.count(&F) && !Given.count(Give) && isPlainPair(F, Give))
        add(Derived.emplace_back(Lock{{F.getName().str()}, {Give->getName().str()}}));
  }

  void addTo(Function &F) {
    if (Takes.count(&F) || Given.count(&F))
      return;
    SmallVector<CallInst *> Calls;
    for (Instruction &I : instructions(F))
      if (auto *Call = dyn_cast<CallInst>(&I))
        Calls.push_back(Call);
    for (CallInst *Call : Calls)
      if (const Lock *Known = Takes.lookup(Call->getCalledFunction()))
        noteTake(*Call, *Known);
      else if (auto Found = Given.find(Call->getCalledFunction()); Found != Given.end())
        noteGive(*Call, *Found->second.first, Found->second.second);
  }

private:
  void add(const Lock &Known) {
    for (StringRef Name : concat<const std::string>(Known.Take, Known.Fallible))
      if (Function *F = U.M.getFunction(Name))
        Takes[F] = &Known;
    for (StringRef Name : Known.Give)
      if (Function *F = U.M.getFunction(Name))
        Given[F] = {&Known, 0};
    for (auto &[Name, Index] : Known.HandedTo)
      if (Function *F = U.M.getFunction(Name))
        Given[F] = {&Known, Index};
  }

  Value *asWord(Value *V) {
    if (!V || !isWord(V->getType()))
      return Build.getInt64(0);
    return V->getType()->isPointerTy() ? Build.CreatePtrToInt(V, Word) : Build.CreateZExt(V, Word);
  }

  /// A lock that no argument names, such as RTNL, is known by its function.
  Value *token(CallInst &Call, const Lock &Known, unsigned Index) {
    return Index < Call.arg_size() ? asWord(Call.getArgOperand(Index))
                                   : Build.getInt64(xxh3_64bits(Known.Give.front()) >> 33);
  }

  void note(StringRef Name, ArrayRef<Value *> Arguments) {
    SmallVector<Type *> Types(map_range(Arguments, [](Value *V) { return V->getType(); }));
    FunctionCallee Callee =
        U.M.getOrInsertFunction(Name, FunctionType::get(Build.getVoidTy(), Types, false));
    // The inliner must weigh the function as it would without the note.
    cast<Function>(Callee.getCallee())->addFnAttr("call-inline-cost", "0");
    Build.CreateCall(Callee, Arguments)->setDoesNotThrow();
  }

  /// Returns a function that calls the first of a lock's releases that this file has, or null.
  Constant *releaseOf(const Lock &Known, Function &Model) {
    auto IsHere = [&](const std::string &Name) { return U.M.getFunction(Name); };
    auto Name = find_if(Known.Give, IsHere);
    if (Name == Known.Give.end())
      return Constant::getNullValue(Build.getPtrTy());
    if (Function *Made = U.M.getFunction((ReleasePrefix + *Name).str()))
      return Made;
    Function *Give = U.M.getFunction(*Name);
    Function *Release = Function::Create(FunctionType::get(Build.getVoidTy(), {Word, Word}, false),
                                         GlobalValue::InternalLinkage, ReleasePrefix + *Name, U.M);
    for (Attribute Each : Model.getAttributes().getFnAttrs())
      if (Each.isStringAttribute()
              ? Each.getKindAsString() != "fentry-call"
              : is_contained({Attribute::NoUnwind, Attribute::NoRedZone,
                              Attribute::FnRetThunkExtern, Attribute::NullPointerIsValid},
                             Each.getKindAsEnum()))
        Release->addFnAttr(Each);
    Release->setAlignment(Model.getAlign());
    IRBuilder<> Body(BasicBlock::Create(U.M.getContext(), "", Release));
    SmallVector<Value *> Arguments;
    for (Argument &Wanted : Give->args()) {
      Value *Kept = Release->getArg(std::min(Wanted.getArgNo(), 1U));
      Arguments.push_back(Wanted.getType()->isPointerTy()
                              ? Body.CreateIntToPtr(Kept, Wanted.getType())
                              : Body.CreateTrunc(Kept, Wanted.getType()));
    }
    Body.CreateCall(Give, Arguments);
    Body.CreateRetVoid();
    return Release;
  }

  Value *isSuccess(CallInst &Call) {
    return Call.getType()->isPointerTy()
               ? Build.CreateICmpULT(asWord(&Call), Build.getInt64(-MaxErrno))
               : Build.CreateIsNull(&Call);
  }

  void noteTake(CallInst &Call, const Lock &Known) {
    StringRef Name = Call.getCalledFunction()->getName();
    bool IsTry = Name.contains("trylock");
    Build.SetInsertPoint(Call.getNextNode());
    if (IsTry ? Call.getType()->isIntegerTy()
              : isWord(Call.getType()) && is_contained(Known.Fallible, Name)) {
      Instruction *Next = Call.getNextNode();
      Value *IsTaken = IsTry ? Build.CreateIsNotNull(&Call) : isSuccess(Call);
      Build.SetInsertPoint(SplitBlockAndInsertIfThen(IsTaken, Next, false));
    }
    Build.SetCurrentDebugLocation(Call.getDebugLoc());
    bool IsPair = Call.arg_size() > 1 && Call.getArgOperand(1)->getType()->isPointerTy();
    note(Took,
         {Known.ByResult ? asWord(&Call) : token(Call, Known, 0),
          asWord(IsPair ? Call.getArgOperand(1) : &Call), releaseOf(Known, *Call.getFunction())});
  }

  void noteGive(CallInst &Call, const Lock &Known, unsigned Index) {
    Build.SetInsertPoint(&Call);
    note(Gives, {token(Call, Known, Index), Build.getInt64(Known.HandedTo.empty())});
  }

  Unit &U;
  IRBuilder<> &Build;
  Type *Word;
  std::deque<Lock> Derived;
  DenseMap<const Function *, const Lock *> Takes;
  /// With the argument that is the lock.
  DenseMap<const Function *, std::pair<const Lock *, unsigned>> Given;
};

} // namespace

void noteLocks(Unit &U) {
  if (!U.isModule() && U.placement().Lent.empty())
    return;
  Notes Adding(U);
  for (Function *F : SmallVector<Function *>(make_pointer_range(U.M)))
    Adding.addTo(*F);
}

bool isRelease(const Value &F) { return F.getName().starts_with(ReleasePrefix); }

void dropLockNotes(Unit &U, const SetVector<Function *> &Lent) {
  for (StringRef Name : {Took, Gives})
    if (Function *Note = U.M.getFunction(Name))
      for (User *Use : make_early_inc_range(Note->users()))
        if (auto *Call = cast<CallInst>(Use); !Lent.contains(Call->getFunction()))
          Call->eraseFromParent();
  for (Function &F : make_early_inc_range(U.M))
    if (isRelease(F) && F.use_empty())
      F.eraseFromParent();
}

} // namespace bulkhead
