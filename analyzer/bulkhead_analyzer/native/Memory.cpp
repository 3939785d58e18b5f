#include "Memory.h"

namespace bulkhead {

// Past this many, older knowledge is dropped, since each block keeps a copy.
constexpr size_t MostEntries = 32;

Term Heap::add(int64_t Argument) {
  Term Pointer = T.variable(64);
  Targets[Pointer] = {Pointer, 0, Argument};
  return Pointer;
}

Term Heap::offset(Term Pointer, int64_t Offset) {
  Term Result = T.binary(Terms::Add, Pointer, T.constant(Offset, 64));
  if (auto Known = Targets.find(Pointer); Known != Targets.end()) {
    Target Moved = Known->second;
    Moved.Offset += Offset;
    Targets[Result] = Moved;
  }
  return Result;
}

void Heap::expose(Term Pointer) {
  if (isLocal(Pointer))
    Exposed.insert(Targets[Pointer].Object);
}

bool Heap::isLocal(Term Pointer) const {
  auto Known = Targets.find(Pointer);
  return Known != Targets.end() && Known->second.Argument == None;
}

std::pair<int64_t, int64_t> Heap::asArgument(Term Pointer) const {
  auto Known = Targets.find(Pointer);
  return Known == Targets.end() ? std::pair(None, None)
                                : std::pair(Known->second.Argument, Known->second.Offset);
}

std::optional<Term> Memory::read(const Heap &Objects, Term Pointer, int64_t Size) const {
  Heap::Target At = Objects.Targets.lookup(Pointer);
  for (const Slot &S : Slots)
    if (S.Object == At.Object && S.Offset == At.Offset && S.Size == Size)
      return S.Value;
  return std::nullopt;
}

void Memory::write(const Heap &Objects, Term Pointer, int64_t Size, std::optional<Term> Value) {
  Heap::Target At = Objects.Targets.lookup(Pointer);
  erase_if(Slots, [&](const Slot &S) {
    return S.Object == At.Object && At.Offset < S.Offset + S.Size &&
           (Size == None || S.Offset < At.Offset + Size);
  });
  if (Slots.size() == MostEntries)
    Slots.erase(Slots.begin());
  if (Value)
    Slots.push_back({At.Object, At.Offset, Size, *Value});
}

SmallVector<std::pair<int64_t, Term>, 4> Memory::contents(const Heap &Objects, Term Pointer) const {
  SmallVector<std::pair<int64_t, Term>, 4> Found;
  Heap::Target At = Objects.Targets.lookup(Pointer);
  for (const Slot &S : Slots)
    if (S.Object == At.Object && S.Offset >= At.Offset && Objects.T[S.Value].Width == 8 * S.Size)
      Found.push_back({S.Offset - At.Offset, S.Value});
  return Found;
}

void Memory::clobber(const Heap &Objects, std::optional<Location> Where) {
  erase_if(Slots, [&](const Slot &S) {
    return S.Object < Objects.ExposedBelow || Objects.Exposed.contains(S.Object);
  });
  View Written = AllChanged || !Where ? View() : Where->Member();
  AllChanged = !Written.Type || Changed.size() >= MostEntries;
  if (AllChanged)
    Changed.clear();
  else
    Changed.push_back({Written, Where->Pointer, Where->Size});
}

void Memory::forgetAll() {
  Slots.clear();
  Changed.clear();
  AllChanged = true;
}

bool Memory::isAsOnEntry(const Heap &Objects, Location Where) const {
  if (AllChanged || Changed.empty())
    return !AllChanged;
  View Read = Where.Member();
  auto [Argument, Offset] = Objects.asArgument(Where.Pointer);
  // Different members do not overlap, unless one object is cast to several structs.
  auto Overlaps = [&, Argument = Argument, Offset = Offset](const Change &C) {
    auto [Other, Start] = Objects.asArgument(C.Pointer);
    return Other == Argument ? Start < Offset + Where.Size && Offset < Start + C.Size
                             : !Read.Type || C.Member == Read;
  };
  return none_of(Changed, Overlaps);
}

void Memory::merge(Terms &T, Term If, const Memory &Other) {
  auto Twin = [](const Slot &S, ArrayRef<Slot> Among) {
    const Slot *Found = find_if(Among, [&](const Slot &O) {
      return O.Object == S.Object && O.Offset == S.Offset && O.Size == S.Size;
    });
    return Found == Among.end() ? nullptr : Found;
  };
  // A helper's out-parameter is set on some paths only, and is unknown on the others.
  auto ValueIn = [&](const Slot *S, unsigned Width) {
    return S && T[S->Value].Width == Width ? S->Value : T.variable(Width);
  };
  for (Slot &S : Slots)
    S.Value = T.choose(If, ValueIn(Twin(S, Other.Slots), T[S.Value].Width), S.Value);
  for (const Slot &S : Other.Slots)
    if (!Twin(S, Slots) && Slots.size() < MostEntries)
      Slots.push_back(
          {S.Object, S.Offset, S.Size, T.choose(If, S.Value, T.variable(T[S.Value].Width))});
  AllChanged |= Other.AllChanged;
  for (const Change &Written : Other.Changed)
    if (!AllChanged && !is_contained(Changed, Written))
      Changed.push_back(Written);
}

} // namespace bulkhead
