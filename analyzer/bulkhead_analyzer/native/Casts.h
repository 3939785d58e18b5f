// Where one function takes memory for a struct that it was not declared as.

#pragma once

#include "PlaceTable.h"

namespace bulkhead {

class Casts {
public:
  Casts(Unit &U, PlaceTable &Table) : U(U), Table(Table) {}

  /// Notes the structs that the code names on its way to a place.
  void add(Body &B, const Place &Where);
  /// The same for a place whose address is then handed on as a pointer of the type `As`.
  void add(Body &B, const Place &Where, const DIType *As);
  /// Pairs of the place where a struct starts, and its layout.
  json::Array take();

private:
  bool declares(View Around, const DICompositeType *Struct);
  bool embeds(const DICompositeType *Outer, const DICompositeType *Struct);
  void note(Body &B, const Place &Start, const DICompositeType *Struct);

  Unit &U;
  PlaceTable &Table;
  std::set<std::pair<int64_t, int64_t>> Found;
};

} // namespace bulkhead
