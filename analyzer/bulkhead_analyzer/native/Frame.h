// One function under symbolic execution. Executor.cpp follows control and memory, Arithmetic.cpp
// computes values, Counters.cpp knows counting loops, and Bounds.cpp finds what arrays require.

#pragma once

#include "Executor.h"
#include "Memory.h"
#include "llvm/Analysis/LoopInfo.h"

namespace bulkhead {

/// A point of execution: the condition for being there, and what memory holds.
struct State {
  Term Reached;
  Memory Mem;
};

/// What all the frames of one execution share.
struct Machine {
  Unit &U;
  Execution &Run;
  Heap Objects;
  /// How many more instructions of helpers may be followed.
  unsigned Budget;

  /// A new input, or a plain variable once there are too many.
  Term addInput(unsigned Width, Input From);
};

/// The width of the term for a value: 0 for a Boolean, and 64 for all that is not an integer.
unsigned widthOf(const Type *Ty);

class Frame {
public:
  Frame(Machine &M, Function &F, Places &Where, unsigned Depth);

  /// False if a loop has a second way in, which `run` would miss.
  bool isReducible();
  /// Runs from `At`, and leaves there the state on return.
  std::optional<Term> run(ArrayRef<Term> Arguments, State &At);

private:
  /// A variable that goes up by one in each turn of a loop, from a constant towards a limit.
  struct Counter {
    Loop *Of;
    int64_t Start;
    Term Limit;
    /// The loop goes on while this holds of the counter and the limit.
    ICmpInst::Predicate While;
    /// The test comes after the turn, as in optimised code, and is made on the next value.
    bool TestsLast;
    /// Terms from this one on may differ from turn to turn.
    Term FirstInLoop;
  };

  // Executor.cpp
  State join(ArrayRef<State> From);
  Term select(ArrayRef<State> From, ArrayRef<Term> Choices);
  State enter(BasicBlock &Block);
  void branch(Instruction &Last, State &Here);
  void step(Instruction &I, State &Here);
  View member(const Access &A, Instruction &I);
  Term load(const Access &A, LoadInst &I, State &Here);
  void store(const Access &A, Instruction &I, State &Here);
  bool follow(CallBase &Site, State &Here);
  void send(CallBase &Site, const State &Here);
  void noteEffect(const State &Here) { Run.HasEffect = T.either(Run.HasEffect, Here.Reached); }

  // Arithmetic.cpp
  Term fresh(const Value *V) { return T.variable(widthOf(V->getType())); }
  Term value(Value *V);
  /// The value, used in a way after which stores through it can no longer be followed.
  Term escaped(Value *V);
  /// The result of an instruction that does nothing but compute it.
  std::optional<Term> compute(Instruction &I);
  Term compare(ICmpInst::Predicate How, Term A, Term B);
  /// Notes the comparisons among the terms from `First` on as made by `I`.
  void noteComparisons(Term First, const Instruction &I);
  Term swapped(Term Value);
  /// Replaces shifts and masks that reverse a variable's bytes, as the optimiser does.
  Term recogniseSwap(Term Value);
  Term arithmetic(BinaryOperator &I);
  std::optional<Term> intrinsic(CallBase &Site);
  std::optional<Term> overflowPart(ExtractValueInst &Part);
  std::optional<Term> switchTable(LoadInst &Load);

  // Counters.cpp
  std::optional<Counter> asCounter(PHINode &Phi, Term FirstInLoop);
  /// What holds of a counter in every turn.
  Term invariant(const Counter &C, Term Variable, const PHINode &Phi);
  /// The condition for reaching `I` in the turn in which the counter is `Turn`, if it is known.
  std::optional<Term> reachedInTurn(Term Variable, int64_t Turn, Instruction &I, Term Reached);

  // Bounds.cpp
  void checkBounds(const Access &A, Instruction &I, const State &Here);
  void checkIndices(GEPOperator &Gep, int64_t Rest, Instruction &I, const State &Here);
  void oblige(Term Index, int64_t Low, int64_t High, bool IsLength, Instruction &I, Term Reached);

  Machine &M;
  Unit &U;
  Execution &Run;
  Terms &T;
  Function &F;
  Places &Where;
  unsigned Depth;
  /// The blocks, each after all that lead to it other than around a loop.
  SmallVector<BasicBlock *, 16> Order;
  DenseMap<const Value *, Term> Values;
  DenseMap<std::pair<const BasicBlock *, const BasicBlock *>, Term> Edges;
  DenseMap<const BasicBlock *, Memory> Memories;
  DenseMap<Term, Counter> Counters;
  /// Only if there is a loop.
  std::optional<LoopInfo> Loops;
};

} // namespace bulkhead
