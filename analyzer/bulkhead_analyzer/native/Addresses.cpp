#include "Addresses.h"

#include "llvm/Analysis/ValueTracking.h"

#include <numeric>

namespace bulkhead {

// Pointers carry tags in the bits that their alignment leaves free.
constexpr int64_t TagBits = 7;
// Larger constants move between address ranges, not within an object.
constexpr int64_t LargestOffset = int64_t(1) << 31;
constexpr size_t MostParts = 24;
constexpr int Certain = 3;

SmallVector<Value *, 4> alternatives(Value *V) {
  if (auto *Phi = dyn_cast<PHINode>(V))
    return SmallVector<Value *, 4>(Phi->incoming_values());
  if (auto *Select = dyn_cast<SelectInst>(V))
    return {Select->getTrueValue(), Select->getFalseValue()};
  return {};
}

bool isString(const Value *V) {
  auto *Global = dyn_cast<GlobalVariable>(V);
  return Global && Global->isConstant() && Global->hasPrivateLinkage() &&
         isa<ConstantData>(Global->getInitializer());
}

bool leaksAsInteger(const Value *Integer) {
  return any_of(Integer->users(), [](const User *U) {
    bool Distance = isa<SubOperator>(U) && isa<PtrToIntOperator>(U->getOperand(1));
    auto *Mask = Operator::getOpcode(U) == Instruction::And
                     ? dyn_cast<ConstantInt>(U->getOperand(1))
                     : nullptr;
    bool LowBits = isa<TruncInst>(U) || (Mask && !Mask->isNegative());
    return !isa<ICmpInst>(U) && !Distance && !LowBits;
  });
}

void forEachAddress(Constant *Initialiser, const DataLayout &Layout,
                    function_ref<void(Constant *, int64_t)> Visit, int64_t Offset) {
  if (isa<GlobalValue, ConstantExpr>(Initialiser))
    return Visit(Initialiser, Offset);
  if (!isa<ConstantAggregate>(Initialiser))
    return;
  auto *Struct = dyn_cast<StructType>(Initialiser->getType());
  for (const Use &Part : Initialiser->operands()) {
    unsigned Index = Part.getOperandNo();
    int64_t Within = Struct ? Layout.getStructLayout(Struct)->getElementOffset(Index)
                            : Index * Layout.getTypeAllocSize(Part->getType());
    forEachAddress(cast<Constant>(Part), Layout, Visit, Offset + Within);
  }
}

static std::optional<int64_t> smallConstant(Value *V) {
  auto *Number = dyn_cast<ConstantInt>(V);
  std::optional<int64_t> Small = Number ? Number->getValue().trySExtValue() : std::nullopt;
  return Small && *Small > -LargestOffset && *Small < LargestOffset ? Small : std::nullopt;
}

/// The pointer that a page's number or a physical address is computed from.
Value *Addresses::pointerIn(Value *Number) {
  SmallSetVector<Value *, 16> Parts;
  Parts.insert(Number);
  for (size_t Next = 0; Next < Parts.size() && Next < MostParts; ++Next) {
    if (auto *Cast = dyn_cast<PtrToIntOperator>(Parts[Next]))
      return Cast->getPointerOperand();
    // A pointer that was kept as an integer never became one again.
    auto *Distance = dyn_cast<SubOperator>(Parts[Next]);
    if (Distance && isValueOf(Distance->getOperand(1), Kernel.PageArray) &&
        !isa<PtrToIntOperator>(Distance->getOperand(0)))
      return Distance->getOperand(0);
    if (isa<BinaryOperator, CastInst, FreezeInst>(Parts[Next]))
      for (Value *Operand : cast<User>(Parts[Next])->operands())
        Parts.insert(Operand);
  }
  return nullptr;
}

/// The type that an address is formed for. `prepare` spells a first member as a step on and back.
static Type *formedType(GEPOperator &Gep, int64_t Offset, const DataLayout &Layout) {
  auto *On = dyn_cast<GEPOperator>(Gep.getPointerOperand());
  auto *Struct = On ? dyn_cast<StructType>(On->getSourceElementType()) : nullptr;
  bool IsFirstMember = Struct && Struct->getNumElements() && On->getNumIndices() == 1 &&
                       Offset == -int64_t(Layout.getTypeAllocSize(Struct));
  return IsFirstMember ? Struct->getElementType(0) : Gep.getResultElementType();
}

Step Addresses::stepOverIndices(GEPOperator &Gep) {
  Step Result{Gep.getPointerOperand(), 0, 0, Gep.getSourceElementType()};
  auto Name = [&](Type *Part) {
    bool IsArray = Part && Part->isArrayTy();
    if (IsArray)
      Result.Array = std::max<int64_t>(Result.Array, Layout.getTypeAllocSize(Part));
    return IsArray;
  };
  Type *Around = nullptr;
  for (auto It = gep_type_begin(Gep); It != gep_type_end(Gep); Around = It++.getIndexedType()) {
    std::optional<int64_t> Index = smallConstant(It.getOperand());
    bool InArray = Name(Around);
    if (StructType *Struct = It.getStructTypeOrNull()) {
      Result.Offset += Layout.getStructLayout(Struct)->getElementOffset(Index.value_or(0));
    } else if (Index) {
      Result.Offset += *Index * int64_t(It.getSequentialElementStride(Layout));
    } else if (isCpuOffset(It.getOperand())) {
      Result.PerCpu = true;
    } else {
      Result.Stride = std::gcd(Result.Stride, int64_t(It.getSequentialElementStride(Layout)));
      Result.Indexes |= InArray;
      if (!Around && isValueOf(Result.From, Kernel.PageArray))
        Result.Paged = pointerIn(It.getOperand());
    }
  }
  Name(formedType(Gep, Result.Offset, Layout));
  return Result;
}

bool Addresses::isValueOf(Value *V, StringRef Variable) {
  auto *Cast = dyn_cast<IntToPtrInst>(V);
  auto *Load = dyn_cast<LoadInst>(Cast ? Cast->getOperand(0) : V);
  return Load && isa<GlobalVariable>(Load->getPointerOperand()) &&
         Load->getPointerOperand()->getName() == Variable;
}

bool Addresses::isCpuOffset(Value *V) {
  Value *Address = V->getType()->isIntegerTy(64) ? Code.loadedFrom(V) : nullptr;
  return Address && Address->getType()->isPointerTy() &&
         Kernel.PerCpuOffsets.contains(getUnderlyingObject(Address)->getName());
}

// How much an integer looks like the address in a sum, rather than the offset.
int Addresses::likelihood(Value *V, unsigned Depth) {
  bool PerCpu = false;
  if (isa<PtrToIntOperator>(V) || Code.passedThrough(V, PerCpu))
    return Certain;
  if (Value *Address = Code.loadedFrom(V))
    return isCpuOffset(V) ? 0 : isa<GlobalVariable>(Address) ? 2 : 1;
  auto *Sum = dyn_cast<AddOperator>(V);
  if (isa<SubOperator>(V) && isa<ConstantInt>(cast<User>(V)->getOperand(1)) && Depth < 4)
    return likelihood(cast<User>(V)->getOperand(0), Depth + 1);
  if (Sum && Depth < 4)
    return std::max(likelihood(Sum->getOperand(0), Depth + 1),
                    likelihood(Sum->getOperand(1), Depth + 1));
  return isa<Argument, CallBase, PHINode>(V);
}

std::optional<Step> Addresses::stepOverSum(Operator &Sum) {
  Value *Address = Sum.getOperand(0), *Offset = Sum.getOperand(1);
  bool Adds = Sum.getOpcode() == Instruction::Add;
  if (Adds && likelihood(Offset) > likelihood(Address))
    std::swap(Address, Offset);
  if (!Adds && isa<PtrToIntOperator>(Offset))
    return std::nullopt;
  if (std::optional<int64_t> Constant = smallConstant(Offset))
    return Step{Address, Adds ? *Constant : -*Constant};
  bool PerCpu = isCpuOffset(Offset);
  Step Result{Address, 0, !PerCpu, nullptr, PerCpu};
  Result.Page = isValueOf(Address, Kernel.DirectMap) ? pointerIn(Offset) : nullptr;
  return Result;
}

std::optional<Step> Addresses::step(Value *V) {
  auto *Op = dyn_cast<Operator>(V);
  if (!Op || !isPointerSized(V))
    return std::nullopt;
  switch (Op->getOpcode()) {
  case Instruction::GetElementPtr:
    return stepOverIndices(*cast<GEPOperator>(Op));
  case Instruction::BitCast:
  case Instruction::IntToPtr:
  case Instruction::PtrToInt:
  case Instruction::Freeze:
    return Step{Op->getOperand(0)};
  case Instruction::AddrSpaceCast:
    return Step{Op->getOperand(0), 0, 0, nullptr, V->getType()->getPointerAddressSpace() != 0};
  case Instruction::Add:
  case Instruction::Sub:
    return stepOverSum(*Op);
  case Instruction::And:
  case Instruction::Or:
    if (std::optional<int64_t> Mask = smallConstant(Op->getOperand(1))) {
      int64_t Changed = Op->getOpcode() == Instruction::And ? ~*Mask : *Mask;
      if (Changed >= 0)
        return Step{Op->getOperand(0), 0, Changed > TagBits};
      return std::nullopt;
    }
    // It is aligned as a variable says, or gets another's tag.
    for (Value *Operand : Op->operands())
      if (!isa<Constant>(Op->getOperand(1)) && likelihood(Operand) == Certain)
        return Step{Operand, 0, Op->getOpcode() == Instruction::And};
    return std::nullopt;
  case Instruction::Call: {
    bool PerCpu = false;
    if (Value *Input = Code.passedThrough(V, PerCpu))
      return Step{Input, 0, 0, nullptr, PerCpu};
    return std::nullopt;
  }
  default:
    return std::nullopt;
  }
}

std::pair<Value *, int64_t> Addresses::stripConstant(Value *V) {
  int64_t Offset = 0;
  for (std::optional<Step> S; (S = step(V)) && !S->Stride; V = S->From)
    Offset += S->Offset;
  return {V, Offset};
}

} // namespace bulkhead
