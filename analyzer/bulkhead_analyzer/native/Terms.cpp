#include "Terms.h"

#include "llvm/ADT/BitVector.h"

namespace bulkhead {

constexpr size_t MostAlternatives = 256, MostRounds = 3;

unsigned Terms::Node::arity() const {
  return Kind <= Variable ? 0 : Kind == Not || Kind >= ZExt ? 1 : Kind == Ite ? 3 : 2;
}

Terms::Terms() {
  constant(0, 0);
  constant(1, 0);
}

Term Terms::make(Node N) {
  auto [It, New] = Known.try_emplace(
      {uint64_t(N.A) << 32 | N.Width << 8 | N.Kind, N.Number | uint64_t(N.B) << 32 | N.C}, size());
  if (New) {
    for (unsigned I = 0; I < N.arity(); ++I)
      N.Inputs |= Nodes[N.operand(I)].Inputs;
    Nodes.push_back(N);
  }
  return It->second;
}

Term Terms::constant(uint64_t Value, unsigned Width) {
  return make(
      {Constant, Width, 0, 0, 0, Value & maskTrailingOnes<uint64_t>(std::clamp(Width, 1u, 64u))});
}

Term Terms::variable(unsigned Width, InputSet Is) {
  Nodes.push_back({Variable, Width, 0, 0, 0, 0, Is});
  return size() - 1;
}

Term Terms::negate(Term A) {
  return A <= True ? True - A : Nodes[A].Kind == Not ? Nodes[A].A : make({Not, 0, A});
}

Term Terms::both(Term A, Term B) {
  if (A == False || B == True || A == B)
    return A;
  return B == False || A == True ? B : make({And, 0, A, B});
}

Term Terms::either(Term A, Term B) {
  if (A == True || B == False || A == B)
    return A;
  if (B == True || A == False)
    return B;
  auto Opposed = [&](Term X, Term Y) {
    return (Nodes[X].Kind == Not && Nodes[X].A == Y) || (Nodes[Y].Kind == Not && Nodes[Y].A == X);
  };
  Node X = Nodes[A], Y = Nodes[B];
  if (X.Kind == And && Y.Kind == And && X.A == Y.A && Opposed(X.B, Y.B))
    return X.A;
  if ((X.Kind == And && X.A == B) || (Y.Kind == And && Y.A == A))
    return std::min(A, B);
  return Opposed(A, B) ? True : make({Or, 0, A, B});
}

Term Terms::anyOf(SmallVector<Term, 4> Paths) {
  // The deepest branch was made last, and has to cancel first.
  Term Result = False;
  sort(Paths, std::greater<>());
  for (Term Path : Paths)
    Result = either(Result, Path);
  return Result;
}

Term Terms::choose(Term If, Term Then, Term Else) {
  if (If == True || Then == Else)
    return Then;
  if (If == False)
    return Else;
  if (!Nodes[Then].Width)
    return either(both(If, Then), both(negate(If), Else));
  return make({Ite, Nodes[Then].Width, If, Then, Else});
}

/// The result for two literals, unless it is undefined in C.
std::optional<Term> Terms::fold(Op Kind, Term A, Term B) {
  unsigned Width = Nodes[A].Width;
  APInt X(Width, Nodes[A].Number), Y(Width, Nodes[B].Number);
  if (Kind <= Slt)
    return Kind == Eq ? X == Y : Kind == Ult ? X.ult(Y) : X.slt(Y);
  if (Kind >= UDiv && Kind <= AShr && (Kind <= SRem ? Y.isZero() : Y.uge(Width)))
    return std::nullopt;
  APInt Result = Kind == Add      ? X + Y
                 : Kind == Sub    ? X - Y
                 : Kind == Mul    ? X * Y
                 : Kind == UDiv   ? X.udiv(Y)
                 : Kind == SDiv   ? X.sdiv(Y)
                 : Kind == URem   ? X.urem(Y)
                 : Kind == SRem   ? X.srem(Y)
                 : Kind == Shl    ? X.shl(Y)
                 : Kind == LShr   ? X.lshr(Y)
                 : Kind == AShr   ? X.ashr(Y)
                 : Kind == BitAnd ? X & Y
                 : Kind == BitOr  ? X | Y
                                  : X ^ Y;
  return constant(Result.getZExtValue(), Width);
}

Term Terms::binary(Op Kind, Term A, Term B) {
  if (isLiteral(A) && isLiteral(B))
    if (std::optional<Term> Result = fold(Kind, A, B))
      return *Result;
  Node X = Nodes[A], Y = Nodes[B];
  // Literals go on the right, so that a test has one spelling however it was compiled.
  if (isLiteral(A) && !isLiteral(B)) {
    if (Kind == Eq || Kind == Add || Kind == Mul || Kind >= BitAnd)
      return binary(Kind, B, A);
    if (Kind <= Slt) {
      Term Next = constant(X.Number + 1, X.Width);
      return binary(Kind, A, Next) == True ? negate(binary(Kind, B, Next)) : False;
    }
  }
  if (isLiteral(B)) {
    if (Kind == Add && !Y.Number)
      return A;
    // The optimiser turns a choice between two error codes into arithmetic on the sign.
    if ((Kind == AShr || Kind == LShr) && Y.Number == X.Width - 1)
      return resize(binary(Slt, A, constant(0, X.Width)), X.Width, Kind == AShr);
    // Error codes are tested after they are chosen. Testing each keeps the paths apart.
    if (X.Kind == Ite && isLiteral(X.B) + isLiteral(X.C) >= (Kind <= Slt ? 1 : 2)) {
      Term Then = binary(Kind, X.B, B), Else = binary(Kind, X.C, B);
      return choose(X.A, Then, Else);
    }
    // C widens a truth value or a short integer before it tests it.
    if (Kind == Eq && X.isExtension()) {
      Term Narrow = resize(B, Nodes[X.A].Width, false);
      return resize(Narrow, X.Width, X.Kind == SExt) == B ? binary(Eq, X.A, Narrow) : False;
    }
  }
  return make({Kind, Kind <= Slt ? 0 : X.Width, A, B});
}

Term Terms::resize(Term A, unsigned Width, bool Signed) {
  Node X = Nodes[A];
  if (X.Width == Width)
    return A;
  if (!X.Width) {
    Term One = resize(constant(1, 1), Width, Signed);
    return choose(A, One, constant(0, Width));
  }
  if (!Width) {
    Term Bit = resize(A, 1, false);
    return binary(Eq, Bit, constant(1, 1));
  }
  if (isLiteral(A) && Width <= 64)
    return constant(Signed ? *signedValue(A) : X.Number, Width);
  if (X.isExtension() && (Width < X.Width || X.Kind == ZExt || Signed))
    return resize(X.A, Width, X.Kind == SExt);
  if (X.Kind == Ite && isLiteral(X.B) && isLiteral(X.C)) {
    Term Then = resize(X.B, Width, Signed), Else = resize(X.C, Width, Signed);
    return choose(X.A, Then, Else);
  }
  return make({Width < X.Width ? Trunc : Signed ? SExt : ZExt, Width, A});
}

Term Terms::swap(Term A) {
  Node X = Nodes[A];
  if (isLiteral(A))
    return constant(APInt(X.Width, X.Number).byteSwap().getZExtValue(), X.Width);
  return X.Kind == Swap ? X.A : make({Swap, X.Width, A});
}

Term Terms::rebuild(Node N) {
  switch (N.Kind) {
  case Not:
    return negate(N.A);
  case And:
    return both(N.A, N.B);
  case Or:
    return either(N.A, N.B);
  case Ite:
    return choose(N.A, N.B, N.C);
  case Swap:
    return swap(N.A);
  default:
    return N.Kind >= ZExt ? resize(N.A, N.Width, N.Kind == SExt) : binary(N.Kind, N.A, N.B);
  }
}

std::optional<int64_t> Terms::signedValue(Term T) const {
  if (!isLiteral(T) || !Nodes[T].Width)
    return std::nullopt;
  return SignExtend64(Nodes[T].Number, Nodes[T].Width);
}

std::vector<Term> Terms::cone(ArrayRef<Term> Roots, function_ref<bool(Term)> Descend) const {
  BitVector Seen(size());
  for (SmallVector<Term, 32> Work(Roots); !Work.empty();) {
    Term T = Work.pop_back_val();
    if (Seen[T])
      continue;
    Seen.set(T);
    for (unsigned I = Descend(T) ? Nodes[T].arity() : 0; I--;)
      Work.push_back(Nodes[T].operand(I));
  }
  std::vector<Term> Found;
  for (Term T : Seen.set_bits())
    Found.push_back(T);
  return Found;
}

SmallVector<Term, 4> Terms::variables(Term Root) const {
  SmallSetVector<Term, 16> Seen;
  SmallVector<Term, 4> Found;
  Seen.insert(Root);
  for (size_t Next = 0; Next < Seen.size(); ++Next) {
    const Node &N = Nodes[Seen[Next]];
    if (N.Kind == Variable)
      Found.push_back(Seen[Next]);
    for (unsigned I = N.Kind == Ite; I < N.arity(); ++I)
      Seen.insert(N.operand(I));
  }
  return Found;
}

Term Terms::substitute(Term In, Term Old, Term New) {
  SmallDenseMap<Term, Term, 32> Image{{Old, New}};
  auto Mapped = [&](Term T) {
    auto Found = Image.find(T);
    return Found == Image.end() ? T : Found->second;
  };
  for (Term T : cone(In, [&](Term T) { return T > Old; })) {
    Node N = Nodes[T];
    if (Term A = Mapped(N.A), B = Mapped(N.B), C = Mapped(N.C); A != N.A || B != N.B || C != N.C)
      Image.try_emplace(T, rebuild({N.Kind, N.Width, A, B, C}));
  }
  return Mapped(In);
}

Term Terms::slice(Term Condition, ArrayRef<Term> Variables) {
  SmallDenseSet<Term, 32> Mentions(Variables.begin(), Variables.end());
  // For each condition, a weaker one and a weaker one than its negation.
  SmallDenseMap<Term, std::pair<Term, Term>, 32> Weaker;
  auto Of = [&](Term T) {
    auto Found = Weaker.find(T);
    return Found == Weaker.end() ? std::pair<Term, Term>(T != False, T != True) : Found->second;
  };
  Term First = Variables.empty() ? size() : *min_element(Variables);
  for (Term T : cone(Condition, [&](Term T) { return T > First; })) {
    Node N = Nodes[T];
    if (!Mentions.contains(T) && !Mentions.contains(N.A) && !Mentions.contains(N.B) &&
        !Mentions.contains(N.C))
      continue;
    Mentions.insert(T);
    if (N.Width)
      continue;
    auto A = Of(N.A), B = Of(N.B);
    std::pair<Term, Term> Result =
        N.Kind == Not   ? std::pair(A.second, A.first)
        : N.Kind == And ? std::pair{both(A.first, B.first), either(A.second, B.second)}
        : N.Kind == Or  ? std::pair{either(A.first, B.first), both(A.second, B.second)}
                        : std::pair(T, negate(T));
    Weaker[T] = Result;
  }
  return Of(Condition).first;
}

/// Whether unit propagation alone shows that a condition cannot hold.
bool Terms::isContradictory(Term Condition) const {
  std::vector<Term> Parts = cone(Condition, [&](Term T) { return Nodes[T].Kind <= Or; });
  std::vector<std::optional<bool>> Truth(Condition + 1);
  bool Changed = false, Conflict = false;
  auto Require = [&](Term T, bool Holds) {
    Conflict |= Truth[T] == !Holds;
    Changed |= !Truth[T];
    Truth[T] = Holds;
  };
  auto Propagate = [&](Term T) {
    const Node &N = Nodes[T];
    if (N.Kind == Not && (Truth[T] || Truth[N.A]))
      return Truth[T] ? Require(N.A, !*Truth[T]) : Require(T, !*Truth[N.A]);
    if (N.Kind != And && N.Kind != Or)
      return;
    // One operand with this value decides the result.
    bool Decisive = N.Kind == Or;
    for (auto [One, Other] : {std::pair(N.A, N.B), std::pair(N.B, N.A)})
      if (Truth[T] == !Decisive)
        Require(One, !Decisive);
      else if (Truth[One] == Decisive)
        Require(T, Decisive);
      else if (Truth[One] && (Truth[T] || Truth[Other]))
        Truth[T] ? Require(Other, Decisive) : Require(T, *Truth[Other]);
  };
  Require(Condition, true);
  for (unsigned Round = 0; Round < MostRounds && std::exchange(Changed, false) && !Conflict;
       ++Round) {
    for_each(reverse(Parts), Propagate);
    for_each(Parts, Propagate);
  }
  return Conflict;
}

void Terms::forEachAlternative(Term Root, Term If, function_ref<void(Term, Term)> Visit) {
  SmallVector<std::pair<Term, Term>, 8> Work{{Root, If}};
  for (size_t Count = 0; !Work.empty(); ++Count) {
    auto [Value, Condition] = Work.pop_back_val();
    Node N = Nodes[Value];
    bool Resized = N.Kind >= ZExt && N.Kind <= Trunc && Nodes[N.A].Kind == Ite;
    Node Choice = Resized ? Nodes[N.A] : N;
    if (Condition == False)
      continue;
    if (Choice.Kind != Ite || Count > MostAlternatives) {
      // In `if (err) return err`, the path rules out the 0 among the choices for `err`.
      if (!Count || !isLiteral(Value) || Nodes[Value].Number || !isContradictory(Condition))
        Visit(Value, Condition);
      continue;
    }
    Work.push_back({resize(Choice.C, N.Width, N.Kind == SExt), both(Condition, negate(Choice.A))});
    Work.push_back({resize(Choice.B, N.Width, N.Kind == SExt), both(Condition, Choice.A)});
  }
}

} // namespace bulkhead
