// Works out from SVF's solution which objects leave a compartment, and which pointers may enter.
//
// Handing SVF one object for "outside" would do the same, but would put every escaped object into
// nearly every points-to set. Here both are plain reachability in a graph of implications.

#pragma once

#include "Svf.h"

namespace bulkhead {

class Escapes {
public:
  Escapes(const Graph &G, const Solution &Solved);

  /// Whether only its own compartment can get to write an object.
  bool stays(ObjectId Target) const { return !Holds[fact(ObjectEscapes, Target)]; }
  /// All that a value may point to; nothing if that is not known.
  std::vector<ObjectId> targets(ValueId V) const;
  /// Whether a value points only to objects that stay.
  bool isPrivate(ValueId V) const;

private:
  /// A fact is one of these and a subject. Sets of cells repeat a lot, so each has its own facts.
  enum Kind {
    ForeignValue,
    ForeignCell,
    ObjectShown,
    ObjectFilled,
    ObjectEscapes,
    SetShown,
    SetFilled,
    SetEscapes,
    SetVisible,
    SetReadsForeign,
    SetWritesForeign,
    Kinds,
  };

  static size_t fact(Kind What, size_t Subject) { return Subject * Kinds + What; }
  void imply(Kind If, int Of, Kind Then, int Subject);
  void addOperations(const Graph &G);
  void addMemory(const Graph &G);

  const Solution &Solved;
  /// Pairs of facts.
  std::vector<std::pair<size_t, size_t>> Implications;
  std::vector<bool> Holds;
};

} // namespace bulkhead
