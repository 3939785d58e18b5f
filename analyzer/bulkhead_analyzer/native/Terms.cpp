#include "Terms.h"

namespace bulkhead {

unsigned Terms::Node::arity() const {
  return Kind <= Variable ? 0 : Kind == Not || Kind >= ZExt ? 1 : Kind == Ite ? 3 : 2;
}

Terms::Terms() {
  make({Constant, 0, 0, 0, 0, 0});
  make({Constant, 0, 0, 0, 0, 1});
}

// Operands always come before their users, so one pass in order visits a formula bottom-up.
Term Terms::make(Node N) {
  auto [It, New] = Known.try_emplace({N.Kind, N.Width, N.A, N.B, N.C, N.Number}, Nodes.size());
  if (New) {
    for (unsigned I = 0; I < N.arity(); ++I)
      N.FromInput |= Nodes[N.operand(I)].FromInput;
    Nodes.push_back(N);
  }
  return It->second;
}

Term Terms::constant(uint64_t Value, unsigned Width) {
  return make(
      {Constant, Width, 0, 0, 0, Value & maskTrailingOnes<uint64_t>(std::clamp(Width, 1u, 64u))});
}

Term Terms::variable(unsigned Width, bool IsInput) {
  return make({Variable, Width, 0, 0, 0, Nodes.size(), IsInput});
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

Term Terms::binary(Op Kind, Term A, Term B) {
  Node X = Nodes[A], Y = Nodes[B];
  if (Kind == Add && Y.Kind == Constant && X.Width <= 64) {
    if (!Y.Number)
      return A;
    if (X.Kind == Constant)
      return constant(X.Number + Y.Number, X.Width);
  }
  if (Kind == Eq && X.Kind == Constant && Y.Kind == Constant)
    return A == B;
  // Error codes are tested after they are chosen. Testing each keeps the paths apart.
  if (Kind >= Eq && Kind <= Slt && Y.Kind == Constant && X.Width <= 64) {
    if (X.Kind == Constant)
      return Kind == Ult ? X.Number < Y.Number : *signedValue(A) < *signedValue(B);
    if (X.Kind == Ite && (Nodes[X.B].Kind == Constant || Nodes[X.C].Kind == Constant))
      return choose(X.A, binary(Kind, X.B, B), binary(Kind, X.C, B));
  }
  return make({Kind, Kind <= Slt ? 0 : X.Width, A, B});
}

Term Terms::resize(Term A, unsigned Width, bool Signed) {
  Node X = Nodes[A];
  if (X.Width == Width)
    return A;
  if (!X.Width)
    return choose(A, constant(Signed ? -1 : 1, Width), constant(0, Width));
  if (!Width)
    return binary(Eq, resize(A, 1, false), constant(1, 1));
  if (X.Kind == Constant && Width <= 64 && X.Width <= 64)
    return constant(Signed ? *signedValue(A) : X.Number, Width);
  if (Width < X.Width && (X.Kind == ZExt || X.Kind == SExt))
    return resize(X.A, Width, X.Kind == SExt);
  return make({Width < X.Width ? Trunc : Signed ? SExt : ZExt, Width, A});
}

Term Terms::swap(Term A) {
  return Nodes[A].Kind == Swap ? Nodes[A].A : make({Swap, Nodes[A].Width, A});
}

std::optional<int64_t> Terms::signedValue(Term T) const {
  const Node &N = Nodes[T];
  if (N.Kind != Constant || !N.Width || N.Width > 64)
    return std::nullopt;
  return SignExtend64(N.Number, N.Width);
}

std::vector<bool> Terms::cone(ArrayRef<Term> Roots, function_ref<bool(Term)> Descend) const {
  std::vector<bool> Needed(*max_element(Roots) + 1);
  for (Term Root : Roots)
    Needed[Root] = true;
  for (Term T = Needed.size(); T--;)
    for (unsigned I = 0; Needed[T] && I < Nodes[T].arity() && Descend(T); ++I)
      Needed[Nodes[T].operand(I)] = true;
  return Needed;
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

std::vector<bool> Terms::mentioning(ArrayRef<Term> Variables) const {
  std::vector<bool> Mentions(Nodes.size());
  Term First = Nodes.size();
  for (Term V : Variables) {
    Mentions[V] = true;
    First = std::min(First, V);
  }
  for (Term T = First; T < Nodes.size(); ++T)
    for (unsigned I = 0; I < Nodes[T].arity(); ++I)
      Mentions[T] = Mentions[T] || Mentions[Nodes[T].operand(I)];
  return Mentions;
}

Term Terms::substitute(Term In, Term Old, Term New) {
  std::vector<bool> Mentions = mentioning(Old);
  std::vector<bool> Needed = cone(In, [&](Term T) { return Mentions[T]; });
  DenseMap<Term, Term> Image{{Old, New}};
  auto Mapped = [&](Term T) { return Mentions[T] ? Image[T] : T; };
  for (Term T = Old + 1; T < Needed.size(); ++T)
    if (Node N = Nodes[T]; Needed[T] && Mentions[T]) {
      Term Rebuilt = make({N.Kind, N.Width, Mapped(N.A), Mapped(N.B), Mapped(N.C)});
      Image[T] = Rebuilt;
    }
  return Mapped(In);
}

Term Terms::relax(Term Root, const std::vector<bool> &Mentions) {
  std::vector<bool> Needed = cone(Root, [&](Term T) { return Mentions[T] && Nodes[T].Kind <= Or; });
  // For each condition, a weaker one and a weaker one than its negation.
  DenseMap<Term, std::pair<Term, Term>> Weaker;
  for (Term T = 0; T < Needed.size(); ++T) {
    if (!Needed[T])
      continue;
    Node N = Nodes[T];
    auto A = Weaker.lookup(N.A), B = Weaker.lookup(N.B);
    std::pair<Term, Term> Result{T != False, T != True};
    if (Mentions[T] && N.Kind == Not)
      Result = {A.second, A.first};
    else if (Mentions[T] && N.Kind == And)
      Result = {both(A.first, B.first), either(A.second, B.second)};
    else if (Mentions[T] && N.Kind == Or)
      Result = {either(A.first, B.first), both(A.second, B.second)};
    else if (Mentions[T])
      Result = {T, negate(T)};
    Weaker[T] = Result;
  }
  return Weaker[Root].first;
}

std::string Terms::print(ArrayRef<Term> Roots, ArrayRef<Term> Variables) const {
  static const char *const Spelling[] = {"",       "",       "not",    "and",    "or",    "ite",
                                         "=",      "bvult",  "bvslt",  "bvadd",  "bvsub", "bvmul",
                                         "bvudiv", "bvsdiv", "bvurem", "bvsrem", "bvshl", "bvlshr",
                                         "bvashr", "bvand",  "bvor",   "bvxor"};
  std::vector<bool> Mentions = mentioning(Variables);
  auto IsFree = [&](Term T) {
    return Nodes[T].Kind == Variable || (Nodes[T].isComparison() && !Mentions[T]);
  };
  std::vector<bool> Needed = cone(Roots, std::not_fn(IsFree));
  // Names count from 0, so that equal problems have equal scripts and are solved once.
  DenseMap<Term, std::string> Names{{False, "false"}, {True, "true"}};
  std::string Script;
  raw_string_ostream Out(Script);
  for (Term T = True + 1; T < Needed.size(); ++T) {
    if (!Needed[T])
      continue;
    const Node &N = Nodes[T];
    std::string Name = N.Kind == Constant ? "(_ bv" + utostr(N.Number) + " " + utostr(N.Width) + ")"
                                          : "t" + utostr(Names.size());
    Names[T] = Name;
    if (N.Kind == Constant)
      continue;
    std::string Sort = N.Width ? "(_ BitVec " + utostr(N.Width) + ")" : "Bool";
    if (IsFree(T)) {
      Out << "(declare-const " << Name << " " << Sort << ")";
      continue;
    }
    Out << "(define-const " << Name << " " << Sort << "(";
    if (N.Kind == Swap) {
      Out << "concat";
      for (unsigned Bit = 0; Bit < N.Width; Bit += 8)
        Out << "((_ extract " << Bit + 7 << " " << Bit << ")" << Names[N.A] << ")";
    } else {
      if (N.Kind == Trunc)
        Out << "(_ extract " << N.Width - 1 << " 0)";
      else if (N.Kind >= ZExt)
        Out << "(_ " << (N.Kind == ZExt ? "zero" : "sign") << "_extend "
            << N.Width - Nodes[N.A].Width << ")";
      else
        Out << Spelling[N.Kind];
      for (unsigned I = 0; I < N.arity(); ++I)
        Out << " " << Names[N.operand(I)];
    }
    Out << "))";
  }
  for (Term Root : Roots)
    Out << "(assert "
        << (Nodes[Root].Width ? "(= " + Names[Root] + " " + Names[Root] + ")" : Names[Root]) << ")";
  return Script;
}

} // namespace bulkhead
