#include "Executor.h"

#include "Memory.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/Analysis/LoopInfo.h"

namespace bulkhead {
namespace {

// In instructions, except for the last.
constexpr unsigned LargestFunction = 6000, LargestHelper = 400, HelperBudget = 1200,
                   DeepestHelper = 4;

/// A point of execution: the condition for being there, and what memory holds.
struct State {
  Term Reached;
  Memory Mem;
};

unsigned widthOf(const Type *Ty) {
  return Ty->isIntegerTy(1) ? 0 : Ty->isIntegerTy() ? std::min(Ty->getIntegerBitWidth(), 128u) : 64;
}

bool isWord(const Type *Ty) {
  return Ty->isIntegerTy() && is_contained({8u, 16u, 32u, 64u}, Ty->getIntegerBitWidth());
}

bool becomesIndex(const Value *V, unsigned Depth = 0) {
  return Depth < 5 && any_of(
                          V->users(),
                          [&](const User *U) {
                            return isa<GetElementPtrInst, MemIntrinsic>(U) ||
                                   (isa<CastInst, BinaryOperator>(U) && becomesIndex(U, Depth + 1));
                          });
}

/// What all the frames of one execution share.
struct Machine {
  Unit &U;
  Execution &Run;
  Heap Objects;
  unsigned Budget = HelperBudget;
  /// Loop counters that step by one from a constant, and alone decide when the loop ends.
  DenseMap<Term, int64_t> Counters = DenseMap<Term, int64_t>();
};

class Frame {
public:
  Frame(Machine &M, Function &F, Places &Where, unsigned Depth)
      : M(M), U(M.U), Run(M.Run), T(M.Run.T), F(F), Where(Where), Depth(Depth) {}

  /// Runs from `At`, and leaves there the state on return.
  std::optional<Term> run(ArrayRef<Term> Arguments, State &At) {
    for (Argument &A : F.args())
      Values[&A] = Arguments[A.getArgNo()];
    SmallVector<State, 2> Exits;
    SmallVector<Term, 2> Results;
    for (BasicBlock *Block : ReversePostOrderTraversal<Function *>(&F)) {
      State Here = Block->isEntryBlock() ? At : enter(*Block);
      for (Instruction &I :
           make_range(Block->getFirstNonPHIIt(), Block->getTerminator()->getIterator()))
        step(I, Here);
      Instruction *Last = Block->getTerminator();
      if (isa<ReturnInst>(Last)) {
        Exits.push_back(Here);
        if (Last->getNumOperands())
          Results.push_back(escaped(Last->getOperand(0)));
      } else if (isa<UnreachableInst>(Last)) {
        Run.Traps = T.either(Run.Traps, Here.Reached);
      }
      branch(*Last, Here);
      Memories[Block] = std::move(Here.Mem);
    }
    At = join(Exits);
    return Results.empty() ? std::nullopt : std::optional(select(Exits, Results));
  }

private:
  Term fresh(const Value *V) { return T.variable(widthOf(V->getType())); }

  Term value(Value *V) {
    if (auto Known = Values.find(V); Known != Values.end())
      return Known->second;
    Value *Plain = isa<ConstantExpr>(V) && Operator::getOpcode(V) == Instruction::IntToPtr
                       ? cast<ConstantExpr>(V)->getOperand(0)
                       : V;
    if (auto *Number = dyn_cast<ConstantInt>(Plain); Number && Number->getBitWidth() <= 64)
      return T.constant(Number->getZExtValue(), widthOf(V->getType()));
    if (isa<ConstantPointerNull>(V))
      return T.constant(0, 64);
    return isa<UndefValue>(V) ? fresh(V) : Values[V] = fresh(V);
  }

  /// The value, used in a way after which stores through it can no longer be followed.
  Term escaped(Value *V) {
    Term Result = value(V);
    M.Objects.expose(Result);
    return Result;
  }

  Term select(ArrayRef<State> From, ArrayRef<Term> Choices) {
    Term Result = Choices.back();
    for (size_t I = Choices.size() - 1; I--;)
      Result = T.choose(From[I].Reached, Choices[I], Result);
    return Result;
  }

  State join(ArrayRef<State> From) {
    if (From.empty())
      return {Terms::False, {}};
    State Result = From.back();
    SmallVector<Term, 4> Paths{Result.Reached};
    for (const State &Other : reverse(From.drop_back())) {
      Result.Mem.merge(T, Other.Reached, Other.Mem);
      Paths.push_back(Other.Reached);
    }
    Result.Reached = T.anyOf(Paths);
    return Result;
  }

  State enter(BasicBlock &Block) {
    SmallVector<State, 2> From;
    SmallSetVector<BasicBlock *, 4> Sources;
    bool Loops = false;
    for (BasicBlock *Source : predecessors(&Block))
      if (!Memories.contains(Source))
        Loops = true;
      else if (Sources.insert(Source))
        From.push_back({Edges.lookup({Source, &Block}), Memories[Source]});
    State Here = join(From);
    if (Loops) {
      Here.Mem.forgetAll();
      Run.HasEffect = T.either(Run.HasEffect, Here.Reached);
    }
    for (PHINode &Phi : Block.phis()) {
      SmallVector<Term, 4> Choices;
      for (BasicBlock *Source : Sources)
        Choices.push_back(escaped(Phi.getIncomingValueForBlock(Source)));
      Term Result = Loops ? fresh(&Phi) : select(From, Choices);
      Values[&Phi] = Result;
      if (std::optional<int64_t> Start =
              Loops && Choices.size() == 1 ? T.signedValue(Choices[0]) : std::nullopt;
          Start && isCounter(Phi))
        M.Counters[Result] = *Start;
    }
    return Here;
  }

  bool isCounter(PHINode &Phi) {
    BasicBlock *Header = Phi.getParent();
    auto *Branch = dyn_cast<BranchInst>(Header->getTerminator());
    auto *Test =
        Branch && Branch->isConditional() ? dyn_cast<ICmpInst>(Branch->getCondition()) : nullptr;
    auto Uncast = [](Value *V) {
      return isa<ZExtInst, SExtInst>(V) ? cast<Instruction>(V)->getOperand(0) : V;
    };
    if (!Test || Uncast(Test->getOperand(0)) != &Phi ||
        !(ICmpInst::isLT(Test->getPredicate()) || ICmpInst::isLE(Test->getPredicate())))
      return false;
    if (!LoopTree)
      LoopTree.emplace(DominatorTree(F));
    Loop *L = LoopTree->getLoopFor(Header);
    if (!L || L->getHeader() != Header || L->getExitingBlock() != Header || !L->getLoopLatch() ||
        !L->contains(Branch->getSuccessor(0)) || !L->isLoopInvariant(Uncast(Test->getOperand(1))))
      return false;
    auto *Next = dyn_cast<AddOperator>(Phi.getIncomingValueForBlock(L->getLoopLatch()));
    auto *By = Next ? dyn_cast<ConstantInt>(Next->getOperand(1)) : nullptr;
    return By && By->isOne() && Next->getOperand(0) == &Phi;
  }

  void branch(Instruction &Last, State &Here) {
    auto Take = [&](BasicBlock *To, Term If) {
      Term &Edge = Edges[{Last.getParent(), To}];
      Edge = T.either(Edge, T.both(Here.Reached, If));
    };
    if (isa<CallBase>(Last))
      step(Last, Here);
    auto *Branch = dyn_cast<BranchInst>(&Last);
    auto *Switch = dyn_cast<SwitchInst>(&Last);
    Term Otherwise = Terms::True;
    for (unsigned I = Last.getNumSuccessors(); I--;) {
      Term If = Terms::True;
      if (I && Branch)
        If = T.negate(value(Branch->getCondition()));
      else if (I && Switch)
        If = compare(Terms::Eq, value(Switch->getCondition()),
                     value((Switch->case_begin() + (I - 1))->getCaseValue()), Last);
      else if (I)
        If = T.both(Otherwise, T.variable(0));
      Take(Last.getSuccessor(I), I ? If : Otherwise);
      Otherwise = T.both(Otherwise, T.negate(If));
    }
  }

  Term compare(Terms::Op Kind, Term A, Term B, Instruction &At) {
    if (!T[A].Width)
      std::tie(A, B) =
          std::pair(T.resize(A, 8, Kind == Terms::Slt), T.resize(B, 8, Kind == Terms::Slt));
    Term Result = T.binary(Kind, A, B);
    if (Term Atom = T[Result].isComparison() ? Result : Terms::False;
        Atom && (U.Detailed || T[Atom].FromInput))
      Run.Comparisons.insert({Atom, T[Atom].FromInput ? U.Lines.line(At) : None});
    return Result;
  }

  Term compare(ICmpInst::Predicate How, Term A, Term B, Instruction &At) {
    if (ICmpInst::isEquality(How))
      return How == ICmpInst::ICMP_EQ ? compare(Terms::Eq, A, B, At)
                                      : T.negate(compare(Terms::Eq, A, B, At));
    if (ICmpInst::isGT(How) || ICmpInst::isLE(How))
      std::swap(A, B);
    Term Less = compare(ICmpInst::isSigned(How) ? Terms::Slt : Terms::Ult, A, B, At);
    return ICmpInst::isStrictPredicate(How) ? Less : T.negate(Less);
  }

  Term arithmetic(BinaryOperator &I) {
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
    // SMT-LIB defines a shift by the width or more, but the compiler may yield anything for it.
    if (I.isShift() && T[B].Kind != Terms::Constant)
      return T.choose(T.binary(Terms::Ult, B, T.constant(T[B].Width, T[B].Width)), Result,
                      fresh(&I));
    return Result;
  }

  std::optional<Term> intrinsic(CallBase &Site) {
    if (U.Code.swapsBytes(Site)) {
      Term Operand = value(Site.getArgOperand(0));
      for (Input &In : Run.Inputs)
        In.Swapped |= In.Variable == Operand;
      return T.swap(Operand);
    }
    if (auto *Extreme = dyn_cast<MinMaxIntrinsic>(&Site); Extreme && isWord(Site.getType())) {
      Term A = value(Extreme->getLHS()), B = value(Extreme->getRHS());
      return T.choose(compare(Extreme->getPredicate(), A, B, Site), A, B);
    }
    return std::nullopt;
  }

  std::optional<Term> overflowPart(ExtractValueInst &Part) {
    auto *Checked = dyn_cast<WithOverflowInst>(Part.getAggregateOperand());
    if (!Checked || !isWord(Checked->getLHS()->getType()))
      return std::nullopt;
    Terms::Op Kind = Checked->getBinaryOp() == Instruction::Add   ? Terms::Add
                     : Checked->getBinaryOp() == Instruction::Sub ? Terms::Sub
                                                                  : Terms::Mul;
    Term A = value(Checked->getLHS()), B = value(Checked->getRHS()), Wrapped = T.binary(Kind, A, B);
    auto Wide = [&](Term X) { return T.resize(X, 2 * T[X].Width, Checked->isSigned()); };
    if (Part.getIndices()[0] == 0)
      return Wrapped;
    return T.negate(compare(Terms::Eq, Wide(Wrapped), T.binary(Kind, Wide(A), Wide(B)), Part));
  }

  std::optional<Term> compute(Instruction &I) {
    if (!I.getType()->isIntOrPtrTy())
      return std::nullopt;
    if (auto *Op = dyn_cast<BinaryOperator>(&I))
      return arithmetic(*Op);
    if (auto *Test = dyn_cast<ICmpInst>(&I))
      return compare(Test->getPredicate(), value(I.getOperand(0)), value(I.getOperand(1)), I);
    if (isa<SelectInst>(I))
      return T.choose(value(I.getOperand(0)), escaped(I.getOperand(1)), escaped(I.getOperand(2)));
    if (isa<CastInst, FreezeInst>(I) && I.getOperand(0)->getType()->isIntOrPtrTy())
      return T.resize(isa<BitCastInst>(I) ? value(I.getOperand(0)) : escaped(I.getOperand(0)),
                      widthOf(I.getType()), isa<SExtInst>(I));
    if (isa<AllocaInst>(I))
      return M.Objects.addLocal();
    if (isa<GetElementPtrInst>(I))
      if (Step S = *U.Steps.step(&I); !S.Stride && !S.PerCpu)
        return M.Objects.offset(value(S.From), S.Offset);
    if (auto *Part = dyn_cast<ExtractValueInst>(&I))
      return overflowPart(*Part);
    if (auto *Site = dyn_cast<CallBase>(&I))
      return intrinsic(*Site);
    return std::nullopt;
  }

  void oblige(Term Index, int64_t Low, int64_t High, bool IsLength, Instruction &I,
              const State &Here) {
    Term Reached = Here.Reached;
    Term Counter =
        T[Index].Kind == Terms::ZExt || T[Index].Kind == Terms::SExt ? T[Index].A : Index;
    Term Violated = T.either(T.binary(Terms::Slt, Index, T.constant(Low, 64)),
                             T.binary(Terms::Slt, T.constant(High, 64), Index));
    if (auto Start = M.Counters.find(Counter); Start != M.Counters.end() &&
                                               Start->second <= High + 1 &&
                                               isIntN(T[Counter].Width, High + 1)) {
      // Such a loop overruns exactly if it makes the turn that is one past the end.
      Reached = T.substitute(Reached, Counter, T.constant(High + 1, T[Counter].Width));
      Index = Reached == Here.Reached         ? Terms::False
              : T[Reached].Kind == Terms::And ? T[Reached].B
                                              : Reached;
      Violated = Terms::True;
      IsLength = true;
      ++High;
    }
    if (T[Index].FromInput && Low <= High)
      Run.Obligations.push_back(
          {Reached, Violated, Index, High - Low + !IsLength, U.Lines.line(I), IsLength});
  }

  std::optional<Extent> extent(Value *Pointer, int64_t Offset, Instruction &I, bool OrWhole) {
    PlaceList Found = Where.locate(Pointer, None, &I, Offset);
    if (Found.size() != 1 || Found[0].Indexed || !Found[0].outermost().Type)
      return std::nullopt;
    View Outer = Found[0].outermost();
    std::optional<Extent> Array = U.CTypes.arrayAt(Outer);
    if (!Array && OrWhole && (Found[0].Kind == Root::Local || Found[0].Kind == Root::Global))
      return Extent{Outer.Offset, sizeOf(Outer.Type) - Outer.Offset};
    return Array;
  }

  void checkBounds(const Access &A, Instruction &I, const State &Here) {
    if (A.Length && A.Size == None && T[value(A.Length)].FromInput)
      if (std::optional<Extent> Room = extent(A.Pointer, 0, I, /*OrWhole=*/true);
          Room && Room->After > 1)
        oblige(T.resize(value(A.Length), 64, false), 0, Room->After, true, I, Here);
    auto [Base, Rest] = U.Steps.stripConstant(A.Pointer);
    for (; auto *Gep = dyn_cast<GEPOperator>(Base);
         Base = U.Steps.stripConstant(Gep->getPointerOperand()).first) {
      for (auto It = gep_type_begin(Gep); It != gep_type_end(Gep); ++It) {
        if (isa<Constant>(It.getOperand()))
          continue;
        Term Index = T.resize(value(It.getOperand()), 64, true);
        if (!T[Index].FromInput && M.Counters.empty())
          continue;
        int64_t Stride = It.getSequentialElementStride(U.Layout);
        SmallVector<Value *, 4> Before(Gep->idx_begin(),
                                       Gep->idx_begin() + std::distance(gep_type_begin(Gep), It));
        auto *Array = Before.empty() ? nullptr
                                     : dyn_cast<ArrayType>(GetElementPtrInst::getIndexedType(
                                           Gep->getSourceElementType(), Before));
        // The optimiser moves the 1 of `a[i - 1]` into an offset after the index.
        int64_t Shift = Stride ? divideFloorSigned(Rest, Stride) : 0;
        // One element at the end of a struct is the old way to write a flexible array.
        if (Array && Array->getNumElements() > 1)
          oblige(Index, -Shift, Array->getNumElements() - 1 - Shift, false, I, Here);
        else if (std::optional<Extent> Room = Before.empty() && Stride
                                                  ? extent(Gep->getPointerOperand(), 0, I, false)
                                                  : std::nullopt;
                 Room && Room->Before + Room->After > Stride)
          oblige(Index, -Room->Before / Stride - Shift, Room->After / Stride - 1 - Shift, false, I,
                 Here);
      }
      Rest = 0;
    }
  }

  /// The struct member that an access touches, by which it is known not to overlap others.
  View member(const Access &A, Instruction &I) {
    PlaceList Found = Where.locate(A.Pointer, A.Size, &I);
    SmallVector<Cell, 1> Cells = Found.size() == 1 ? Where.cells(Found[0]) : SmallVector<Cell, 1>();
    bool Plain = Cells.size() == 1 && !Cells[0].Chain.empty() && !Cells[0].InUnion &&
                 sizeOf(Cells[0].Type) == A.Size;
    return Plain ? Cells[0].Chain.back() : View();
  }

  Term load(const Access &A, LoadInst &I, State &Here) {
    Term Address = value(A.Pointer);
    if (std::optional<Term> Held = Here.Mem.read(M.Objects, Address, A.Size);
        Held && T[*Held].Width == widthOf(I.getType()))
      return *Held;
    auto [Argument, Offset] = M.Objects.asArgument(Address);
    if (Argument == None || Offset < 0 || !isWord(I.getType()) || I.isVolatile() ||
        !Here.Mem.isAsOnEntry([&] { return member(A, I); }))
      return fresh(&I);
    for (const Input &In : Run.Inputs)
      if (In.Argument == Argument && In.Offset == Offset && T[In.Variable].Width == 8 * A.Size)
        return In.Variable;
    return Run.Inputs.emplace_back(Input{T.variable(8 * A.Size, true), Argument, None, Offset})
        .Variable;
  }

  void store(const Access &A, Instruction &I, State &Here) {
    Term Address = value(A.Pointer);
    bool Plain = isa<StoreInst>(I) && I.getOperand(0)->getType()->isIntOrPtrTy();
    for (Value *Stored : A.Stored)
      escaped(Stored);
    if (M.Objects.isLocal(Address))
      return Here.Mem.write(M.Objects, Address, A.Size,
                            Plain ? std::optional(value(I.getOperand(0))) : std::nullopt);
    Run.HasEffect = T.either(Run.HasEffect, Here.Reached);
    Here.Mem.clobber(M.Objects, [&] { return member(A, I); });
  }

  bool follow(CallBase &Site, State &Here) {
    Function *Callee = Site.getCalledFunction();
    if (!Callee || Callee->isDeclaration() || Callee->isInterposable() || Callee->isVarArg() ||
        Depth >= DeepestHelper || Site.hasByValArgument())
      return false;
    SmallVector<Term, 6> Arguments;
    bool Matters = false;
    for (Value *Argument : Site.args()) {
      Arguments.push_back(value(Argument));
      Matters |=
          T[Arguments.back()].FromInput ||
          (M.Objects.asArgument(Arguments.back()).first != None && Here.Mem.isPartlyAsOnEntry());
    }
    unsigned Size = Matters ? Callee->getInstructionCount() : 0;
    if (!Matters || Size > std::min(LargestHelper, M.Budget))
      return false;
    M.Budget -= Size;
    Places Inner(Callee, U.CTypes, U.Code, U.Steps);
    if (std::optional<Term> Result = Frame(M, *Callee, Inner, Depth + 1).run(Arguments, Here))
      Values[&Site] = *Result;
    return true;
  }

  void send(CallBase &Site, const State &Here) {
    const Function *Callee = Site.getCalledFunction();
    if (Depth || !U.Detailed || !Callee || !Callee->isDeclaration() || Callee->isIntrinsic())
      return;
    int64_t Line = U.Lines.line(Site);
    for (auto [Position, Argument] :
         enumerate(make_range(Site.arg_begin(), Site.arg_begin() + Callee->arg_size()))) {
      if (isWord(Argument->getType()))
        Run.Sends.push_back({Callee, int64_t(Position), None, value(Argument), Here.Reached, Line});
      for (auto [Offset, Held] : Here.Mem.contents(M.Objects, value(Argument)))
        Run.Sends.push_back({Callee, int64_t(Position), Offset, Held, Here.Reached, Line});
    }
    if (isWord(Site.getType()) && becomesIndex(&Site))
      Values[&Site] = Run.Inputs
                          .emplace_back(Input{T.variable(widthOf(Site.getType()), true), None,
                                              U.Names.index(Callee), None})
                          .Variable;
  }

  void step(Instruction &I, State &Here) {
    if (std::optional<Term> Result = compute(I)) {
      Values[&I] = *Result;
      return;
    }
    auto *Site = dyn_cast<CallBase>(&I);
    if (Site) {
      send(*Site, Here);
      if (follow(*Site, Here))
        return;
    }
    Operations Does = U.Code.decode(I);
    for (const Access &A : Does.Accesses) {
      checkBounds(A, I, Here);
      if (auto *Load = dyn_cast<LoadInst>(&I))
        Values[&I] = load(A, *Load, Here);
      if (A.Writes)
        store(A, I, Here);
    }
    if (isa<LoadInst, StoreInst, MemIntrinsic>(I) ||
        (isa<IntrinsicInst>(I) && !I.mayWriteToMemory()))
      return;
    for (Value *Operand : I.operands())
      if (Term Passed = Operand->getType()->isIntOrPtrTy() ? escaped(Operand) : Terms::False;
          !Does.Calls.empty() && T[Passed].FromInput)
        for (Input &In : Run.Inputs)
          In.Delegated |= is_contained(T.variables(Passed), In.Variable);
    if (Site && (I.mayHaveSideEffects() || !Does.Calls.empty()))
      Run.HasEffect = T.either(Run.HasEffect, Here.Reached);
    if (Site && I.mayWriteToMemory())
      Here.Mem.clobber(M.Objects, [] { return View(); });
  }

  Machine &M;
  Unit &U;
  Execution &Run;
  Terms &T;
  Function &F;
  Places &Where;
  unsigned Depth;
  DenseMap<const Value *, Term> Values;
  DenseMap<std::pair<const BasicBlock *, const BasicBlock *>, Term> Edges;
  DenseMap<const BasicBlock *, Memory> Memories;
  std::optional<LoopInfo> LoopTree;
};

} // namespace

std::optional<Execution> execute(Unit &U, Body &B) {
  if (B.F.getInstructionCount() > LargestFunction)
    return std::nullopt;
  Execution Run;
  Machine M{U, Run, Heap(Run.T)};
  SmallVector<Term, 6> Arguments;
  for (Argument &A : B.F.args()) {
    if (isWord(A.getType()))
      Run.Inputs.push_back({Run.T.variable(widthOf(A.getType()), true), A.getArgNo(), None, None});
    Arguments.push_back(isWord(A.getType()) ? Run.Inputs.back().Variable
                        : A.getType()->isPointerTy() && !A.hasByValAttr()
                            ? M.Objects.addArgument(A.getArgNo())
                            : Run.T.variable(widthOf(A.getType())));
  }
  State At{Terms::True, {}};
  Run.Result = Frame(M, B.F, B.Where, 0).run(Arguments, At);
  Run.Returns = At.Reached;
  return Run;
}

} // namespace bulkhead
