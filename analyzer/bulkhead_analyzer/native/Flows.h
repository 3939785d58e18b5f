// How pointers to functions, and to tables of them, move between parameters, results and memory.
//
// Memory is named by the chain of struct members that leads to it. Only values whose C type says
// that they lead to code are followed. A function that is cast to anything else joins the "cast"
// set, and a value that is cast back stands for that set, narrowed by signature.

#pragma once

#include "Unit.h"

namespace bulkhead {

class Flows {
public:
  explicit Flows(Unit &U) : U(U) {}

  void addFunction(Body &B);
  void addGlobal(GlobalVariable &Global);
  void finish(json::Object &Facts);

private:
  /// `facts.Node` in Python says what each kind means.
  struct Node {
    StringRef Kind;
    int64_t Reference = None, Position = None;
    std::vector<int64_t> Chain = {}, Tables = {};

    bool operator<(const Node &O) const {
      return std::tie(Kind, Reference, Position, Chain, Tables) <
             std::tie(O.Kind, O.Reference, O.Position, O.Chain, O.Tables);
    }
  };
  /// What a value may be.
  struct Values {
    SmallSetVector<int64_t, 2> Code, Tables;
    /// It may have a type that is not followed.
    bool Other = false;
    /// It was read from memory, or returned by a function, whose type is not known here.
    SmallSetVector<int64_t, 2> IfTracked;
    bool InUnion = false;
  };
  struct Context {
    Places &Where;
    const Instruction *At;
    int64_t Line;
  };

  int64_t node(const Node &N);
  Node cellNode(StringRef Kind, const Place &Where, const Cell &C);
  std::optional<Node> privateCell(const Place &Where, const Cell &C);
  std::optional<int64_t> staticCall(const Value *Symbol, StringRef Prefix);
  Values values(const Context &C, Value *V);
  void collect(const Context &C, Value *V, Values &Out, SmallPtrSetImpl<Value *> &Seen);
  void collectGlobal(const Context &C, Value *V, Values &Out);
  void collectEither(const Place &From, const Cell &Source, Values &Out);
  SmallVector<Place, 0> slots(const Place &Where);
  void collectLoad(const Context &C, const Place &From, Values &Out);
  void connect(const Values &From, Carries Kind, int64_t To);
  void storeAnywhereIn(const Context &C, const Place &Where);
  void store(const Context &C, const Values &What, const Place &Where, const DIType *ValueType);
  bool addSlotCopy(const Context &C, Value *Destination, Value *Origin);
  void addStore(const Context &C, const Access &A);
  void addCopy(const Context &C, const Access &A);
  const DISubroutineType *typeInUnion(const Context &C, Value *Pointer);
  void addCall(const Context &C, Body::Item &Item, const Call &Made);
  void addLookup(const Context &C, const CallBase &Site, int64_t Callee);
  void addAggregate(const Context &C, Value *V);
  json::Array addAssembly();

  Unit &U;
  Table<Node> Nodes;
  std::set<std::pair<int64_t, int64_t>> Edges;
  /// For each callee, the arguments that are somewhere given a value that is not followed.
  std::map<int64_t, uint64_t> LooseArguments;
  /// Tables whose pointers are stored where the type of memory is unknown.
  std::set<int64_t> Untraceable;
  /// The line of each call that may look a name up, by callee and name.
  std::map<std::pair<int64_t, StringRef>, int64_t> Lookups;
  DenseMap<const Value *, int64_t> SiteOf;
  /// A number for each local with each member of it that is told apart.
  std::map<std::tuple<const Value *, const DIType *, int64_t>, int64_t> LocalCells;
  DenseMap<const Value *, bool> PrivateLocals;
  json::Array Sites;
};

} // namespace bulkhead
