// Memory for symbolic execution: what locals hold, and which of the caller's objects are unchanged.

#pragma once

#include "Terms.h"
#include "Types.h"

namespace bulkhead {

/// The pointers whose target is known: a local or an argument's object, plus a constant.
class Heap {
public:
  explicit Heap(Terms &T) : T(T) {}

  Term addLocal() { return add(None); }
  Term addArgument(int64_t Index) { return add(Index); }
  Term offset(Term Pointer, int64_t Offset);
  /// Notes that unknown code or unknown pointers may reach the target from now on.
  void expose(Term Pointer);
  /// The same for all locals so far. A loop's earlier turns may have exposed any of them.
  void exposeAll() { ExposedBelow = T.size(); }

  bool isLocal(Term Pointer) const;
  /// The argument and the offset from it; `None` if the pointer is not from one.
  std::pair<int64_t, int64_t> asArgument(Term Pointer) const;

private:
  friend class Memory;
  struct Target {
    Term Object;
    int64_t Offset, Argument;
  };

  Term add(int64_t Argument);

  Terms &T;
  DenseMap<Term, Target> Targets;
  DenseSet<Term> Exposed;
  Term ExposedBelow = 0;
};

/// Some bytes that are not in a local.
struct Location {
  Term Pointer;
  int64_t Size;
  /// Finds the struct member that they are, if that is known. This takes time.
  function_ref<View()> Member;
};

class Memory {
public:
  std::optional<Term> read(const Heap &Objects, Term Pointer, int64_t Size) const;
  /// Stores into a local. Without a value, the bytes become unknown.
  void write(const Heap &Objects, Term Pointer, int64_t Size, std::optional<Term> Value);
  /// The known integers of a local, with their offsets from `Pointer`.
  SmallVector<std::pair<int64_t, Term>, 4> contents(const Heap &Objects, Term Pointer) const;

  /// Stores through some other pointer, or without one anywhere that unknown code can reach.
  void clobber(const Heap &Objects, std::optional<Location> Where);
  void forgetAll();
  bool isAsOnEntry(const Heap &Objects, Location Where) const;
  bool isPartlyAsOnEntry() const { return !AllChanged; }

  /// Becomes `Other` where `If` holds.
  void merge(Terms &T, Term If, const Memory &Other);

private:
  struct Slot {
    Term Object;
    int64_t Offset, Size;
    Term Value;
  };
  struct Change {
    View Member;
    Term Pointer;
    int64_t Size;

    bool operator==(const Change &O) const { return Member == O.Member && Pointer == O.Pointer; }
  };

  SmallVector<Slot, 0> Slots;
  SmallVector<Change, 0> Changed;
  bool AllChanged = false;
};

} // namespace bulkhead
