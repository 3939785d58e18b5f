// SVF's own reader of IR tells fields apart by their index in a struct, and so loses pointers at
// `container_of` and at casts. Here each operation is added through SVF's API, and a field's index
// is its byte offset modulo a prime. Offsets then add up exactly, whichever way they go, and two
// fields that get the same index are only taken for one.

#include "Svf.h"

#include "WPA/Andersen.h"
#include "WPA/WPAStat.h"

namespace bulkhead {
namespace {

using SVF::NodeID;

constexpr int Fields = 251;
constexpr NodeID NoNode = 0;

/// SVF wants a type for each node, and uses none of them here.
struct Pointer : SVF::SVFPointerType {
  Pointer() : SVFPointerType(0) { setSVFPtrType(this); }
};

class Solver : public SVF::AndersenWaveDiff {
public:
  explicit Solver(const Graph &G)
      : AndersenWaveDiff(SVF::SVFIR::getPAG()), G(G), Nodes(G.Values.size(), NoNode),
        IsLive(G.Values.size()) {
    setGraph(consCG = new SVF::ConstraintGraph(pag));
    stat = new SVF::AndersenStat(this);
    setDetectPWC(true);
  }

  Solution run() {
    addObjects();
    addOperations();
    processAllAddr();
    do {
      reanalyze = false;
      solveWorklist();
    } while (reanalyze);
    return read();
  }

private:
  NodeID added(NodeID Node) {
    consCG->addConstraintNode(new SVF::ConstraintNode(Node), Node);
    return Node;
  }

  /// Adds the objects, and finds the values that could come to hold the address of one.
  void addObjects() {
    std::vector<ValueId> Work;
    for (ObjectId Index = 0; Index < int(G.Objects.size()); ++Index) {
      NodeID Whole = added(pag->addDummyObjNode(&AnyType)), Start = added(pag->addDummyValNode());
      Owners[Whole] = Index;
      consCG->addAddrCGEdge(Whole, Start);
      Nodes[G.Objects[Index].Address] = derived(Value::Offset, Start, 0);
      Work.push_back(G.Objects[Index].Address);
    }
    while (!Work.empty()) {
      ValueId V = Work.back();
      Work.pop_back();
      if (!IsLive[V])
        Work.insert(Work.end(), G.Values[V].Users.begin(), G.Values[V].Users.end());
      IsLive[V] = true;
    }
  }

  /// Equal operations on one node have one result, since the order of statements does not count.
  NodeID derived(int Kind, NodeID From, std::optional<int64_t> Amount) {
    int Field = Amount ? (*Amount % Fields + Fields) % Fields : None;
    auto [It, New] = Derived.try_emplace({Kind, From, Field});
    if (!New)
      return It->second;
    NodeID To = It->second = added(pag->addDummyValNode());
    if (Kind == Value::Load)
      consCG->addLoadCGEdge(From, To);
    else if (Amount)
      consCG->addNormalGepCGEdge(From, To, SVF::AccessPath(Field));
    else
      consCG->addVariantGepCGEdge(From, To);
    return To;
  }

  void addOperations() {
    std::vector<ValueId> Joins, Work;
    auto Live = [&](ValueId V) { return IsLive[V]; };
    for (ValueId V = 0; V < int(G.Values.size()); ++V) {
      const std::vector<ValueId> &Operands = G.Values[V].Operands;
      if (std::count_if(Operands.begin(), Operands.end(), Live) > 1) {
        Nodes[V] = added(pag->addDummyValNode());
        Joins.push_back(V);
      }
      if (Nodes[V])
        Work.push_back(V);
    }
    while (!Work.empty()) {
      ValueId V = Work.back();
      Work.pop_back();
      for (ValueId User : G.Values[V].Users)
        if (const Value &Made = G.Values[User]; !Nodes[User]) {
          Nodes[User] =
              Made.Kind == Value::Copy ? Nodes[V] : derived(Made.Kind, Nodes[V], Made.Amount);
          Work.push_back(User);
        }
    }
    for (ValueId V : Joins)
      for (ValueId Operand : G.Values[V].Operands)
        if (Nodes[Operand] && Nodes[Operand] != Nodes[V])
          consCG->addCopyCGEdge(Nodes[Operand], Nodes[V]);
    for (Store S : G.Stores)
      if (Nodes[S.Pointer] && Nodes[S.Stored])
        consCG->addStoreCGEdge(Nodes[S.Stored], Nodes[S.Pointer]);
  }

  Solution read() {
    Solution Found;
    std::unordered_map<NodeID, int> Cells, OfNode{{NoNode, 0}};
    std::map<std::vector<int>, int> Sets{{{}, 0}};
    auto SetOf = [&](NodeID Node) {
      std::set<int> Members;
      for (NodeID Target : getPts(Node)) {
        NodeID Whole = pag->getBaseObjVarID(Target);
        auto [Cell, New] =
            Cells.try_emplace(isFieldInsensitive(Whole) ? Whole : Target, Cells.size());
        if (New)
          Found.Owners.push_back(Owners.at(Whole));
        Members.insert(Cell->second);
      }
      auto [Set, New] = Sets.try_emplace({Members.begin(), Members.end()}, Sets.size());
      if (New)
        Found.Sets.push_back(Set->first);
      return Set->second;
    };
    for (NodeID Node : Nodes) {
      auto [It, New] = OfNode.try_emplace(Node ? sccRepNode(Node) : NoNode);
      Found.SetOf.push_back(New ? It->second = SetOf(Node) : It->second);
    }
    return Found;
  }

  const Graph &G;
  Pointer AnyType;
  std::vector<NodeID> Nodes;
  std::vector<bool> IsLive;
  std::unordered_map<NodeID, ObjectId> Owners;
  std::map<std::tuple<int, NodeID, int>, NodeID> Derived;
};

} // namespace

Solution solve(const Graph &G) {
  if (G.Objects.empty())
    return {std::vector<int>(G.Values.size())};
  std::string Words[] = {"svf", "-stat=false", "-cyclic-field-index",
                         "-field-limit=" + std::to_string(Fields)};
  std::vector<char *> Arguments;
  for (std::string &Word : Words)
    Arguments.push_back(Word.data());
  OptionBase::parseOptions(Arguments.size(), Arguments.data(), "", "");
  // The process ends soon, and taking the solver apart would only cost time.
  return (new Solver(G))->run();
}

} // namespace bulkhead
