// The pointer slice of a file: all that a points-to analysis needs, and nothing else.
//
// Offsets are in bytes, so `container_of` and casts between structs need no special care.
// Value 0 is "anything that the rest of the kernel can reach".

#pragma once

#include "Unit.h"

namespace bulkhead {

class Slice {
public:
  explicit Slice(Unit &U) : U(U) {}

  /// Call it after `Flows` and `Effects`, whose indices it uses.
  void addFunction(Body &B);
  void addGlobal(GlobalVariable &Global);
  json::Object take();

private:
  int64_t define(json::Array Definition);
  int64_t value(Value *V);
  json::Array definition(Value *V);
  int64_t offsetFrom(int64_t Base, std::optional<int64_t> Offset);
  void addCopy(Body &B, Instruction &I, const Access &A);

  Unit &U;
  DenseMap<const Value *, int64_t> Numbers;
  /// Values that have a number but no definition yet. This keeps the recursion shallow.
  std::vector<Value *> Pending;
  json::Array Values{json::Value(json::Array{"outside"})}, Stores, Calls, Returns, Writes, Leaks;
};

} // namespace bulkhead
