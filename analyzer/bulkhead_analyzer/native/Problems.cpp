#include "Problems.h"

namespace bulkhead {
namespace {

constexpr int64_t MaxErrno = 4095;
constexpr size_t MostAlternatives = 256;

/// Calls `Visit` with each value that `Root` chooses from, and the condition for it.
void forEachAlternative(Terms &T, Term Root, Term If, function_ref<void(Term, Term)> Visit) {
  SmallVector<std::pair<Term, Term>, 8> Work{{Root, If}};
  for (size_t Count = 0; !Work.empty(); ++Count) {
    auto [Value, Condition] = Work.pop_back_val();
    Terms::Node N = T[Value];
    bool Resized = N.Kind >= Terms::ZExt && N.Kind <= Terms::Trunc && T[N.A].Kind == Terms::Ite;
    Terms::Node Choice = Resized ? T[N.A] : N;
    if (Choice.Kind != Terms::Ite || Count > MostAlternatives) {
      Visit(Value, Condition);
      continue;
    }
    Work.push_back({T.resize(Choice.C, N.Width, N.Kind == Terms::SExt),
                    T.both(Condition, T.negate(Choice.A))});
    Work.push_back(
        {T.resize(Choice.B, N.Width, N.Kind == Terms::SExt), T.both(Condition, Choice.A)});
  }
}

/// The variable whose every value gives `Value` a different one, if there is such a variable.
std::optional<Term> carrier(const Terms &T, Term Value) {
  Terms::Node N = T[Value];
  if (N.Kind == Terms::Variable)
    return Value;
  if (N.Kind == Terms::Trunc || N.Kind == Terms::Swap)
    return carrier(T, N.A);
  if (N.Kind != Terms::Add && N.Kind != Terms::Sub && N.Kind != Terms::BitXor)
    return std::nullopt;
  std::optional<Term> First = carrier(T, N.A);
  return First || T[N.B].Kind != Terms::Variable ? First : N.B;
}

/// The sum, product or shift `Value` without wrapping, or as it is if it is none of them.
Term unwrapped(Terms &T, Term Value, unsigned Width, bool Signed, unsigned Depth = 0) {
  Terms::Node N = T[Value];
  if (N.Kind == Terms::ZExt || (N.Kind == Terms::SExt && Signed))
    return unwrapped(T, N.A, Width, N.Kind == Terms::SExt, Depth);
  std::optional<int64_t> Constant = N.arity() == 2 ? T.signedValue(N.B) : std::nullopt;
  // Compilers test a range by subtracting its start, and mean that to wrap.
  bool Grows = (N.Kind == Terms::Add && Constant.value_or(0) >= 0) || N.Kind == Terms::Mul ||
               (N.Kind == Terms::Shl && Constant);
  if (!Grows || !N.FromInput || Depth > 3)
    return T.resize(Value, Width, Signed);
  return T.binary(N.Kind, unwrapped(T, N.A, Width, Signed, Depth + 1),
                  unwrapped(T, N.B, Width, Signed, Depth + 1));
}

/// The comparison as it would be with unbounded integers, if that may differ.
std::optional<Term> withoutOverflow(Terms &T, Term Comparison) {
  Terms::Node N = T[Comparison];
  if (N.Kind == Terms::Eq || !N.FromInput || T[N.A].Width > 64)
    return std::nullopt;
  unsigned Width = 2 * T[N.A].Width + 8;
  Term A = unwrapped(T, N.A, Width, N.Kind == Terms::Slt),
       B = unwrapped(T, N.B, Width, N.Kind == Terms::Slt);
  auto Computes = [&](Term X) { return T[X].Kind >= Terms::Add && T[X].Kind <= Terms::Shl; };
  return Computes(A) || Computes(B) ? std::optional(T.binary(Terms::Slt, A, B)) : std::nullopt;
}

/// Collects the roots of one script, and hands out their positions.
struct Script {
  int64_t operator()(Term Root) {
    Roots.insert(Root);
    return find(Roots, Root) - Roots.begin();
  }
  SetVector<Term> Roots;
};

} // namespace

void Problems::addSend(Execution &Run, const Sent &What) {
  Terms &T = Run.T;
  auto HasLimit = [&](Term Variable) {
    return any_of(Run.Comparisons, [&](auto &Entry) {
      Terms::Node N = T[Entry.first];
      bool Constant = T[N.A].Kind == Terms::Constant || T[N.B].Kind == Terms::Constant;
      return Constant && is_contained(T.variables(Entry.first), Variable);
    });
  };
  std::set<uint64_t> Constants;
  bool Computed = false, Free = false;
  forEachAlternative(T, What.Value, Terms::True, [&](Term Value, Term) {
    if (T[Value].Kind == Terms::Constant)
      Constants.insert(T[Value].Number);
    else if (std::optional<Term> Variable = Free ? std::nullopt : carrier(T, Value))
      (HasLimit(*Variable) ? Computed : Free) = true;
    else
      Computed = true;
  });
  if (Free)
    return;
  std::string Text;
  if (Computed) {
    SmallVector<Term, 4> Variables = T.variables(What.Value);
    Term Reached = T.relax(What.Reached, T.mentioning(Variables));
    Text = T.print({What.Value, Reached}, Variables);
    Constants.clear();
  }
  Sends.push_back(json::Array{U.Names.index(What.Callee), What.Argument, What.Offset,
                              T[What.Value].Width, What.Line, json::Array(Constants),
                              std::move(Text)});
}

void Problems::addInputs(Execution &Run, Body &B, bool IsEntry) {
  Terms &T = Run.T;
  const DIType *Returned = returnType(B.F.getSubprogram()->getType());
  bool ReturnsErrors =
      Run.Result && T[*Run.Result].Width >= 32 && (isSigned(Returned) || isPointer(Returned));
  std::map<int64_t, Term> Errors;
  Term Accepts = ReturnsErrors ? Terms::False : Run.Returns;
  if (ReturnsErrors)
    forEachAlternative(T, *Run.Result, Run.Returns, [&](Term Value, Term If) {
      int64_t Code = -uint64_t(T.signedValue(Value).value_or(0));
      Term &Outcome = Code > 0 && Code <= MaxErrno ? Errors[Code] : Accepts;
      Outcome = T.either(Outcome, If);
    });
  bool Rejects = IsEntry && (!Errors.empty() || Run.Traps != Terms::False);

  Script Root;
  json::Array Inputs, Accesses, Overflows, ErrorRows;
  SmallVector<Term, 4> Variables;
  DenseMap<Term, int64_t> Positions;
  auto PositionsIn = [&](Term Value) {
    json::Array Found;
    for (Term Variable : T.variables(Value))
      if (auto Known = Positions.find(Variable); Known != Positions.end())
        Found.push_back(Known->second);
    return Found;
  };
  for (const Input &In : Run.Inputs) {
    if (!IsEntry && In.Argument != None)
      continue;
    auto Uses = [&](Term Value) {
      return T[Value].FromInput && is_contained(T.variables(Value), In.Variable);
    };
    bool Indexes = any_of(Run.Obligations, [&](const Obligation &O) { return Uses(O.Index); });
    int64_t Line = None;
    bool AgainstUnknown = In.Delegated;
    for (auto [Comparison, At] : Run.Comparisons)
      if ((Rejects || Indexes) && Uses(Comparison)) {
        Line = Line == None ? At : Line;
        AgainstUnknown |= T[Comparison].Kind != Terms::Eq && T.variables(Comparison).size() > 1;
      }
    bool Guarded = Rejects && In.Argument != None && Line != None &&
                   T.relax(Accepts, T.mentioning(In.Variable)) != Terms::True;
    if (!Guarded && !Indexes)
      continue;
    Positions[In.Variable] = Inputs.size();
    Variables.push_back(In.Variable);
    Inputs.push_back(json::Array{Root(In.Variable), In.Argument, In.Callee, In.Offset,
                                 T[In.Variable].Width, In.Swapped, Guarded, AgainstUnknown, Line});
  }
  if (Inputs.empty())
    return;
  for (const Obligation &O : Run.Obligations)
    if (json::Array Used = PositionsIn(O.Index); !Used.empty()) {
      bool OnlyInputs = Used.size() == T.variables(O.Index).size();
      Accesses.push_back(json::Array{Root(T.both(O.Reached, O.Violated)), std::move(Used),
                                     OnlyInputs, O.Capacity, O.IsLength, O.Line});
    }
  for (auto [Comparison, Line] : Run.Comparisons)
    if (json::Array Used =
            Rejects && T[Comparison].FromInput ? PositionsIn(Comparison) : json::Array();
        !Used.empty())
      if (std::optional<Term> Exact = withoutOverflow(T, Comparison)) {
        json::Array Operands;
        for (Term Variable : T.variables(Comparison))
          Operands.push_back(Root(Variable));
        Overflows.push_back(json::Array{Root(Comparison), Root(*Exact), std::move(Used),
                                        std::move(Operands), Line});
      }
  for (auto [Code, If] : Errors)
    ErrorRows.push_back(json::Array{Code, Root(If)});
  int64_t AcceptsAt = Root(Accepts), ObservedAt = Root(T.either(Run.HasEffect, Run.Traps));
  Functions.push_back(json::Array{U.Names.index(&B.F), std::move(Inputs), AcceptsAt, ObservedAt,
                                  std::move(ErrorRows), std::move(Accesses), std::move(Overflows),
                                  T.print(Root.Roots.getArrayRef(), Variables)});
}

void Problems::addFunction(Body &B) {
  for (Body::Item &Item : B.Items)
    for (const Call &Made : Item.Does.Calls)
      if (U.Detailed && !Made.Callee.empty())
        ++CallCounts[U.Names.index(Made.Callee)];
  bool IsEntry = !B.F.hasLocalLinkage() || B.F.hasAddressTaken();
  if ((!IsEntry && !U.Detailed) || !B.F.getSubprogram())
    return;
  std::optional<Execution> Run = execute(U, B);
  if (!Run) {
    TooLarge.push_back(U.Names.index(&B.F));
    return;
  }
  addInputs(*Run, B, IsEntry);
  if (IsEntry && Run->Result && B.F.getReturnType()->isIntegerTy() && Run->T[*Run->Result].Width) {
    const DISubprogram *Info = B.F.getSubprogram();
    Run->Sends.push_back({&B.F, None, None, *Run->Result, Run->Returns,
                          U.Lines.line(Info->getFile(), Info->getLine(), Info->getName())});
  }
  for (const Sent &What : Run->Sends)
    addSend(*Run, What);
}

json::Object Problems::take() {
  json::Array Counts;
  for (auto [Callee, Count] : CallCounts)
    Counts.push_back(json::Array{Callee, Count});
  return json::Object{{"functions", std::move(Functions)},
                      {"sends", std::move(Sends)},
                      {"call_counts", std::move(Counts)},
                      {"too_large", std::move(TooLarge)}};
}

} // namespace bulkhead
