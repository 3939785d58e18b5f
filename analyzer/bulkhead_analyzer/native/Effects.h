// What each function calls, reads, writes and allocates, and what it does with its arguments.

#pragma once

#include "Casts.h"
#include "Uses.h"

namespace bulkhead {

class Effects {
public:
  explicit Effects(Unit &U);

  void addFunction(Body &B);
  void addGlobal(GlobalVariable &Global);
  void finish(json::Object &Facts);

private:
  using Spans = std::set<std::pair<int64_t, int64_t>>;

  PlaceList addressesIn(Body &B, Value *V, Instruction &I);
  void addRead(Body &B, Instruction &I, const Access &A);
  void addStores(Body &B, Instruction &I, Value *Stored, Value *Destination);
  json::Array writes(Body &B);
  json::Array calls(Body &B, const Results &Given);

  Unit &U;
  PlaceTable Table;
  Casts Casting;
  std::map<int64_t, Spans> TypeReads, GlobalReads;
  std::set<std::array<int64_t, 4>> Stores;
  /// Variables that are kept although no code may name them.
  SmallPtrSet<const GlobalValue *, 16> Kept;
  json::Array Functions, Globals;
  int64_t WriteCount = 0, CallCount = 0;
};

} // namespace bulkhead
