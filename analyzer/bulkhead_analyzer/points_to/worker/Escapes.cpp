#include "Escapes.h"

#include <algorithm>

namespace bulkhead {

void Escapes::imply(Kind If, int Of, Kind Then, int Subject) {
  Implications.push_back({fact(If, Of), fact(Then, Subject)});
}

void Escapes::addOperations(const Graph &G) {
  const std::vector<int> &SetOf = Solved.SetOf;
  for (ValueId V = 0; V < int(G.Values.size()); ++V)
    for (ValueId Operand : G.Values[V].Operands) {
      imply(ForeignValue, Operand, ForeignValue, V);
      if (G.Values[V].Kind == Value::Load)
        imply(SetReadsForeign, SetOf[Operand], ForeignValue, V);
    }
  for (auto [Pointer, Stored] : G.Stores) {
    imply(ForeignValue, Pointer, SetEscapes, SetOf[Stored]);
    imply(SetVisible, SetOf[Pointer], SetEscapes, SetOf[Stored]);
    imply(ForeignValue, Stored, SetWritesForeign, SetOf[Pointer]);
  }
}

void Escapes::addMemory(const Graph &G) {
  for (int Set = 0; Set < int(Solved.Sets.size()); ++Set)
    for (int Cell : Solved.Sets[Set]) {
      ObjectId Target = Solved.Owners[Cell];
      imply(ForeignCell, Cell, SetReadsForeign, Set);
      imply(SetWritesForeign, Set, ForeignCell, Cell);
      imply(ObjectShown, Target, SetVisible, Set);
      imply(SetShown, Set, ObjectShown, Target);
      imply(SetFilled, Set, ObjectFilled, Target);
      imply(SetEscapes, Set, ObjectEscapes, Target);
    }
  for (int Cell = 0; Cell < int(Solved.Owners.size()); ++Cell)
    if (!G.Objects[Solved.Owners[Cell]].IsConstant)
      imply(ObjectFilled, Solved.Owners[Cell], ForeignCell, Cell);
  for (ObjectId Target = 0; Target < int(G.Objects.size()); ++Target) {
    imply(ObjectEscapes, Target, ObjectShown, Target);
    imply(ObjectEscapes, Target, ObjectFilled, Target);
  }
}

Escapes::Escapes(const Graph &G, const Solution &Solved)
    : Solved(Solved),
      Holds(Kinds * std::max({G.Values.size(), Solved.Sets.size(), Solved.Owners.size()})) {
  addOperations(G);
  addMemory(G);
  std::sort(Implications.begin(), Implications.end());
  std::vector<size_t> Work;
  for (ValueId V = 0; V < int(G.Values.size()); ++V) {
    if (G.Values[V].IsOutside)
      Work.push_back(fact(ForeignValue, V));
    for (auto [Does, What] :
         {std::pair(Shown, SetShown), {Filled, SetFilled}, {Escaped, SetEscapes}})
      if (G.Values[V].Effects & Does)
        Work.push_back(fact(What, Solved.SetOf[V]));
  }
  while (!Work.empty()) {
    size_t Fact = Work.back();
    Work.pop_back();
    if (Holds[Fact])
      continue;
    Holds[Fact] = true;
    auto It = std::lower_bound(Implications.begin(), Implications.end(), std::pair(Fact, size_t()));
    for (; It != Implications.end() && It->first == Fact; ++It)
      Work.push_back(It->second);
  }
}

std::vector<ObjectId> Escapes::targets(ValueId V) const {
  std::vector<ObjectId> Found;
  if (V != None && !Holds[fact(ForeignValue, V)])
    for (int Cell : Solved.Sets[Solved.SetOf[V]])
      Found.push_back(Solved.Owners[Cell]);
  return Found;
}

bool Escapes::isPrivate(ValueId V) const {
  std::vector<ObjectId> All = targets(V);
  return !All.empty() &&
         std::all_of(All.begin(), All.end(), [&](ObjectId Target) { return stays(Target); });
}

} // namespace bulkhead
