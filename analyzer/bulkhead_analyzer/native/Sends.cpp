#include "Sends.h"

#include "Script.h"
#include "llvm/Analysis/PostDominators.h"

namespace bulkhead {

// Past this many, a value counts as unbounded rather than keeping the solver busy.
constexpr size_t MostFormulas = 16;

static bool isQuestion(Intrinsic::ID Builtin) {
  return Builtin == Intrinsic::is_constant || Builtin == Intrinsic::objectsize;
}

static bool asksCompiler(const Instruction &I) {
  return isa<CallBase>(I) && isQuestion(cast<CallBase>(I).getIntrinsicID());
}

/// The blocks that run or not depending on what a builtin answers.
static SmallSetVector<BasicBlock *, 16> blocksAtCompilersChoice(Function &F) {
  SmallSetVector<BasicBlock *, 16> Found;
  std::optional<PostDominatorTree> Joins;
  for (BasicBlock &Block : F)
    for (Instruction &I : make_filter_range(Block, asksCompiler)) {
      // Unless it is tested on the spot, the answer may decide anything.
      bool Tested = I.hasOneUse() && I.user_back() == Block.getTerminator();
      if (!Tested || F.hasFnAttribute(Attribute::AlwaysInline) ||
          F.hasFnAttribute(Attribute::InlineHint)) {
        for (BasicBlock &Any : F)
          Found.insert(&Any);
        return Found;
      }
      if (!Joins)
        Joins.emplace(F);
      DomTreeNode *Join = Joins->getNode(&Block)->getIDom();
      SmallSetVector<BasicBlock *, 16> Arms(succ_begin(&Block), succ_end(&Block));
      for (size_t Next = 0; Next < Arms.size(); ++Next)
        if (BasicBlock *Arm = Arms[Next]; !Join || Arm != Join->getBlock()) {
          Found.insert(Arm);
          Arms.insert(succ_begin(Arm), succ_end(Arm));
        }
    }
  return Found;
}

StringSet<> calledAtCompilersChoice(Module &M) {
  SetVector<Function *> Called;
  auto AddCalls = [&](BasicBlock &Block) {
    for (Instruction &I : Block)
      if (auto *Site = dyn_cast<CallBase>(&I); Site && Site->getCalledFunction())
        Called.insert(Site->getCalledFunction());
  };
  SetVector<Function *> Askers;
  for (Function &Builtin : M)
    if (isQuestion(Builtin.getIntrinsicID()))
      for (User *Use : Builtin.users())
        Askers.insert(cast<Instruction>(Use)->getFunction());
  for (Function *F : Askers)
    for (BasicBlock *Block : blocksAtCompilersChoice(*F))
      AddCalls(*Block);
  StringSet<> Names;
  for (size_t Next = 0; Next < Called.size(); ++Next) {
    Names.insert(Called[Next]->getName());
    for (BasicBlock &Block : *Called[Next])
      AddCalls(Block);
  }
  return Names;
}

/// Bounds the values of one execution, and leaves to the solver only what needs it.
class Bounder {
public:
  explicit Bounder(Execution &Run) : Run(Run), T(Run.T) {}

  void add(Sends::Values &To, Term Value, Term Reached) {
    ++To.Count;
    if (To.Unbounded)
      return;
    SmallVector<std::pair<Term, Term>, 4> Hard;
    T.forEachAlternative(Value, Reached, [&](Term Choice, Term If) {
      if (To.Unbounded || addObvious(To, Choice, If))
        return;
      To.Unbounded = roams(Choice, If);
      Hard.push_back({Choice, If});
    });
    To.Unbounded |= To.Formulas.size() + Hard.size() > MostFormulas;
    for (auto [Choice, If] : To.Unbounded ? decltype(Hard)() : Hard) {
      SmallVector<Term, 4> Variables = T.variables(Choice);
      Script Text(T);
      json::Value Row = json::Array{Text.root(Choice), Text.root(T.slice(If, Variables)),
                                    Text.roots(Variables), Text.print(Variables)};
      if (!is_contained(To.Formulas, Row))
        To.Formulas.push_back(std::move(Row));
    }
  }

private:
  /// Adds a constant, or all the values of a narrow type or of a low mask.
  bool addObvious(Sends::Values &To, Term Value, Term If) {
    Terms::Node N = T[Value];
    if (N.Kind == Terms::Constant) {
      To.Ranges.insert({N.Number, N.Number});
      return true;
    }
    bool Masks =
        N.Kind == Terms::BitAnd && T[N.B].Kind == Terms::Constant && isMask_64(T[N.B].Number);
    if ((!Masks && !N.isExtension()) || T[N.A].Kind != Terms::Variable || !roams(N.A, If))
      return false;
    uint64_t Highest = Masks ? T[N.B].Number : maxUIntN(T[N.A].Width - (N.Kind == Terms::SExt));
    To.Ranges.insert({0, Highest});
    if (N.Kind == Terms::SExt)
      To.Ranges.insert({maxUIntN(N.Width) - Highest, maxUIntN(N.Width)});
    return true;
  }

  /// Whether a value seems to range over most of its type. A wrong guess only costs a check.
  bool roams(Term Value, Term If, unsigned Depth = 0) {
    Terms::Node N = T[Value];
    auto Roams = [&](Term Part) { return Depth > 8 || roams(Part, If, Depth + 1); };
    switch (N.Kind) {
    case Terms::Variable:
      return !isLimited(Value, If);
    case Terms::Trunc:
    case Terms::Swap:
    case Terms::Shl:
      return Roams(N.A);
    case Terms::BitAnd:
      return T.signedValue(N.B).value_or(-1) < 0 && Roams(N.A) &&
             (T[N.B].Kind == Terms::Constant || Roams(N.B));
    case Terms::Add:
    case Terms::Sub:
    case Terms::Mul:
    case Terms::BitOr:
    case Terms::BitXor:
      return Roams(N.A) || Roams(N.B);
    case Terms::Ite:
      return Depth > 8 || roams(N.B, T.both(If, N.A), Depth + 1) ||
             roams(N.C, T.both(If, T.negate(N.A)), Depth + 1);
    default:
      return false;
    }
  }

  /// Whether a condition rules out an extreme value of a variable.
  bool isLimited(Term Variable, Term If) {
    if (!Compared) {
      Compared.emplace();
      for (auto [Comparison, At] : Run.Comparisons)
        if (Terms::Node N = T[Comparison];
            T[N.B].Kind == Terms::Constant && (N.Kind != Terms::Eq || T[N.B].Number))
          for (Term Part : T.variables(N.A))
            Compared->insert(Part);
    }
    unsigned Width = T[Variable].Width;
    auto RulesOut = [&](uint64_t Extreme) {
      return T.substitute(If, Variable, T.constant(Extreme, Width)) == Terms::False;
    };
    return Width <= 64 && Compared->contains(Variable) &&
           (RulesOut(maxIntN(Width)) || RulesOut(minIntN(Width)));
  }

  Execution &Run;
  Terms &T;
  std::optional<DenseSet<Term>> Compared;
};

void Sends::countCalls(Body &B) {
  for (Body::Item &Item : B.Items)
    for (const Call &Made : Item.Does.Calls)
      ++CallCounts[Made.Callee];
}

void Sends::addCalls(Execution &Run) {
  Bounder Bounds(Run);
  for (const Sent &What : Run.Sends) {
    const Function *Callee = What.Site->getCalledFunction();
    if (Unsettled.contains(Callee->getName()))
      continue;
    Values &To = All[{Callee->getName(), What.Argument, What.Offset, Run.T[What.Value].Width}];
    if (!To.Of)
      std::tie(To.Of, To.First) = std::pair(Callee, What.Site);
    Bounds.add(To, What.Value, What.Reached);
  }
}

void Sends::addResult(Execution &Run, const Function &F) {
  if (!Run.Result || !isWord(F.getReturnType()))
    return;
  Values &To = All[{F.getName(), None, None, Run.T[*Run.Result].Width}];
  To.Of = &F;
  Bounder(Run).add(To, *Run.Result, Run.Returns);
}

json::Array Sends::take() {
  json::Array Rows;
  for (auto &[Key, Found] : All) {
    auto [Name, Argument, Offset, Width] = Key;
    // Calls from assembly, through a pointer, or in a function that was not executed may pass
    // anything.
    if (Found.Unbounded || !is_contained({8u, 16u, 32u, 64u}, Width) ||
        (Found.First && (Found.Count != CallCounts.lookup(Name) || Found.Of->hasAddressTaken())))
      continue;
    json::Array Ranges;
    for (auto [Low, High] : Found.Ranges)
      Ranges.push_back(json::Array{Low, High});
    const DISubprogram *Info = Found.Of->getSubprogram();
    int64_t Line = Found.First ? U.Lines.line(*Found.First)
                               : U.Lines.line(Info->getFile(), Info->getLine(), Info->getName());
    Rows.push_back(json::Array{U.Names.index(Found.Of), json::Array{Argument, Offset, Width}, Line,
                               std::move(Ranges), std::move(Found.Formulas)});
  }
  return Rows;
}

} // namespace bulkhead
