// Has the monitor check a function pointer that was loaded from memory, before it is called.
//
// Only unoptimised code says which member a load reads, so each call gets a mark then. A mark
// changes no value, and becomes a check once the optimiser has found the pointers that are
// constant.

#include "Unit.h"

#include "llvm/IR/Dominators.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"

namespace bulkhead {
namespace {

constexpr StringLiteral Mark = "bulkhead.mark";
/// How many callers a pointer that is a parameter is followed to.
constexpr unsigned MostCallers = 2;
/// As in `bulkhead_pointer_label`, whose number of rows comes last.
constexpr unsigned KnownTargets = 4, RowsOffset = 8 * KnownTargets + 20;

/// The policy's name for a struct; empty if it has none, since its members count as its parent's.
std::string policyName(const StructType &Struct) {
  auto [Kind, Rest] = (Struct.hasName() ? Struct.getName() : "").split('.');
  StringRef Name = Rest.split('.').first;
  return Name.empty() || Name == "anon" ? "" : (Kind + " " + Name).str();
}

/// The innermost struct with a name that a type starts with. Clang writes no step to a variable's
/// first member.
std::string firstStruct(Type *Outer) {
  if (!Outer->isAggregateType() || !Outer->getNumContainedTypes())
    return "";
  std::string Inner = firstStruct(Outer->getContainedType(0));
  return Inner.empty() && Outer->isStructTy() ? policyName(*cast<StructType>(Outer)) : Inner;
}

GlobalVariable *newRecord(Unit &U, StringRef Struct = "", uint64_t Offset = 0) {
  Constant *Known = Constant::getNullValue(ArrayType::get(U.Build.getPtrTy(), KnownTargets));
  return U.blank(".bulkhead.pointers", {Known, U.string(Struct), U.Build.getInt64(Offset),
                                        U.Build.getInt32(0), U.Build.getInt32(0)});
}

class Marker {
public:
  explicit Marker(Unit &U) : U(U) {}

  void mark(Value *Pointer, Instruction *Before, unsigned Callers = 0) {
    if (auto *Parameter = dyn_cast<Argument>(Pointer); Parameter && Callers < MostCallers)
      return markCallers(*Parameter, Callers + 1);
    Value *Record = recordOf(Pointer);
    if (!Record)
      return;
    LLVMContext &Context = U.M.getContext();
    Type *Address = U.Build.getPtrTy();
    FunctionCallee Declared = U.M.getOrInsertFunction(Mark, U.Build.getVoidTy(), Address, Address);
    auto *Callee = cast<Function>(Declared.getCallee());
    Callee->setOnlyAccessesInaccessibleMemory();
    Callee->setDoesNotThrow();
    Callee->setWillReturn();
    // The inliner must weigh the function as it would without the mark.
    Callee->addFnAttr(Attribute::get(Context, "call-inline-cost", "0"));
    U.Build.SetInsertPoint(Before);
    U.Build.CreateCall(Callee, {Record, Pointer});
  }

  static void promoteLocals(Function &F) {
    SmallVector<AllocaInst *> Locals;
    for (Instruction &I : F.getEntryBlock())
      if (auto *Local = dyn_cast<AllocaInst>(&I); Local && isAllocaPromotable(Local))
        Locals.push_back(Local);
    if (Locals.empty())
      return;
    DominatorTree Tree(F);
    PromoteMemToReg(Locals, Tree);
  }

private:
  void markCallers(Argument &Parameter, unsigned Callers) {
    Function *F = Parameter.getParent();
    for (User *Use : SmallVector<User *>(F->users()))
      if (auto *Call = dyn_cast<CallInst>(Use); Call && Call->getCalledFunction() == F) {
        promoteLocals(*Call->getFunction());
        mark(Call->getArgOperand(Parameter.getArgNo()), Call, Callers);
      }
  }

  /// Finds the innermost struct with a name that an address is a member of, or else its variable.
  /// All elements of an array count as the first.
  GlobalVariable *recordAt(Value *Address) {
    uint64_t Offset = 0;
    if (auto *Variable = dyn_cast<GlobalVariable>(Address))
      if (std::string Name = firstStruct(Variable->getValueType()); !Name.empty())
        return newRecord(U, Name);
    while (auto *Gep = dyn_cast<GEPOperator>(Address)) {
      SmallVector<std::pair<StructType *, Value *>> Steps;
      for (auto Step = std::next(gep_type_begin(Gep)); Step != gep_type_end(Gep); ++Step)
        Steps.emplace_back(Step.getStructTypeOrNull(), Step.getOperand());
      if (Steps.empty())
        return nullptr;
      for (auto [Struct, Index] : reverse(Steps)) {
        if (!Struct)
          continue;
        Offset += U.M.getDataLayout().getStructLayout(Struct)->getElementOffset(
            cast<ConstantInt>(Index)->getZExtValue());
        if (std::string Name = policyName(*Struct); !Name.empty())
          return newRecord(U, Name, Offset);
      }
      Address = Gep->getPointerOperand();
    }
    return isa<GlobalVariable>(Address) && !Offset ? newRecord(U, Address->getName()) : nullptr;
  }

  /// The record of the member that a value came from, chosen as the value is; null if there is
  /// none.
  Value *recordOf(Value *Pointer) {
    if (auto *Load = dyn_cast<LoadInst>(Pointer))
      return recordAt(Load->getPointerOperand());
    auto *Choice = dyn_cast<PHINode>(Pointer);
    if (!Choice)
      return nullptr;
    if (Value *Known = Choices.lookup(Choice))
      return Known;
    auto *Records = PHINode::Create(Choice->getType(), 0, "", Choice->getIterator());
    Choices[Choice] = Records;
    for (auto [Value, Block] : zip(Choice->incoming_values(), Choice->blocks())) {
      // A block that leads here twice must give the same value both times.
      int Earlier = Records->getBasicBlockIndex(Block);
      auto *Record = Earlier < 0 ? recordOf(Value) : Records->getIncomingValue(Earlier);
      Records->addIncoming(Record ? Record : newRecord(U), Block);
    }
    return Records;
  }

  Unit &U;
  DenseMap<PHINode *, PHINode *> Choices;
};

/// Unless the pointer holds what it first did, the monitor answers with it, or with a function that
/// refuses.
void check(Unit &U, CallInst &Marked, Value *Record, Value *Pointer) {
  if (callsNothing(*Marked.getFunction()) || isa<Constant>(Pointer))
    return;
  Value *Source = Sources().of(Pointer);
  IRBuilder<> &Build = U.Build;
  Type *Address = Build.getPtrTy();
  MDNode *Seldom = MDBuilder(U.M.getContext()).createBranchWeights(1, 8);
  Build.SetInsertPoint(&Marked);
  Value *IsNew = Build.CreateICmpNE(Pointer, Build.CreateLoad(Address, Record));
  BasicBlock *Usual = Marked.getParent();
  Instruction *Unknown = SplitBlockAndInsertIfThen(IsNew, &Marked, false, Seldom);
  Build.SetInsertPoint(Unknown);
  Value *Rows =
      Build.CreateLoad(Build.getInt32Ty(), Build.CreatePtrAdd(Record, Build.getInt64(RowsOffset)));
  BasicBlock *Unchecked = Unknown->getParent();
  Instruction *Then = SplitBlockAndInsertIfThen(Build.CreateIsNotNull(Rows), Unknown, false);
  Build.SetInsertPoint(Then);
  CallInst *Answer = Build.CreateCall(
      U.M.getOrInsertFunction("bulkhead_check_pointer", Address, Address, Address, Address),
      {Record, Pointer, Source});
  auto *Compared = PHINode::Create(Address, 2, "", Unknown->getParent()->begin());
  auto *Checked = PHINode::Create(Address, 2, "", Marked.getParent()->begin());
  DominatorTree Tree(*Marked.getFunction());
  Pointer->replaceUsesWithIf(Checked,
                             [&](const Use &Where) { return Tree.dominates(Checked, Where); });
  Compared->addIncoming(Pointer, Unchecked);
  Compared->addIncoming(Answer, Then->getParent());
  Checked->addIncoming(Pointer, Usual);
  Checked->addIncoming(Compared, Unknown->getParent());
}

} // namespace

void markPointers(Unit &U, Function &F) {
  SmallVector<CallInst *> Calls;
  for (Instruction &I : instructions(F))
    if (auto *Call = dyn_cast<CallInst>(&I); Call && Call->isIndirectCall())
      Calls.push_back(Call);
  if (!Calls.empty())
    Marker::promoteLocals(F);
  Marker Marks(U);
  for (CallInst *Call : Calls)
    Marks.mark(Call->getCalledOperand(), Call);
}

void checkPointers(Unit &U) {
  if (Function *Marks = U.M.getFunction(Mark)) {
    for (User *Use : make_early_inc_range(Marks->users())) {
      auto *Marked = cast<CallInst>(Use);
      check(U, *Marked, Marked->getArgOperand(0), Marked->getArgOperand(1));
      Marked->eraseFromParent();
    }
    Marks->eraseFromParent();
  }
  if (U.isModule())
    return;
  // Whatever is still called straight from memory is in no struct that the code names.
  SmallVector<CallInst *> Unmarked;
  for (Function &F : U.M)
    for (Instruction &I : instructions(F))
      if (auto *Call = dyn_cast<CallInst>(&I); Call && isa<LoadInst>(Call->getCalledOperand()))
        Unmarked.push_back(Call);
  for (CallInst *Call : Unmarked)
    if (isa<LoadInst>(Call->getCalledOperand()))
      check(U, *Call, newRecord(U), Call->getCalledOperand());
}

} // namespace bulkhead
