#include "Diagrams.h"

namespace bulkhead {

// LLVM's hashes may be seeded, and a collision in `Recent` shows in the count of steps.
static size_t mix(uint64_t A, uint64_t B, uint64_t C) {
  return ((A ^ A >> 29) * 0x9E3779B97F4A7C15 + B * 0xC2B2AE3D27D4EB4F + C * 0x165667B19E3779F9) >>
         32;
}

uint32_t &Diagrams::slot(const Node &N) {
  for (size_t Next = mix(N.At, N.Low, N.High);; ++Next) {
    uint32_t &Index = Slots[Next & (Slots.size() - 1)];
    const Node &There = Nodes[Index];
    if (!Index || (There.At == N.At && There.Low == N.Low && There.High == N.High))
      return Index;
  }
}

Bit Diagrams::make(Level At, Bit Low, Bit High) {
  if (Low == High)
    return Low;
  if (2 * Nodes.size() > Slots.size()) {
    Slots.assign(4 * Slots.size(), 0);
    for (uint32_t Index = 1; Index < Nodes.size(); ++Index)
      slot(Nodes[Index]) = Index;
    for (const Choice &C : std::exchange(Recent, std::vector<Choice>(Slots.size() / 2)))
      Recent[mix(C.If, C.Then, C.Else) & (Recent.size() - 1)] = C;
  }
  Bit Negated = Low & 1;
  Node N{At, Low ^ Negated, High ^ Negated};
  uint32_t &Index = slot(N);
  if (!Index) {
    Index = Nodes.size();
    Nodes.push_back(N);
  }
  return 2 * Index + Negated;
}

Bit Diagrams::choose(Bit If, Bit Then, Bit Else) {
  if (If & 1) {
    If = negate(If);
    std::swap(Then, Else);
  }
  if (If == False)
    return Else;
  Then = Then / 2 == If / 2 ? Then == If : Then;
  Else = Else / 2 == If / 2 ? Else != If : Else;
  if (Then == Else)
    return Then;
  if (Then <= True && Else <= True)
    return If ^ Else;
  Bit Negated = Else & 1;
  Then ^= Negated;
  Else ^= Negated;
  size_t Hash = mix(If, Then, Else);
  if (Choice C = Recent[Hash & (Recent.size() - 1)]; C.If == If && C.Then == Then && C.Else == Else)
    return C.Result ^ Negated;
  if (++Spent > Limit)
    return False;
  Level At = std::min({level(If), level(Then), level(Else)});
  Bit Low = choose(given(If, At, false), given(Then, At, false), given(Else, At, false));
  Bit High = choose(given(If, At, true), given(Then, At, true), given(Else, At, true));
  if (isExhausted())
    return False;
  Bit Result = make(At, Low, High);
  Recent[Hash & (Recent.size() - 1)] = {If, Then, Else, Result};
  return Result ^ Negated;
}

Bit Diagrams::project(Bit F, function_ref<bool(Level)> Keep, DenseMap<Bit, Bit> &Done) {
  if (F <= True || isExhausted())
    return F;
  if (auto Found = Done.find(F); Found != Done.end())
    return Found->second;
  Level At = level(F);
  Bit Result = project(given(F, At, false), Keep, Done);
  if (Keep(At))
    Result = make(At, Result, project(given(F, At, true), Keep, Done));
  else if (Result != True)
    Result = either(Result, project(given(F, At, true), Keep, Done));
  return Done[F] = Result;
}

Bit Diagrams::project(Bit F, function_ref<bool(Level)> Keep) {
  DenseMap<Bit, Bit> Done;
  return project(F, Keep, Done);
}

} // namespace bulkhead
