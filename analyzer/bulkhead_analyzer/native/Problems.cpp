#include "Problems.h"

#include "Script.h"

namespace bulkhead {
namespace {

constexpr int64_t MaxErrno = 4095;

/// The sum, product or shift `Value` without wrapping, or as it is if it is none of them.
Term unwrapped(Terms &T, Term Value, unsigned Width, bool Signed, unsigned Depth = 0) {
  Terms::Node N = T[Value];
  if (N.Kind == Terms::ZExt || (N.Kind == Terms::SExt && Signed))
    return unwrapped(T, N.A, Width, N.Kind == Terms::SExt, Depth);
  if (N.Kind == Terms::Ite && N.Inputs && Depth <= 3) {
    Term Then = unwrapped(T, N.B, Width, Signed, Depth + 1);
    return T.choose(N.A, Then, unwrapped(T, N.C, Width, Signed, Depth + 1));
  }
  std::optional<int64_t> Constant = N.arity() == 2 ? T.signedValue(N.B) : std::nullopt;
  // Compilers test a range by subtracting its start, and mean that to wrap.
  bool Grows = (N.Kind == Terms::Add && Constant.value_or(0) >= 0) || N.Kind == Terms::Mul ||
               (N.Kind == Terms::Shl && Constant);
  if (!Grows || !N.Inputs || Depth > 3)
    return T.resize(Value, Width, Signed);
  Term A = unwrapped(T, N.A, Width, Signed, Depth + 1);
  return T.binary(N.Kind, A, unwrapped(T, N.B, Width, Signed, Depth + 1));
}

/// The comparison as it would be with unbounded integers, if that may differ.
std::optional<Term> withoutOverflow(Terms &T, Term Comparison) {
  Terms::Node N = T[Comparison];
  if (N.Kind == Terms::Eq || T[N.A].Width > 64)
    return std::nullopt;
  unsigned Width = 2 * T[N.A].Width + 8;
  Term A = unwrapped(T, N.A, Width, N.Kind == Terms::Slt);
  Term B = unwrapped(T, N.B, Width, N.Kind == Terms::Slt);
  auto Computes = [&](Term X) { return T[X].Kind >= Terms::Add && T[X].Kind <= Terms::Shl; };
  return Computes(A) || Computes(B) ? std::optional(T.binary(Terms::Slt, A, B)) : std::nullopt;
}

/// What one function does with the values that it is handed.
class Intake {
public:
  Intake(Unit &U, Body &B, Execution &Run) : U(U), B(B), Run(Run), T(Run.T), Text(Run.T) {}

  /// Returns `problems.Function`, unless there is nothing to ask.
  std::optional<json::Array> describe(bool IsEntry) {
    if (IsEntry)
      sortOutcomes();
    json::Array Inputs;
    for (const Input &In : Run.Inputs)
      if (std::optional<json::Array> Row = IsEntry || In.Callee ? input(In) : std::nullopt) {
        Positions[In.Variable] = Inputs.size();
        Inputs.push_back(std::move(*Row));
      }
    if (Inputs.empty())
      return std::nullopt;
    json::Array ErrorRows;
    for (auto [Code, If] : Errors)
      ErrorRows.push_back(json::Array{Code, Text.root(If)});
    Term Observed = Errors.empty() ? Terms::True : T.either(Run.HasEffect, Run.Traps);
    return json::Array{U.Names.index(&B.F),  std::move(Inputs),
                       Text.root(Accepts),   Text.root(Observed),
                       std::move(ErrorRows), accesses(),
                       overflows(),          Text.print(Subjects.getArrayRef())};
  }

private:
  /// The condition under which the function has itself found `Result` to be another's error.
  Term failed(Term Result) {
    Term Pointer = T[Result].Kind == Terms::Trunc ? T[Result].A : Result;
    if (T[Pointer].Kind != Terms::Variable || T[Pointer].Inputs || T[Pointer].Width > 64)
      return Terms::False;
    Term Negative = T.binary(Terms::Slt, Result, T.constant(0, T[Result].Width));
    Term Valid = T.binary(Terms::Ult, Pointer, T.constant(-MaxErrno, T[Pointer].Width));
    return T.either(Run.Comparisons.contains(Negative) ? Negative : Terms::False,
                    Run.Comparisons.contains(Valid) ? T.negate(Valid) : Terms::False);
  }

  void sortOutcomes() {
    const DIType *Returned = returnType(B.F.getSubprogram()->getType());
    Accepts = Run.Returns;
    if (Run.Result && T[*Run.Result].Width >= 32 && (isSigned(Returned) || isPointer(Returned))) {
      SmallVector<Term, 4> Successes;
      T.forEachAlternative(*Run.Result, Run.Returns, [&](Term Value, Term If) {
        int64_t Code = -uint64_t(T.signedValue(Value).value_or(0));
        if (Code > 0 && Code <= MaxErrno)
          Errors[Code] = T.either(Errors[Code], If);
        else
          Successes.push_back(T.both(If, T.negate(failed(Value))));
      });
      Accepts = T.anyOf(Successes);
    }
    Rejects = (!Errors.empty() || Run.Traps != Terms::False) && Accepts != Terms::False;
  }

  /// By the type that the argument points to, or else by how the value is used.
  bool isSignedInput(const Input &In) {
    const DIType *Declared = In.Callee ? nullptr : B.Where.declaredType(B.F.getArg(In.Argument));
    if (Declared && In.Offset == None)
      return isSigned(Declared);
    if (int64_t Size = sizeOf(pointee(Declared)))
      for (const Cell &C : U.CTypes.cellsAt({pointee(Declared), In.Offset % Size}))
        if (8 * sizeOf(C.Type) == T[In.Variable].Width)
          return isSigned(C.Type);
    for (Term Use = In.Variable; Use < T.size(); ++Use)
      if (Terms::Node N = T[Use]; N.A == In.Variable || N.B == In.Variable)
        if (N.Kind == Terms::SExt || (N.Kind == Terms::Slt && Run.Comparisons.contains(Use)))
          return true;
    return false;
  }

  std::optional<json::Array> input(const Input &In) {
    InputSet Is = T[In.Variable].Inputs;
    auto Uses = [&](Term Value) {
      return (T[Value].Inputs & Is) && is_contained(T.variables(Value), In.Variable);
    };
    bool Indexes = any_of(Run.Obligations, [&](const Obligation &O) { return Uses(O.Index); });
    bool Guarded = Rejects && !In.Callee && (T[Accepts].Inputs & Is) &&
                   T.slice(Accepts, In.Variable) != Terms::True;
    if (!Guarded && !Indexes)
      return std::nullopt;
    const Instruction *First = nullptr;
    SmallSetVector<Term, 4> Partners;
    bool AgainstUnknown = Run.Delegated & Is;
    for (auto [Comparison, At] : Run.Comparisons) {
      if (!Uses(Comparison))
        continue;
      First = First ? First : At;
      SmallVector<Term, 4> Variables = T.variables(Comparison);
      Partners.insert(Variables.begin(), Variables.end());
      AgainstUnknown |= T[Comparison].Kind != Terms::Eq && any_of(Variables, [&](Term V) {
                          return V != In.Variable && !Run.Counters.contains(V);
                        });
    }
    if (!First && !Indexes)
      return std::nullopt;
    Partners.remove(In.Variable);
    Subjects.insert(In.Variable);
    Subjects.insert(Partners.begin(), Partners.end());
    bool Swapped = Run.Swapped & Is;
    return json::Array{Text.root(In.Variable),
                       json::Array{In.Argument, In.Offset, T[In.Variable].Width, Swapped},
                       In.Callee ? U.Names.index(In.Callee) : None,
                       !Swapped && isSignedInput(In),
                       Guarded && First,
                       AgainstUnknown,
                       First ? U.Lines.line(*First) : None,
                       Text.roots(Partners.getArrayRef())};
  }

  json::Array positionsIn(Term Value) {
    json::Array Found;
    for (Term Variable : T[Value].Inputs ? T.variables(Value) : SmallVector<Term, 4>())
      if (auto Known = Positions.find(Variable); Known != Positions.end())
        Found.push_back(Known->second);
    return Found;
  }

  json::Array accesses() {
    json::Array Rows;
    for (const Obligation &O : Run.Obligations)
      if (json::Array Used = positionsIn(O.Index); !Used.empty()) {
        bool OnlyInputs = Used.size() == T.variables(O.Index).size();
        Rows.push_back(json::Array{Text.root(O.Violated), std::move(Used), OnlyInputs, O.Capacity,
                                   O.IsLength, U.Lines.line(*O.At)});
      }
    return Rows;
  }

  json::Array overflows() {
    json::Array Rows;
    for (auto [Comparison, At] : Run.Comparisons) {
      json::Array Used = Rejects ? positionsIn(Comparison) : json::Array();
      std::optional<Term> Exact = Used.empty() ? std::nullopt : withoutOverflow(T, Comparison);
      Term Meant = Exact ? T.substitute(Accepts, Comparison, *Exact) : Accepts;
      if (Meant != Accepts)
        Rows.push_back(json::Array{Text.root(T.both(Accepts, T.negate(Meant))), std::move(Used),
                                   Text.roots(T.variables(Comparison)), U.Lines.line(*At)});
    }
    return Rows;
  }

  Unit &U;
  Body &B;
  Execution &Run;
  Terms &T;
  Script Text;
  /// The function returns, and not with an error.
  Term Accepts = Terms::True;
  std::map<int64_t, Term> Errors;
  bool Rejects = false;
  /// The variables whose comparisons the solver sees.
  SetVector<Term> Subjects;
  DenseMap<Term, int64_t> Positions;
};

} // namespace

void Problems::addFunction(Body &B) {
  if (U.Detailed)
    Outgoing.countCalls(B);
  bool IsEntry = !B.F.hasLocalLinkage() || B.F.hasAddressTaken();
  if ((!IsEntry && !U.Detailed) || !B.F.getSubprogram())
    return;
  std::optional<Execution> Run = execute(U, B);
  if (!Run) {
    Skipped.push_back(U.Names.index(&B.F));
    return;
  }
  if (std::optional<json::Array> Row = Intake(U, B, *Run).describe(IsEntry))
    Functions.push_back(std::move(*Row));
  Outgoing.addCalls(*Run);
  if (IsEntry)
    Outgoing.addResult(*Run, B.F);
}

json::Object Problems::take() {
  return json::Object{{"functions", std::move(Functions)},
                      {"sends", Outgoing.take()},
                      {"skipped", std::move(Skipped)}};
}

} // namespace bulkhead
