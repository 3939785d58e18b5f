// The terms for the values that instructions compute.

#include "Frame.h"

namespace bulkhead {

constexpr unsigned WidestInteger = 128, LargestSwitchTable = 100, DeepestSwap = 12;

static bool isScalar(const Type *Ty) {
  return Ty->isPointerTy() || (Ty->isIntegerTy() && Ty->getIntegerBitWidth() <= WidestInteger);
}

unsigned widthOf(const Type *Ty) {
  return Ty->isIntegerTy(1) ? 0 : Ty->isIntegerTy() && isScalar(Ty) ? Ty->getIntegerBitWidth() : 64;
}

Term Frame::value(Value *V) {
  Value *Plain = isa<ConstantExpr>(V) && Operator::getOpcode(V) == Instruction::IntToPtr
                     ? cast<ConstantExpr>(V)->getOperand(0)
                     : V;
  if (auto *Number = dyn_cast<ConstantInt>(Plain); Number && Number->getValue().isIntN(64))
    return T.constant(Number->getZExtValue(), widthOf(V->getType()));
  if (isa<ConstantPointerNull>(V))
    return T.constant(0, 64);
  if (isa<UndefValue>(V))
    return fresh(V);
  auto [Known, New] = Values.try_emplace(V);
  return New ? Known->second = fresh(V) : Known->second;
}

Term Frame::escaped(Value *V) {
  Term Result = value(V);
  M.Objects.expose(Result);
  return Result;
}

Term Frame::compare(ICmpInst::Predicate How, Term A, Term B) {
  if (!T[A].Width) {
    A = T.resize(A, 8, ICmpInst::isSigned(How));
    B = T.resize(B, 8, ICmpInst::isSigned(How));
  }
  if (ICmpInst::isGT(How) || ICmpInst::isLE(How))
    std::swap(A, B);
  Terms::Op Kind = ICmpInst::isEquality(How) ? Terms::Eq
                   : ICmpInst::isSigned(How) ? Terms::Slt
                                             : Terms::Ult;
  Term Atom = T.binary(Kind, A, B);
  return How == ICmpInst::ICMP_EQ || ICmpInst::isStrictPredicate(How) ? Atom : T.negate(Atom);
}

void Frame::noteComparisons(Term First, const Instruction &I) {
  for (Term New = First; New < T.size(); ++New)
    if (T[New].isComparison())
      Run.Comparisons.insert({New, &I});
}

Term Frame::swapped(Term Value) {
  if (T[Value].Kind == Terms::Variable)
    Run.Swapped |= T[Value].Inputs;
  return T.swap(Value);
}

/// The variable and the index of the byte that one byte of a term is. The variable is `False` for
/// a byte that is zero.
static std::optional<std::pair<Term, int>> byteOf(const Terms &T, Term Value, int Index,
                                                  unsigned Depth = 0) {
  const std::pair<Term, int> Zero{Terms::False, 0};
  Terms::Node N = T[Value];
  auto Of = [&](Term Part, int At) { return byteOf(T, Part, At, Depth + 1); };
  if (N.Width % 8 || N.Width > 64 || Depth > DeepestSwap)
    return std::nullopt;
  if (Index < 0 || 8 * Index >= int(N.Width))
    return Zero;
  if (N.Kind == Terms::Variable)
    return std::pair(Value, Index);
  if (N.Kind == Terms::ZExt || N.Kind == Terms::Trunc)
    return Of(N.A, Index);
  if (N.Kind == Terms::BitOr) {
    auto First = Of(N.A, Index), Second = First ? Of(N.B, Index) : std::nullopt;
    return First == Zero ? Second : Second == Zero ? First : std::nullopt;
  }
  if (N.arity() != 2 || T[N.B].Kind != Terms::Constant)
    return std::nullopt;
  uint64_t Constant = T[N.B].Number;
  if (uint8_t Mask = Constant >> 8 * Index; N.Kind == Terms::BitAnd && (!Mask || Mask == 0xff))
    return Mask ? Of(N.A, Index) : Zero;
  bool Right = N.Kind == Terms::LShr || (N.Kind == Terms::AShr && Of(N.A, N.Width / 8 - 1) == Zero);
  if ((!Right && N.Kind != Terms::Shl) || Constant % 8 || Constant >= N.Width)
    return std::nullopt;
  return Of(N.A, Right ? Index + Constant / 8 : Index - Constant / 8);
}

Term Frame::recogniseSwap(Term Value) {
  auto Lowest = T[Value].Inputs ? byteOf(T, Value, 0) : std::nullopt;
  int Size = Lowest ? T[Lowest->first].Width / 8 : 0;
  if (Size < 2 || Size % 2 || T[Value].Width < T[Lowest->first].Width)
    return Value;
  for (int Index = 0; 8 * Index < int(T[Value].Width); ++Index)
    if (byteOf(T, Value, Index) !=
        (Index < Size ? std::pair(Lowest->first, Size - 1 - Index) : std::pair(Terms::False, 0)))
      return Value;
  return T.resize(swapped(Lowest->first), T[Value].Width, false);
}

Term Frame::arithmetic(BinaryOperator &I) {
  static const DenseMap<unsigned, Terms::Op> Kinds = {
      {Instruction::Add, Terms::Add},    {Instruction::Sub, Terms::Sub},
      {Instruction::Mul, Terms::Mul},    {Instruction::UDiv, Terms::UDiv},
      {Instruction::SDiv, Terms::SDiv},  {Instruction::URem, Terms::URem},
      {Instruction::SRem, Terms::SRem},  {Instruction::Shl, Terms::Shl},
      {Instruction::LShr, Terms::LShr},  {Instruction::AShr, Terms::AShr},
      {Instruction::And, Terms::BitAnd}, {Instruction::Or, Terms::BitOr},
      {Instruction::Xor, Terms::BitXor}};
  Term A = value(I.getOperand(0)), B = value(I.getOperand(1));
  if (!T[A].Width)
    return I.getOpcode() == Instruction::And   ? T.both(A, B)
           : I.getOpcode() == Instruction::Or  ? T.either(A, B)
           : I.getOpcode() == Instruction::Xor ? T.choose(B, T.negate(A), A)
                                               : fresh(&I);
  Term Result = T.binary(Kinds.lookup(I.getOpcode()), A, B);
  if (!I.isShift())
    return I.getOpcode() == Instruction::Or ? recogniseSwap(Result) : Result;
  // SMT-LIB defines a shift by the width or more, but the compiler may yield anything for it.
  Term Defined = T.binary(Terms::Ult, B, T.constant(T[B].Width, T[B].Width));
  return Defined == Terms::True ? Result : T.choose(Defined, Result, fresh(&I));
}

std::optional<Term> Frame::intrinsic(CallBase &Site) {
  if (!isWord(Site.getType()))
    return std::nullopt;
  if (U.Code.swapsBytes(Site) && !Site.getType()->isIntegerTy(8))
    return swapped(value(Site.getArgOperand(0)));
  if (auto *Extreme = dyn_cast<MinMaxIntrinsic>(&Site)) {
    Term A = value(Extreme->getLHS()), B = value(Extreme->getRHS());
    return T.choose(compare(Extreme->getPredicate(), A, B), A, B);
  }
  // The optimiser rotates the value of a switch whose cases are evenly spaced.
  if (Site.getIntrinsicID() == Intrinsic::fshl && isa<ConstantInt>(Site.getArgOperand(2))) {
    Term High = value(Site.getArgOperand(0)), Low = value(Site.getArgOperand(1));
    unsigned Width = T[High].Width, By = T[value(Site.getArgOperand(2))].Number % Width;
    Term Left = T.binary(Terms::Shl, High, T.constant(By, Width));
    return T.binary(Terms::BitOr, Left, T.binary(Terms::LShr, Low, T.constant(Width - By, Width)));
  }
  if (Site.getIntrinsicID() == Intrinsic::usub_sat) {
    Term A = value(Site.getArgOperand(0)), B = value(Site.getArgOperand(1));
    Term Below = T.binary(Terms::Ult, A, B), Zero = T.constant(0, T[A].Width);
    return T.choose(Below, Zero, T.binary(Terms::Sub, A, B));
  }
  if (Site.getIntrinsicID() == Intrinsic::abs) {
    Term A = value(Site.getArgOperand(0)), Zero = T.constant(0, T[A].Width);
    Term Negative = T.binary(Terms::Slt, A, Zero);
    return T.choose(Negative, T.binary(Terms::Sub, Zero, A), A);
  }
  return std::nullopt;
}

std::optional<Term> Frame::overflowPart(ExtractValueInst &Part) {
  auto *Checked = dyn_cast<WithOverflowInst>(Part.getAggregateOperand());
  if (!Checked || !isWord(Checked->getLHS()->getType()))
    return std::nullopt;
  Terms::Op Kind = Checked->getBinaryOp() == Instruction::Add   ? Terms::Add
                   : Checked->getBinaryOp() == Instruction::Sub ? Terms::Sub
                                                                : Terms::Mul;
  Term A = value(Checked->getLHS()), B = value(Checked->getRHS()), Wrapped = T.binary(Kind, A, B);
  if (Part.getIndices()[0] == 0)
    return Wrapped;
  for (Term *Narrow : {&A, &B, &Wrapped})
    *Narrow = T.resize(*Narrow, 2 * T[*Narrow].Width, Checked->isSigned());
  return compare(ICmpInst::ICMP_NE, Wrapped, T.binary(Kind, A, B));
}

// The optimiser turns a switch that picks a constant into a table, and never reads past its end.
std::optional<Term> Frame::switchTable(LoadInst &Load) {
  auto *Gep = dyn_cast<GetElementPtrInst>(Load.getPointerOperand());
  auto *Table = Gep ? dyn_cast<GlobalVariable>(Gep->getPointerOperand()) : nullptr;
  auto *Cases = Table && Table->getName().starts_with("switch.table.") && Table->hasInitializer()
                    ? dyn_cast<ConstantDataArray>(Table->getInitializer())
                    : nullptr;
  if (!Cases || Gep->getSourceElementType() != Cases->getType() || Gep->getNumIndices() != 2 ||
      Cases->getElementType() != Load.getType() || Cases->getNumElements() > LargestSwitchTable)
    return std::nullopt;
  Term Index = T.resize(value(Gep->getOperand(2)), 64, true);
  Term Result = value(Cases->getElementAsConstant(0));
  for (unsigned Case = 1; Case < Cases->getNumElements(); ++Case) {
    Term Picked = T.binary(Terms::Eq, Index, T.constant(Case, 64));
    Result = T.choose(Picked, value(Cases->getElementAsConstant(Case)), Result);
  }
  return Result;
}

std::optional<Term> Frame::compute(Instruction &I) {
  if (!isScalar(I.getType()))
    return std::nullopt;
  if (auto *Op = dyn_cast<BinaryOperator>(&I))
    return arithmetic(*Op);
  if (auto *Test = dyn_cast<ICmpInst>(&I); Test && isScalar(I.getOperand(0)->getType())) {
    Term A = value(I.getOperand(0)), B = value(I.getOperand(1));
    return compare(Test->getPredicate(), A, B);
  }
  if (isa<SelectInst>(I)) {
    Term If = value(I.getOperand(0)), Then = escaped(I.getOperand(1));
    return T.choose(If, Then, escaped(I.getOperand(2)));
  }
  if (isa<TruncInst>(I) && isWord(I.getType()) && isWord(I.getOperand(0)->getType()))
    return recogniseSwap(T.resize(value(I.getOperand(0)), widthOf(I.getType()), false));
  // The same number is another address in the per-CPU segment.
  if (isa<CastInst, FreezeInst>(I) && !isa<AddrSpaceCastInst>(I) &&
      isScalar(I.getOperand(0)->getType()))
    return T.resize(isa<BitCastInst>(I) ? value(I.getOperand(0)) : escaped(I.getOperand(0)),
                    widthOf(I.getType()), isa<SExtInst>(I));
  if (isa<AllocaInst>(I))
    return M.Objects.addLocal();
  if (isa<GetElementPtrInst>(I))
    if (Step S = *U.Steps.step(&I); !S.Stride && !S.PerCpu)
      return M.Objects.offset(value(S.From), S.Offset);
  if (auto *Load = dyn_cast<LoadInst>(&I))
    return switchTable(*Load);
  if (auto *Part = dyn_cast<ExtractValueInst>(&I))
    return overflowPart(*Part);
  if (auto *Site = dyn_cast<CallBase>(&I))
    return intrinsic(*Site);
  return std::nullopt;
}

} // namespace bulkhead
