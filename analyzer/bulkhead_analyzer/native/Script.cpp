#include "Script.h"

#include "llvm/ADT/BitVector.h"

namespace bulkhead {

int64_t Script::root(Term Root) {
  Roots.insert(Root);
  return find(Roots, Root) - Roots.begin();
}

json::Array Script::roots(ArrayRef<Term> Several) {
  json::Array Positions;
  for (Term Root : Several)
    Positions.push_back(root(Root));
  return Positions;
}

static void printOperation(raw_ostream &Out, const Terms &T, Terms::Node N,
                           DenseMap<Term, std::string> &Names) {
  static const char *const Spelling[] = {"",       "",       "not",    "and",    "or",    "ite",
                                         "=",      "bvult",  "bvslt",  "bvadd",  "bvsub", "bvmul",
                                         "bvudiv", "bvsdiv", "bvurem", "bvsrem", "bvshl", "bvlshr",
                                         "bvashr", "bvand",  "bvor",   "bvxor"};
  if (N.Kind == Terms::Swap) {
    Out << "concat";
    for (unsigned Bit = 0; Bit < N.Width; Bit += 8)
      Out << "((_ extract " << Bit + 7 << " " << Bit << ")" << Names[N.A] << ")";
    return;
  }
  if (N.Kind == Terms::Trunc)
    Out << "(_ extract " << N.Width - 1 << " 0)";
  else if (N.isExtension())
    Out << "(_ " << (N.Kind == Terms::ZExt ? "zero" : "sign") << "_extend "
        << N.Width - T[N.A].Width << ")";
  else
    Out << Spelling[N.Kind];
  for (unsigned I = 0; I < N.arity(); ++I)
    Out << " " << Names[N.operand(I)];
}

json::Array Script::print(ArrayRef<Term> Subjects) const {
  BitVector Mentions(T.size());
  for (Term Subject : Subjects)
    Mentions.set(Subject);
  for (Term Part : T.cone(Roots.getArrayRef(), [](Term) { return true; }))
    for (unsigned I = 0; I < T[Part].arity(); ++I)
      if (Mentions[T[Part].operand(I)])
        Mentions.set(Part);
  auto IsFree = [&](Term Part) {
    return T[Part].Kind == Terms::Variable || (T[Part].isComparison() && !Mentions[Part]);
  };

  // Names count from 0, so that equal problems have equal scripts and are solved once.
  DenseMap<Term, std::string> Names;
  json::Array Widths, RootNames;
  std::string Bindings;
  raw_string_ostream Out(Bindings);
  for (Term Part : T.cone(Roots.getArrayRef(), std::not_fn(IsFree))) {
    Terms::Node N = T[Part];
    std::string Name;
    if (N.Kind == Terms::Constant) {
      Name = N.Width    ? "(_ bv" + utostr(N.Number) + " " + utostr(N.Width) + ")"
             : N.Number ? "true"
                        : "false";
    } else if (IsFree(Part)) {
      Name = "v" + utostr(Widths.size());
      Widths.push_back(N.Width);
    } else {
      Name = "t" + utostr(Names.size());
      Out << "(let((" << Name << "(";
      printOperation(Out, T, N, Names);
      Out << ")))";
    }
    Names[Part] = std::move(Name);
  }
  for (Term Root : Roots)
    RootNames.push_back(Names[Root]);
  return json::Array{std::move(Widths), std::move(Bindings), std::move(RootNames)};
}

} // namespace bulkhead
