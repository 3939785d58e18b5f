#include "Casts.h"

namespace bulkhead {

/// Whether a type has a struct around a position, as itself, a member or an element.
bool Casts::declares(View Around, const DICompositeType *Struct) {
  const DICompositeType *Record = asRecord(element(Around.Type));
  if (!Record || Around.Offset < 0)
    return false;
  if (isArray(Around.Type) && sizeOf(Record))
    Around.Offset %= sizeOf(Record);
  if (Record == Struct)
    return Around.Offset < sizeOf(Record);
  return any_of(U.CTypes.members(Record), [&](const Member &M) {
    int64_t Within = Around.Offset - M.offset();
    return (!M.Bits || 8 * Within < M.Bits) && declares({M.Type, Within}, Struct);
  });
}

bool Casts::embeds(const DICompositeType *Outer, const DICompositeType *Struct) {
  return Outer == Struct || (Outer && any_of(U.CTypes.members(Outer), [&](const Member &M) {
                               return embeds(asRecord(element(M.Type)), Struct);
                             }));
}

void Casts::note(Body &B, const Place &Start, const DICompositeType *Struct) {
  if (!Struct || U.CTypes.isWrapper(Struct) || Start.Kind >= Root::Constant)
    return;
  View Around = Start.Views.empty() ? Start.Host : Start.Views.front();
  if (Around.Type ? declares(Around, Struct) : Start.Offset < 0)
    return;
  if (!Around.Type) {
    // From a member to the struct around it is `container_of`, and no cast.
    bool IsPointer = Start.Kind >= Root::Argument;
    const DICompositeType *Declared =
        IsPointer ? asRecord(pointee(B.Where.declaredType(Start.Base))) : nullptr;
    if (Declared && (embeds(Struct, Declared) || declares({Declared, 0}, Struct)))
      return;
  }
  Found.insert({Table.index(B, Start), U.CTypes.index(Struct)});
}

void Casts::add(Body &B, const Place &Where) {
  Place Start = Where;
  // An element of a flexible array lies behind the struct that the pointer was taken for.
  if (Where.Views.empty() && Where.Within && asRecord(Where.Host.Type)) {
    Place Bare = Where;
    Bare.Offset -= Where.Host.Offset;
    Bare.Host = {};
    Bare.Indexed = Bare.Within = false;
    note(B, Bare, asRecord(Where.Host.Type));
  }
  while (!Start.Views.empty()) {
    View Inner = Start.Views.front();
    Start.Views.erase(Start.Views.begin());
    bool IsVariable = Start.Views.empty() && Where.Kind < Root::Argument && !Where.Host.Type &&
                      Inner.Offset == Where.Offset;
    if (!asRecord(Inner.Type) || IsVariable)
      continue;
    // Behind an unknown amount, it matters only which memory the struct lies in.
    Place Moved = Start;
    int64_t Back = Where.Indexed ? 0 : Inner.Offset;
    Moved.Offset -= Back;
    Moved.Host.Offset -= Back;
    for (View &Outer : Moved.Views)
      Outer.Offset -= Back;
    if (none_of(Moved.Views, [](View Outer) { return Outer.Offset < 0; }))
      note(B, Moved, asRecord(Inner.Type));
  }
}

void Casts::add(Body &B, const Place &Where, const DIType *As) {
  add(B, Where);
  const DICompositeType *Struct = asRecord(pointee(As));
  if (Struct && none_of(Where.Views, [&](View Outer) { return declares(Outer, Struct); }))
    note(B, Where, Struct);
}

json::Array Casts::take() {
  json::Array Rows;
  for (auto [Place, Layout] : std::exchange(Found, {}))
    Rows.push_back(json::Array{Place, Layout});
  return Rows;
}

} // namespace bulkhead
