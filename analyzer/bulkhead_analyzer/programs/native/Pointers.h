// What each pointer of a whole program may lead to, by Andersen's analysis.
//
// The kernel's analysis asks only what leaves a compartment, and has no object for the rest. Here a
// pointer leads to cells: an object, and the offset of a field in it.

#pragma once

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SparseBitVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"

#include <deque>
#include <map>
#include <set>

namespace bulkhead {

using namespace llvm;

/// The name under which a library has a function. Fortify gives some an inline twin.
inline StringRef libraryName(const Value &F) {
  StringRef Name = F.getName();
  Name.consume_front("\01");
  Name.consume_back(".inline");
  return Name;
}

class Pointers {
public:
  /// A global, a function, a local, or the call of a library that returned the memory.
  using Objects = SmallSetVector<const Value *, 8>;

  explicit Pointers(ArrayRef<std::unique_ptr<Module>> Modules);

  /// Returns the one definition of a global, or the first of its declarations.
  const GlobalValue *resolve(const GlobalValue *G) const;
  bool isLibrary(const Function *F) const;
  /// Adds what a pointer leads to, and what that does, through so many further pointers.
  void reach(const Value *Pointer, unsigned Depth, Objects &Found);
  SmallVector<const Function *> callees(const CallBase &Call);
  /// The functions that libraries are handed.
  DenseSet<const Function *> Callbacks;

private:
  using Id = unsigned;
  using Set = SparseBitVector<>;
  /// A value, or the content of a cell. A set has the nodes of cells.
  struct Node {
    Set Targets, Fresh;
    DenseSet<Id> Copies;
    SmallVector<Id, 0> Loads, Stores, CopiedFrom, CopiedTo;
    SmallVector<std::pair<Id, int>, 0> Fields;
    SmallVector<const CallBase *, 0> Calls, HandedBy;
    /// For a cell.
    Id Object = 0;
    int Offset = 0;
  };
  /// Where a copy starts, and the object and offset that it goes to.
  using Copy = std::tuple<int, Id, int>;
  struct Object {
    const Value *Origin;
    uint64_t Size;
    std::map<int, Id> Cells;
    std::set<Copy> Copies;
  };

  Id fresh();
  Id node(const Value *V);
  Id special(const Function *F, int Which);
  Id object(const Value *Origin);
  Id cell(Id Object, int Offset);
  Id cellAt(const GlobalValue *G, uint64_t Offset);
  void add(Id To, const Set &Targets);
  void point(Id From, Id Cell);
  void copy(Id From, Id To);
  void copyCell(Id Cell, const Copy &Part);
  void copyCells(Id From, const Copy &Part);
  void store(Id Pointer, Id Stored);
  void copyMemory(const CallBase &Call, const Value *To, const Value *From);
  void initialise(const GlobalVariable &G, const Constant *Part, uint64_t Offset);
  SmallVector<Id> fields(const Instruction &I, const Value *Pointer, Type *Accessed);
  void visit(const Instruction &I);
  void call(const CallBase &Call, const Function *Callee);
  void callLibrary(const CallBase &Call, const Function &Callee);
  void handOver(const CallBase &Call, const Function &Callback);
  void solve(Id Changed);

  std::deque<Node> Nodes;
  std::deque<Object> Things;
  std::deque<Id> Work;
  DenseMap<const Value *, Id> OfValue, OfOrigin;
  DenseMap<std::pair<const Function *, int>, Id> Specials;
  DenseSet<std::pair<const CallBase *, const Function *>> Bound;
  StringMap<const GlobalValue *> Linked;
  const DataLayout &Layout;
  /// Optimised IR no longer says which struct an offset is in.
  bool HasFields = true;
};

} // namespace bulkhead
