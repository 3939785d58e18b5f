// Has SVF solve a graph of pointer operations, with Andersen's analysis.

#pragma once

#include "Graph.h"

namespace bulkhead {

struct Solution {
  /// For each value, an index into `Sets`. The first of those is empty.
  std::vector<int> SetOf;
  /// The cells that a value may point to. A cell is a field, or all fields of an object.
  std::vector<std::vector<int>> Sets{{}};
  /// For each cell, its object.
  std::vector<ObjectId> Owners;
};

/// SVF has global state, so a process can do this once.
Solution solve(const Graph &G);

} // namespace bulkhead
