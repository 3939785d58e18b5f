// Takes address arithmetic apart, one step at a time, whether it is done on pointers or integers.

#pragma once

#include "Operations.h"

namespace bulkhead {

/// An address is `From + Offset`, plus an unknown multiple of `Stride` unless that is 0.
struct Step {
  Value *From;
  int64_t Offset = 0, Stride = 0;
  /// The IR type that `From` was taken to point to.
  Type *Viewed = nullptr;
  bool PerCpu = false;
  /// The size of the largest array that it names, and whether the unknown amount is an index of
  /// one.
  int64_t Array = None;
  bool Indexes = false;
  /// The `struct page` whose memory this is, or the address whose `struct page` it is.
  Value *Page = nullptr, *Paged = nullptr;
};

class Addresses {
public:
  Addresses(Decoder &Code, const Knowledge &Kernel, const DataLayout &Layout)
      : Code(Code), Kernel(Kernel), Layout(Layout) {}

  /// How `V` is computed from another address, if it is.
  std::optional<Step> step(Value *V);
  /// Follows steps by constant offsets, and returns their start and their sum.
  std::pair<Value *, int64_t> stripConstant(Value *V);

private:
  Step stepOverIndices(GEPOperator &Gep);
  std::optional<Step> stepOverSum(Operator &Sum);
  int likelihood(Value *V, unsigned Depth = 0);
  bool isCpuOffset(Value *V);
  bool isValueOf(Value *V, StringRef Variable);
  Value *pointerIn(Value *Number);

  Decoder &Code;
  const Knowledge &Kernel;
  const DataLayout &Layout;
};

/// The values that a phi or a select chooses from; empty for other values.
SmallVector<Value *, 4> alternatives(Value *V);

/// Whether `V` is a literal, or another constant without a name or an address in it.
bool isString(const Value *V);

/// Whether an address that was cast to an integer goes anywhere but into comparisons and distances.
bool leaksAsInteger(const Value *Integer);

/// Calls `Visit` with each address in an initialiser, and its offset there.
void forEachAddress(Constant *Initialiser, const DataLayout &Layout,
                    function_ref<void(Constant *, int64_t)> Visit, int64_t Offset = 0);

} // namespace bulkhead
