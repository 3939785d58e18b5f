// The places, locals and allocations of one file as rows. `facts.Place` in Python describes them.

#pragma once

#include "Unit.h"

namespace bulkhead {

class PlaceTable {
public:
  explicit PlaceTable(Unit &U) : U(U) {}

  int64_t index(Body &B, const Place &Where, unsigned Depth = 0);
  int64_t variableIndex(const Place &Where);
  /// The place that a pointer leads to which lies at `Holder`, named as a load of it would be.
  int64_t behind(Body *B, Places &Finder, const Place &Holder, unsigned Depth = 0);
  int64_t localIndex(Body &B, Value *Local);
  int64_t allocationIndex(Body &B, CallBase &Call);
  bool allocates(const Value *V) const;
  /// The outermost struct of a place, as an index and an offset.
  std::pair<int64_t, int64_t> record(const Place &Where);
  void finish(json::Object &Facts);

private:
  using Row = std::array<int64_t, 9>;
  struct Origin {
    int64_t Kind, Reference = None, Detail = None;
  };

  View outermostRecord(const Place &Where);
  Origin origin(Body &B, const Place &Where, unsigned Depth);
  Origin loadedFrom(Body *B, Places &Finder, const Place &Holder, unsigned Depth);
  Origin anyOf(const std::vector<int64_t> &Choices);
  int64_t valueIndex(Body &B, Value *V, unsigned Depth);
  int64_t add(const Place &Where, Origin From, int64_t Flags = 0);

  Unit &U;
  Table<Row> Rows;
  Table<std::vector<int64_t>> ChoiceRows;
  Table<const Value *> LocalRows;
  Table<std::pair<const Function *, const void *>> AllocationRows;
};

} // namespace bulkhead
