#include "Frame.h"
#include "llvm/ADT/PostOrderIterator.h"

namespace bulkhead {

// In instructions, except for the last.
constexpr unsigned LargestFunction = 6000, LargestHelper = 400, SmallHelper = 60,
                   HelperBudget = 1200, DeepestHelper = 4;

bool isWord(const Type *Ty) {
  return Ty->isIntegerTy() && is_contained({8u, 16u, 32u, 64u}, Ty->getIntegerBitWidth());
}

static bool becomesIndex(const Value *V, unsigned Depth = 0) {
  auto Indexes = [&](const User *U) {
    return isa<GetElementPtrInst, MemIntrinsic>(U) ||
           (isa<CastInst, BinaryOperator>(U) && becomesIndex(U, Depth + 1));
  };
  return Depth < 5 && any_of(V->users(), Indexes);
}

Term Machine::addInput(unsigned Width, Input From) {
  if (Run.Inputs.size() == 8 * sizeof(InputSet))
    return Run.T.variable(Width);
  From.Variable = Run.T.variable(Width, InputSet(1) << Run.Inputs.size());
  return Run.Inputs.emplace_back(From).Variable;
}

Frame::Frame(Machine &M, Function &F, Places &Where, unsigned Depth)
    : M(M), U(M.U), Run(M.Run), T(M.Run.T), F(F), Where(Where), Depth(Depth),
      Order(post_order(&F)) {
  std::reverse(Order.begin(), Order.end());
}

bool Frame::isReducible() {
  SmallPtrSet<const BasicBlock *, 32> Earlier;
  for (BasicBlock *Block : Order) {
    Earlier.insert(Block);
    for (BasicBlock *To : successors(Block)) {
      if (!Earlier.contains(To))
        continue;
      if (!Loops)
        Loops.emplace(DominatorTree(F));
      if (!Loops->isLoopHeader(To) || !Loops->getLoopFor(To)->contains(Block))
        return false;
    }
  }
  return true;
}

std::optional<Term> Frame::run(ArrayRef<Term> Arguments, State &At) {
  for (Argument &A : F.args())
    Values[&A] = Arguments[A.getArgNo()];
  SmallVector<State, 2> Exits;
  SmallVector<Term, 2> Results;
  for (BasicBlock *Block : Order) {
    State Here = Block->isEntryBlock() ? At : enter(*Block);
    Instruction *Last = Block->getTerminator();
    for (Instruction &I : make_range(Block->getFirstNonPHIIt(), Last->getIterator()))
      step(I, Here);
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

Term Frame::select(ArrayRef<State> From, ArrayRef<Term> Choices) {
  std::optional<Term> Result;
  for (size_t I = Choices.size(); I--;)
    if (From[I].Reached != Terms::False)
      Result = Result ? T.choose(From[I].Reached, Choices[I], *Result) : Choices[I];
  return Result.value_or(Choices.back());
}

State Frame::join(ArrayRef<State> From) {
  State Result{Terms::False, {}};
  SmallVector<Term, 4> Paths;
  for (const State &Other : reverse(From)) {
    if (Other.Reached == Terms::False)
      continue;
    if (Paths.empty())
      Result.Mem = Other.Mem;
    else
      Result.Mem.merge(T, Other.Reached, Other.Mem);
    Paths.push_back(Other.Reached);
  }
  Result.Reached = T.anyOf(Paths);
  return Result;
}

// A loop runs once, from a state that stands for the start of any turn.
State Frame::enter(BasicBlock &Block) {
  SmallVector<State, 2> From;
  SmallSetVector<BasicBlock *, 4> Sources;
  for (BasicBlock *Source : predecessors(&Block))
    if (auto Left = Memories.find(Source); Left != Memories.end() && Sources.insert(Source))
      From.push_back({Edges.lookup({Source, &Block}), Left->second});
  State Here = join(From);
  if (Loops && Loops->isLoopHeader(&Block)) {
    Here.Mem.forgetAll();
    M.Objects.exposeAll();
    noteEffect(Here);
    Term FirstInLoop = T.size();
    for (PHINode &Phi : Block.phis()) {
      Term Variable = Values[&Phi] = fresh(&Phi);
      Run.Carried.insert(Variable);
      if (std::optional<Counter> Found = asCounter(Phi, FirstInLoop)) {
        Counters.try_emplace(Variable, *Found);
        Run.Counters.insert(Variable);
        Here.Reached = T.both(Here.Reached, invariant(*Found, Variable, Phi));
      }
    }
    noteComparisons(FirstInLoop, *Block.getTerminator());
    return Here;
  }
  for (PHINode &Phi : Block.phis()) {
    SmallVector<Term, 4> Choices;
    for (BasicBlock *Source : Sources)
      Choices.push_back(escaped(Phi.getIncomingValueForBlock(Source)));
    Values[&Phi] = select(From, Choices);
  }
  return Here;
}

void Frame::branch(Instruction &Last, State &Here) {
  if (isa<CallBase>(Last))
    step(Last, Here);
  auto *Branch = dyn_cast<BranchInst>(&Last);
  auto *Switch = dyn_cast<SwitchInst>(&Last);
  Term Otherwise = Terms::True, First = T.size();
  for (unsigned I = Last.getNumSuccessors(); I--;) {
    Term If = Otherwise;
    if (I && Branch) {
      If = T.negate(value(Branch->getCondition()));
    } else if (I && Switch) {
      Term Case = value((Switch->case_begin() + (I - 1))->getCaseValue());
      If = compare(ICmpInst::ICMP_EQ, value(Switch->getCondition()), Case);
    } else if (I) {
      If = T.both(Otherwise, T.variable(0));
    }
    Term &Edge = Edges[{Last.getParent(), Last.getSuccessor(I)}];
    Edge = T.either(Edge, T.both(Here.Reached, If));
    if (I)
      Otherwise = T.both(Otherwise, T.negate(If));
  }
  noteComparisons(First, Last);
}

/// The struct member that an access touches, by which it is known not to overlap others.
View Frame::member(const Access &A, Instruction &I) {
  PlaceList Found = Where.locate(A.Pointer, A.Size, &I);
  SmallVector<Cell, 1> Cells = Found.size() == 1 ? Where.cells(Found[0]) : SmallVector<Cell, 1>();
  bool Plain = Cells.size() == 1 && !Cells[0].Chain.empty() && !Cells[0].InUnion &&
               sizeOf(Cells[0].Type) == A.Size;
  return Plain ? Cells[0].Chain.back() : View();
}

Term Frame::load(const Access &A, LoadInst &I, State &Here) {
  // Reading a device's register may do anything.
  if (I.isVolatile()) {
    noteEffect(Here);
    return fresh(&I);
  }
  Term Address = value(A.Pointer);
  if (std::optional<Term> Held = Here.Mem.read(M.Objects, Address, A.Size);
      Held && T[*Held].Width == widthOf(I.getType()))
    return *Held;
  auto [Argument, Offset] = M.Objects.asArgument(Address);
  if (Argument == None || Offset < 0 || !isUInt<31>(Offset) || !isWord(I.getType()) ||
      I.isAtomic() ||
      !Here.Mem.isAsOnEntry(M.Objects, {Address, A.Size, [&] { return member(A, I); }}))
    return fresh(&I);
  for (const Input &In : Run.Inputs)
    if (In.Argument == Argument && In.Offset == Offset && T[In.Variable].Width == 8 * A.Size)
      return In.Variable;
  return M.addInput(8 * A.Size, {{}, Argument, nullptr, Offset, &I});
}

void Frame::store(const Access &A, Instruction &I, State &Here) {
  Term Address = value(A.Pointer);
  auto *Store = dyn_cast<StoreInst>(&I);
  bool Plain = Store && Store->isSimple() && I.getOperand(0)->getType()->isIntOrPtrTy();
  for (Value *Stored : A.Stored)
    escaped(Stored);
  if (M.Objects.isLocal(Address))
    return Here.Mem.write(M.Objects, Address, A.Size,
                          Plain ? std::optional(value(I.getOperand(0))) : std::nullopt);
  noteEffect(Here);
  Here.Mem.clobber(M.Objects, Location{Address, A.Size, [&] { return member(A, I); }});
}

bool Frame::follow(CallBase &Site, State &Here) {
  Function *Callee = Site.getCalledFunction();
  if (!Callee || Callee->isDeclaration() || Callee->isInterposable() || Callee->isVarArg() ||
      Depth >= DeepestHelper || Site.hasByValArgument())
    return false;
  SmallVector<Term, 6> Arguments;
  bool HasInput = false, Answers = isWord(Site.getType()) && !Site.use_empty();
  for (Value *Argument : Site.args()) {
    Term Passed = Arguments.emplace_back(value(Argument));
    HasInput |= T[Passed].Inputs ||
                (M.Objects.asArgument(Passed).first != None && Here.Mem.isPartlyAsOnEntry());
    Answers |= M.Objects.isLocal(Passed);
  }
  // A helper that sees no input is followed only for what it hands back, and only if that is cheap.
  unsigned Largest = HasInput ? LargestHelper : Answers && !Depth ? SmallHelper : 0;
  unsigned Size = Largest ? Callee->getInstructionCount() : 1;
  if (Size > std::min(Largest, M.Budget))
    return false;
  Places Inner(Callee, U.CTypes, U.Code, U.Steps);
  Frame Helper(M, *Callee, Inner, Depth + 1);
  if (!Helper.isReducible())
    return false;
  M.Budget -= Size;
  if (std::optional<Term> Result = Helper.run(Arguments, Here))
    Values[&Site] = *Result;
  return true;
}

void Frame::send(CallBase &Site, const State &Here) {
  const Function *Callee = Site.getCalledFunction();
  if (Depth || !U.Detailed || !Callee || !Callee->isDeclaration() || Callee->isIntrinsic())
    return;
  for (unsigned Position = 0; Position < Callee->arg_size(); ++Position) {
    Value *Argument = Site.getArgOperand(Position);
    Term Passed = value(Argument);
    if (isWord(Argument->getType()))
      Run.Sends.push_back({&Site, Position, None, Passed, Here.Reached});
    else if (!Site.isByValArgument(Position))
      for (auto [Offset, Held] : Here.Mem.contents(M.Objects, Passed))
        Run.Sends.push_back({&Site, Position, Offset, Held, Here.Reached});
  }
  if (isWord(Site.getType()) && becomesIndex(&Site))
    Values[&Site] = M.addInput(widthOf(Site.getType()), {{}, None, Callee, None});
}

void Frame::step(Instruction &I, State &Here) {
  Term First = T.size();
  std::optional<Term> Result = compute(I);
  if (Result) {
    Values[&I] = *Result;
    noteComparisons(First, I);
  }
  auto *Site = dyn_cast<CallBase>(&I);
  auto *Intrinsic = dyn_cast<IntrinsicInst>(&I);
  if (Result || (Intrinsic && Intrinsic->isAssumeLikeIntrinsic() && I.getType()->isVoidTy()))
    return;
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
  if (isa<LoadInst, StoreInst, MemIntrinsic>(I))
    return;
  for (Value *Operand : I.operands())
    if (!isa<Constant>(Operand) && Operand->getType()->isIntOrPtrTy())
      if (Term Passed = escaped(Operand); !Does.Calls.empty() && !I.use_empty() && T[Passed].Inputs)
        for (Term Variable : T.variables(Passed))
          Run.Delegated |= T[Variable].Inputs;
  if (I.mayHaveSideEffects() || !Does.Calls.empty())
    noteEffect(Here);
  if (I.mayWriteToMemory())
    Here.Mem.clobber(M.Objects, std::nullopt);
  if (Site && Site->doesNotReturn())
    Run.Traps = T.either(Run.Traps, std::exchange(Here.Reached, Terms::False));
}

std::optional<Execution> execute(Unit &U, Body &B) {
  if (B.F.getInstructionCount() > LargestFunction)
    return std::nullopt;
  Execution Run;
  Machine M{U, Run, Heap(Run.T), HelperBudget};
  Frame Outermost(M, B.F, B.Where, 0);
  if (!Outermost.isReducible())
    return std::nullopt;
  SmallVector<Term, 6> Arguments;
  for (Argument &A : B.F.args()) {
    unsigned Width = widthOf(A.getType());
    Arguments.push_back(isWord(A.getType()) ? M.addInput(Width, {{}, A.getArgNo(), nullptr, None})
                        : A.getType()->isPointerTy() && !A.hasByValAttr()
                            ? M.Objects.addArgument(A.getArgNo())
                            : Run.T.variable(Width));
  }
  State At{Terms::True, {}};
  Run.Result = Outermost.run(Arguments, At);
  Run.Returns = At.Reached;
  return Run;
}

} // namespace bulkhead
