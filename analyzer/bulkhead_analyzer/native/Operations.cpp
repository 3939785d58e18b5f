#include "Operations.h"

namespace bulkhead {

// The back end expands shorter block operations in place, and calls the library for longer ones.
constexpr int64_t LongestExpanded = 128;

static StringRef blockOperation(const CallBase &Call) {
  if (isa<MemIntrinsic>(Call))
    return isa<MemSetInst>(Call) ? "memset" : isa<MemMoveInst>(Call) ? "memmove" : "memcpy";
  const Function *Callee = Call.getCalledFunction();
  StringRef Name = Callee && Call.arg_size() == 3 ? Callee->getName() : "";
  return Name == "memset" || Name == "memmove" || Name == "memcpy" ? Name : "";
}

static Operations decodeBlock(CallBase &Block, StringRef Name) {
  Operations Result;
  Value *Length = Block.getArgOperand(2);
  Value *Source = Name == "memset" ? nullptr : Block.getArgOperand(1);
  int64_t Size =
      isa<ConstantInt>(Length) ? cast<ConstantInt>(Length)->getLimitedValue(1 << 30) : None;
  if (Size)
    Result.Accesses.push_back({Block.getArgOperand(0), Size, false, true, {}, Source, Length});
  if (Size && Source)
    Result.Accesses.push_back({Source, Size, true, false, {}, nullptr, Length});
  // The accesses above say all that it does with its arguments.
  if (Size == None || Size > LongestExpanded)
    Result.Calls.push_back({Name.str()});
  return Result;
}

Operations Decoder::decode(Instruction &I) {
  Operations Result;
  auto Add = [&](Value *Pointer, Value *Data, bool Reads, bool Writes) {
    int64_t Size = Layout.getTypeStoreSize(Data->getType()).getKnownMinValue();
    Result.Accesses.push_back({Pointer, Size, Reads, Writes});
    if (Writes)
      Result.Accesses.back().Stored.push_back(Data);
  };
  if (auto *Load = dyn_cast<LoadInst>(&I)) {
    Add(Load->getPointerOperand(), Load, true, false);
  } else if (auto *Store = dyn_cast<StoreInst>(&I)) {
    Add(Store->getPointerOperand(), Store->getValueOperand(), false, true);
  } else if (auto *Update = dyn_cast<AtomicRMWInst>(&I)) {
    Add(Update->getPointerOperand(), Update->getValOperand(), true, true);
  } else if (auto *Exchange = dyn_cast<AtomicCmpXchgInst>(&I)) {
    Add(Exchange->getPointerOperand(), Exchange->getNewValOperand(), true, true);
  } else if (auto *Site = dyn_cast<CallBase>(&I)) {
    if (Site->isInlineAsm())
      return decodeAssembly(*Site);
    if (StringRef Name = blockOperation(*Site); !Name.empty())
      return decodeBlock(*Site, Name);
    if (isa<IntrinsicInst>(Site))
      return Result;
    Call &Made = Result.Calls.emplace_back();
    Value *Callee = Site->getCalledOperand()->stripPointerCasts();
    if (isa<Function, GlobalAlias>(Callee))
      Made.Callee = Callee->getName();
    else
      Made.Pointer = Callee;
    Made.Arguments.assign(Site->arg_begin(), Site->arg_end());
  }
  return Result;
}

static CallBase *producingAssembly(Value *V) {
  if (auto *Part = dyn_cast<ExtractValueInst>(V))
    V = Part->getAggregateOperand();
  auto *Site = dyn_cast<CallBase>(V);
  return Site && Site->isInlineAsm() ? Site : nullptr;
}

Value *Decoder::loadedFrom(Value *V) {
  if (auto *Load = dyn_cast<LoadInst>(V))
    return Load->getPointerOperand();
  if (auto *Update = dyn_cast<AtomicRMWInst>(V))
    return Update->getPointerOperand();
  if (auto *Part = dyn_cast<ExtractValueInst>(V))
    if (auto *Exchange = dyn_cast<AtomicCmpXchgInst>(Part->getAggregateOperand()))
      return Exchange->getPointerOperand();
  CallBase *Site = producingAssembly(V);
  if (!Site || !isPointerSized(V))
    return nullptr;
  bool Moves =
      any_of(statements(cast<InlineAsm>(Site->getCalledOperand())), [](const Statement &S) {
        return S.Mnemonic.starts_with("mov") || S.Mnemonic.contains("xchg");
      });
  Operations Does = decodeAssembly(*Site);
  bool OneRead = Does.Accesses.size() == 1 && Does.Accesses[0].Reads && !Does.Accesses[0].Guessed;
  return Moves && OneRead && Does.Calls.empty() ? Does.Accesses[0].Pointer : nullptr;
}

Value *Decoder::passedThrough(Value *V, bool &PerCpu) {
  auto *Site = dyn_cast<CallBase>(V);
  if (!Site || !Site->isInlineAsm() || !isPointerSized(V))
    return nullptr;
  auto *Assembly = cast<InlineAsm>(Site->getCalledOperand());
  ArrayRef<Statement> Body = statements(Assembly);
  bool AddsCpuOffset = Body.size() == 1 && Body[0].Mnemonic.starts_with("add") &&
                       Body[0].Operands.size() == 2 && Body[0].Operands[0].contains("%gs:") &&
                       !Body[0].Operands[1].contains("%gs:");
  if (!Body.empty() && !AddsCpuOffset)
    return nullptr;
  unsigned Argument = 0;
  for (const InlineAsm::ConstraintInfo &Constraint : Assembly->ParseConstraints()) {
    if (Constraint.Type == InlineAsm::isInput && is_contained(Constraint.Codes, "0")) {
      PerCpu |= AddsCpuOffset;
      return Site->getArgOperand(Argument);
    }
    Argument += Constraint.hasArg();
  }
  return nullptr;
}

bool Decoder::swapsBytes(const CallBase &Site) {
  if (!Site.isInlineAsm())
    return Site.getIntrinsicID() == Intrinsic::bswap;
  ArrayRef<Statement> Body = statements(cast<InlineAsm>(Site.getCalledOperand()));
  return Body.size() == 1 && Body[0].Mnemonic.starts_with("bswap") && Site.arg_size() == 1 &&
         Site.getType() == Site.getArgOperand(0)->getType();
}

} // namespace bulkhead
