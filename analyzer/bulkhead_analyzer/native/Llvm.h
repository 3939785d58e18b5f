// The LLVM headers that most files need, precompiled once because users wait for this build.

#pragma once

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Operator.h"
#include "llvm/Support/JSON.h"

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

namespace bulkhead {

using namespace llvm;

/// Stands for "no index" and "no fixed size" in the facts.
constexpr int64_t None = -1;
constexpr int64_t PointerSize = 8;

/// JSON strings must be UTF-8, and names from the input need not be.
inline std::string text(StringRef S) { return json::isUTF8(S) ? S.str() : json::fixUTF8(S); }

/// Whether a value could hold an address. Optimised code copies pointers as integers.
inline bool isPointerSized(const Value *V) {
  return V->getType()->isPointerTy() || V->getType()->isIntegerTy(64);
}

/// Rows that other facts refer to by index, each stored once.
template <typename Key> class Table {
public:
  template <typename MakeRow> int64_t intern(const Key &K, MakeRow Make) {
    auto [It, New] = Indices.try_emplace(K, Rows.size());
    int64_t Index = It->second;
    if (New) {
      // Making a row may add others, so its slot is taken first.
      Rows.push_back(nullptr);
      json::Value Row = Make();
      Rows[Index] = std::move(Row);
    }
    return Index;
  }

  json::Array take() {
    json::Array All;
    All.reserve(Rows.size());
    for (json::Value &Row : Rows)
      All.push_back(std::move(Row));
    return All;
  }

private:
  std::map<Key, int64_t> Indices;
  /// A growing vector would copy each row in depth.
  std::deque<json::Value> Rows;
};

} // namespace bulkhead
