// What each function calls, reads, writes and allocates, and what it does with its arguments.

#pragma once

#include "Unit.h"

namespace bulkhead {

class Effects {
public:
  explicit Effects(Unit &U);

  void addFunction(Body &B);
  void addGlobal(GlobalVariable &Global);
  void finish(json::Object &Facts);

private:
  using Spans = std::set<std::pair<int64_t, int64_t>>;

  int64_t placeIndex(Body &B, const Place &Where);
  int64_t placeIndex(const Place &Where, int64_t Kind, int64_t Reference, int64_t Detail);
  int64_t localIndex(Body &B, Value *Local);
  int64_t allocationIndex(Body &B, CallBase &Call);
  std::pair<int64_t, int64_t> record(const Place &Where);
  void addRead(Body &B, Instruction &I, const Access &A);
  void addStores(Body &B, Instruction &I, Value *Stored, Value *Destination);
  json::Array writes(Body &B);
  json::Array calls(Body &B);

  Unit &U;
  Table<std::array<int64_t, 8>> PlaceRows;
  Table<const Value *> LocalRows;
  Table<std::pair<const Function *, const void *>> AllocationRows;
  std::map<int64_t, Spans> TypeReads, GlobalReads;
  std::set<std::tuple<int64_t, int64_t, int64_t>> Stores;
  /// Variables that are kept although no code may name them.
  SmallPtrSet<const GlobalValue *, 16> Kept;
  json::Array Functions, Globals;
  int64_t WriteCount = 0, CallCount = 0;
};

} // namespace bulkhead
