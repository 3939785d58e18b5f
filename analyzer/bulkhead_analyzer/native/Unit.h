// What the passes over one file, and over one of its functions, share.

#pragma once

#include "Places.h"
#include "Symbols.h"

namespace bulkhead {

struct Unit {
  Unit(Module &M, const DebugInfoFinder &Debug, const Knowledge &Kernel,
       ArrayRef<std::string> Roots, bool Detailed)
      : M(M), Layout(M.getDataLayout()), Kernel(Kernel), Detailed(Detailed), Lines(Debug, Roots),
        CTypes(Debug, Layout, Lines), Names(M, Kernel, Lines), Code(Kernel, Layout),
        Steps(Code, Kernel, Layout) {}

  Module &M;
  const DataLayout &Layout;
  const Knowledge &Kernel;
  /// Also find what only matters outside the core: where pointers escape, and what calls pass.
  const bool Detailed;
  Sources Lines;
  Types CTypes;
  Symbols Names;
  Decoder Code;
  Addresses Steps;
  /// Indices into the facts, by which the pointer slice refers to them.
  DenseMap<const Value *, int64_t> Locals, Allocations;
};

/// A function with its instructions decoded.
struct Body {
  struct Item {
    Instruction *I;
    Operations Does;
    /// Numbers from the facts: of the indirect call, of each access's writes, and of each call.
    int64_t Site = None;
    SmallVector<std::pair<Value *, int64_t>, 1> Writes = {};
    SmallVector<int64_t, 1> Calls = {};
  };

  Body(Unit &U, Function &F) : F(F), Where(&F, U.CTypes, U.Code, U.Steps) {
    for (Instruction &I : instructions(F))
      if (I.mayReadOrWriteMemory() || isa<CallBase>(I))
        Items.push_back({&I, U.Code.decode(I)});
  }

  Function &F;
  Places Where;
  std::vector<Item> Items;
};

} // namespace bulkhead
