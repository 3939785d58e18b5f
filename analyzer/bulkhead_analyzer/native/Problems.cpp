#include "Problems.h"

namespace bulkhead {
namespace {

constexpr int64_t MaxErrno = 4095;
constexpr unsigned DeepestSum = 3;
// In terms, and in the variables whose tests the solver sees for one input of a larger execution.
constexpr size_t SmallExecution = 300, MostSubjects = 4;

/// Whether a term is a sum, a product or a shift of an input that is not meant to wrap.
bool grows(const Terms &T, Terms::Node N) {
  std::optional<int64_t> Constant = N.arity() == 2 ? T.signedValue(N.B) : std::nullopt;
  // Compilers test a range by subtracting its start, and mean that to wrap.
  return N.Inputs && ((N.Kind == Terms::Add && Constant.value_or(0) >= 0) || N.Kind == Terms::Mul ||
                      (N.Kind == Terms::Shl && Constant && uint64_t(*Constant) < N.Width));
}

/// What `Value` would be with unbounded integers, as a signed term that is just wide enough.
Term unwrapped(Terms &T, Term Value, bool Signed, unsigned Depth = 0) {
  Terms::Node N = T[Value];
  if (N.Kind == Terms::ZExt || (N.Kind == Terms::SExt && Signed))
    return unwrapped(T, N.A, N.Kind == Terms::SExt, Depth);
  if (std::optional<int64_t> Number = T.signedValue(Value); Number && *Number >= 0)
    return T.constant(*Number, llvm::bit_width(uint64_t(*Number)) + 2);
  bool Chooses = N.Kind == Terms::Ite && N.Inputs;
  if ((!Chooses && !grows(T, N)) || Depth > DeepestSum)
    return T.resize(Value, N.Width + 1, Signed);
  Term A = unwrapped(T, Chooses ? N.C : N.A, Signed, Depth + 1);
  Term B = unwrapped(T, N.B, Signed, Depth + 1);
  unsigned Width = N.Kind == Terms::Mul   ? T[A].Width + T[B].Width
                   : N.Kind == Terms::Shl ? T[A].Width + T[N.B].Number
                                          : std::max(T[A].Width, T[B].Width) + !Chooses;
  Width = std::max(Width, T[B].Width);
  A = T.resize(A, Width, true);
  B = T.resize(B, Width, true);
  return Chooses ? T.choose(N.A, B, A) : T.binary(N.Kind, A, B);
}

/// The comparison as it would be with unbounded integers, if that may differ.
std::optional<Term> withoutOverflow(Terms &T, Term Comparison) {
  Terms::Node N = T[Comparison];
  if (N.Kind == Terms::Eq || T[N.A].Width > 64)
    return std::nullopt;
  auto Grows = [&](Term Side) { return grows(T, T[T[Side].isExtension() ? T[Side].A : Side]); };
  if (!Grows(N.A) && !Grows(N.B))
    return std::nullopt;
  Term A = unwrapped(T, N.A, N.Kind == Terms::Slt), B = unwrapped(T, N.B, N.Kind == Terms::Slt);
  unsigned Width = std::max(T[A].Width, T[B].Width);
  A = T.resize(A, Width, true);
  return T.binary(Terms::Slt, A, T.resize(B, Width, true));
}

/// Whether a comparison sees only some lower bits of a word. What it accepts then repeats all
/// through the word's values, and ranges cannot say that.
bool testsFlags(const Terms &T, Term Comparison, Term Variable) {
  Terms::Node Masked = T[T[Comparison].A];
  unsigned Width = T[Variable].Width;
  return Width > 8 && Masked.Kind == Terms::BitAnd && T[Masked.B].Kind == Terms::Constant &&
         (Masked.A == Variable || (T[Masked.A].Kind == Terms::ZExt && T[Masked.A].A == Variable)) &&
         !(T[Masked.B].Number >> (Width - 1) & 1) && T[T[Comparison].B].Kind == Terms::Constant;
}

/// What one function does with the values that it is handed.
class Intake {
public:
  Intake(Unit &U, Body &B, Execution &Run) : U(U), B(B), Run(Run), T(Run.T) {}

  void ask(bool IsEntry, Answers &Out) {
    if (IsEntry && !Run.Inputs.empty())
      sortOutcomes();
    for (const Input &In : Run.Inputs)
      if (IsEntry || In.Callee)
        ask(In, Out);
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

  /// Whether it is in a struct of the function's own that lies behind the one that was passed, as
  /// `netdev_priv()` does. The caller hands that back, and does not fill it.
  bool isPrivate(const Input &In) {
    const DIType *Passed =
        In.Load ? pointee(B.Where.declaredType(B.F.getArg(In.Argument))) : nullptr;
    if (!asRecord(Passed) || In.Offset < sizeOf(Passed) || (Run.Swapped & T[In.Variable].Inputs))
      return false;
    Places Where(In.Load->getFunction(), U.CTypes, U.Code, U.Steps);
    return any_of(Where.locate(In.Load->getPointerOperand(), None, In.Load), [&](const Place &P) {
      const DIType *Own = P.outermost().Type;
      return asRecord(Own) && Own != Passed;
    });
  }

  bool uses(Term Value, Term Variable) const {
    return (T[Value].Inputs & T[Variable].Inputs) && is_contained(T.variables(Value), Variable);
  }

  /// Whether an index is made of inputs alone, and no earlier test of them is beyond the analysis.
  bool isPlain(const Obligation &O) {
    auto Earlier = make_range(Run.Comparisons.begin(), Run.Comparisons.begin() + O.Comparisons);
    auto IsPlain = [&](Term Variable) {
      auto AgainstUnknown = [&](auto &Entry) {
        return T[Entry.first].Kind != Terms::Eq && uses(Entry.first, Variable) &&
               any_of(T.variables(Entry.first), [&](Term Other) {
                 return Other != Variable && !Run.Counters.contains(Other);
               });
      };
      InputSet Is = T[Variable].Inputs;
      return Is && !(O.Delegated & Is) && none_of(Earlier, AgainstUnknown) &&
             !isPrivate(Run.Inputs[countr_zero(Is)]);
    };
    return all_of(T.variables(O.Index), IsPlain);
  }

  /// The function accepts, and would not if `Comparison` did not wrap. `Variable` is to blame,
  /// since the other operands are modest.
  Term defeats(Term Variable, Term Comparison) {
    // Such a test steers a loop, and what the variable can be is not known.
    if (any_of(T.variables(Comparison), [&](Term Other) { return Run.Carried.contains(Other); }))
      return Terms::False;
    std::optional<Term> Exact = withoutOverflow(T, Comparison);
    Term Meant = Exact ? T.substitute(Accepts, Comparison, *Exact) : Accepts;
    if (Meant == Accepts)
      return Terms::False;
    Term Result = T.both(Accepts, T.negate(Meant));
    for (Term Other : T.variables(Comparison))
      if (unsigned Width = T[Other].Width; Other != Variable && Width >= 32 && Width <= 64) {
        Term Used = Run.Swapped & T[Other].Inputs ? T.swap(Other) : Other;
        Result = T.both(Result, T.binary(Terms::Ult, Used, T.constant(1ull << Width / 2, Width)));
      }
    return Result;
  }

  void ask(const Input &In, Answers &Out) {
    InputSet Is = T[In.Variable].Inputs;
    SmallVector<Question::Use, 4> Accesses;
    SmallVector<Question::Overflow, 4> Overflows;
    for (const Obligation &O : Run.Obligations)
      if (O.Violated != Terms::False && uses(O.Index, In.Variable))
        Accesses.push_back({O.Violated, isPlain(O), O.Capacity, O.IsLength, U.Lines.line(*O.At)});
    bool Decides = Rejects && !In.Callee && (T[Accepts].Inputs & Is);
    if (!Decides && Accesses.empty())
      return;
    const Instruction *First = nullptr;
    SmallSetVector<Term, 8> Subjects;
    Subjects.insert(In.Variable);
    for (auto [Comparison, At] : Run.Comparisons) {
      if (!uses(Comparison, In.Variable))
        continue;
      if (!First && !testsFlags(T, Comparison, In.Variable))
        First = At;
      for (Term Partner : T.variables(Comparison))
        if (Subjects.size() < MostSubjects)
          Subjects.insert(Partner);
      if (Term Defeated = Decides ? defeats(In.Variable, Comparison) : Terms::False)
        Overflows.push_back({Defeated, U.Lines.line(*At)});
    }
    bool Guarded = Decides && First && (IsSmall || T.slice(Accepts, In.Variable) != Terms::True);
    if (!Guarded && Accesses.empty())
      return;
    if (IsSmall)
      for (const Input &Other : Run.Inputs)
        Subjects.insert(Other.Variable);
    Term Observed = Errors.empty() ? Terms::True : T.either(Run.HasEffect, Run.Traps);
    bool Swapped = Run.Swapped & Is;
    answer(T,
           {In, U.Names.index(&B.F), In.Callee ? U.Names.index(In.Callee) : None, Swapped,
            !Swapped && isSignedInput(In), Guarded, First ? U.Lines.line(*First) : None,
            Subjects.getArrayRef(), Accepts, Observed, Errors, Accesses, Overflows},
           Out);
  }

  Unit &U;
  Body &B;
  Execution &Run;
  Terms &T;
  /// The solver can afford to see the tests of all inputs at once.
  const bool IsSmall = T.size() <= SmallExecution;
  /// The function returns, and not with an error.
  Term Accepts = Terms::True;
  std::map<int64_t, Term> Errors;
  bool Rejects = false;
};

} // namespace

void Problems::addFunction(Body &B) {
  if (U.Detailed)
    Outgoing.countCalls(B);
  // The core frees its `__init` code before any module runs.
  bool IsEntry = (!B.F.hasLocalLinkage() || B.F.hasAddressTaken()) &&
                 (U.Detailed || B.F.getSection() != ".init.text");
  if ((!IsEntry && !U.Detailed) || !B.F.getSubprogram())
    return;
  std::optional<Execution> Run = execute(U, B);
  if (!Run) {
    Found.Gaps.push_back(json::Array{"skipped", U.Names.index(&B.F), None, nullptr, None});
    return;
  }
  Intake(U, B, *Run).ask(IsEntry, Found);
  Outgoing.addCalls(*Run);
  if (IsEntry)
    Outgoing.addResult(*Run, B.F);
}

json::Object Problems::take() {
  Outgoing.finish(Found);
  return json::Object{{"allowed", std::move(Found.Allowed)},
                      {"flaws", std::move(Found.Flaws)},
                      {"gaps", std::move(Found.Gaps)}};
}

} // namespace bulkhead
