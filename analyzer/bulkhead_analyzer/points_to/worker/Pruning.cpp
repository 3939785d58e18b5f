#include "Pruning.h"

#include <algorithm>

namespace bulkhead {

void removeEscaped(Graph &G) {
  std::vector<std::vector<ValueId>> StoredThrough(G.Values.size());
  for (Store S : G.Stores)
    StoredThrough[S.Pointer].push_back(S.Stored);
  std::vector<bool> IsWritable(G.Values.size());
  for (const Object &O : G.Objects)
    IsWritable[O.Address] = !O.IsConstant;

  // A value may come from outside, or all that it points to leaves.
  enum Fact { Foreign = 1, Leaves = 2 };
  std::vector<char> Known(G.Values.size());
  std::vector<std::pair<ValueId, Fact>> Work;
  auto Add = [&](ValueId V, Fact F) {
    if (!(Known[V] & F))
      Work.push_back({V, F});
    Known[V] |= F;
  };
  for (ValueId V = 0; V < int(G.Values.size()); ++V) {
    if (G.Values[V].IsOutside)
      Add(V, Foreign);
    if (G.Values[V].Effects & Escaped)
      Add(V, Leaves);
  }
  while (!Work.empty()) {
    auto [V, F] = Work.back();
    Work.pop_back();
    Value &Own = G.Values[V];
    if (F == Foreign) {
      for (ValueId User : Own.Users)
        Add(User, Foreign);
      for (ValueId Stored : StoredThrough[V])
        Add(Stored, Leaves);
    } else if (IsWritable[V]) {
      Own.Kind = Value::Copy;
      Own.IsOutside = true;
      Add(V, Foreign);
    } else if (Own.Kind != Value::Load) {
      for (ValueId Operand : Own.Operands)
        Add(Operand, Leaves);
    }
  }
  auto IsGone = [&](const Object &O) { return G.Values[O.Address].IsOutside; };
  G.Objects.erase(std::remove_if(G.Objects.begin(), G.Objects.end(), IsGone), G.Objects.end());
}

} // namespace bulkhead
