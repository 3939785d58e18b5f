#include "Flows.h"

#include "llvm/Analysis/ValueTracking.h"

namespace bulkhead {

int64_t Flows::node(const Node &N) {
  return Nodes.intern(N, [&] {
    return json::Array{N.Kind, N.Reference, N.Position, json::Array(N.Chain),
                       json::Array(N.Tables)};
  });
}

/// The node of a static call, given its key or its trampoline.
std::optional<int64_t> Flows::staticCall(const Value *Symbol, StringRef Prefix) {
  StringRef Name = isa<GlobalValue>(Symbol) ? Symbol->getName() : "";
  if (!Name.consume_front(Prefix))
    return std::nullopt;
  return node({"static", U.Names.index(U.Kernel.StaticCallTrampoline + Name.str())});
}

void Flows::collectGlobal(const Context &C, Value *V, Values &Out) {
  for (const Place &Where : C.Where.locate(V, None, C.At)) {
    auto *Global = dyn_cast<GlobalValue>(Where.Base);
    const DIType *Type = element(Where.outermost().Type);
    if (Global && isa_and_nonnull<Function>(Global->getAliaseeObject())) {
      U.Names.markTaken(Global->getName(), C.Line);
      Out.Code.insert(node({"function", U.Names.index(Global)}));
    } else if (Global && U.CTypes.isTable(Type) && Where.Offset % sizeOf(Type) == 0) {
      Out.Tables.insert(node({"table", U.Names.index(Global)}));
    } else {
      Out.Other |= Where.Kind != Root::Constant;
    }
    // Whoever holds a static call's key can point it at any function that was cast.
    if (std::optional<int64_t> Static = staticCall(Where.Base, U.Kernel.StaticCallKey))
      Edges.insert({node({"other"}), *Static});
  }
}

void Flows::collect(const Context &C, Value *V, Values &Out, SmallPtrSetImpl<Value *> &Seen) {
  if (!isPointerSized(V) || isa<ConstantData>(V) || !Seen.insert(V).second)
    return;
  auto [Base, Offset] = U.Steps.stripConstant(V);
  std::optional<Step> Indexing = U.Steps.step(Base);
  if (isa<Constant>(Base) || (Indexing && isa<GlobalVariable>(Indexing->From)))
    return collectGlobal(C, V, Out);
  SmallVector<Value *, 4> Choices = alternatives(Base);
  if (Offset || Indexing) {
    Out.Other = true;
    return;
  }
  for (Value *Choice : Choices)
    collect(C, Choice, Out, Seen);
  if (!Choices.empty())
    return;
  const DIType *Declared = C.Where.declaredType(Base);
  Carries Kind = U.CTypes.carries(Declared);
  auto &Into = Kind == Carries::Code    ? Out.Code
               : Kind == Carries::Table ? Out.Tables
                                        : Out.IfTracked;
  auto *Site = dyn_cast<CallBase>(Base);
  if (Declared && Kind == Carries::Data) {
    Out.Other = true;
  } else if (Value *Address = U.Code.loadedFrom(Base)) {
    for (const Place &From : C.Where.locate(Address, PointerSize, cast<Instruction>(Base)))
      collectLoad(C, From, Out);
    if (Kind == Carries::Code)
      Out.Code.set_union(Out.IfTracked);
  } else if (auto *A = dyn_cast<Argument>(Base); A && Declared) {
    Into.insert(node({"parameter", U.Names.index(A->getParent()), A->getArgNo()}));
  } else if (Site && Site->getCalledFunction()) {
    Into.insert(node({"result", U.Names.index(Site->getCalledFunction())}));
  } else if (auto Known = SiteOf.find(Base); Known != SiteOf.end()) {
    Into.insert(node({"site-result", Known->second}));
  } else {
    Out.Other = true;
  }
}

Flows::Values Flows::values(const Context &C, Value *V) {
  Values Result;
  SmallPtrSet<Value *, 8> Seen;
  collect(C, V, Result, Seen);
  return Result;
}

/// Lets values flow into something of a known type.
void Flows::connect(const Values &From, Carries Kind, int64_t To) {
  for (int64_t Source : From.Code)
    Edges.insert({Source, Kind == Carries::Code ? To : node({"cast"})});
  if (Kind == Carries::Data) {
    for (int64_t Source : From.Tables)
      Edges.insert({Source, node({"cast"})});
    return;
  }
  for (int64_t Source : From.IfTracked)
    Edges.insert({Source, To});
  if (Kind == Carries::Table)
    for (int64_t Source : From.Tables)
      Edges.insert({Source, To});
  const auto &Matching = Kind == Carries::Code ? From.Code : From.Tables;
  auto Converted = [&](int64_t Source) { return !Matching.contains(Source); };
  if (From.Other || any_of(From.Code, Converted) || any_of(From.Tables, Converted))
    Edges.insert({node({"other"}), To});
}

/// Notes a call that turns a name into a pointer, as `symbol_get()` does.
void Flows::addLookup(const Context &C, const CallBase &Site, int64_t Callee) {
  if (Site.arg_size() != 1 || !Site.getType()->isPointerTy() ||
      !Site.getArgOperand(0)->getType()->isPointerTy())
    return;
  SmallVector<Value *, 4> Choices = alternatives(Site.getArgOperand(0));
  if (Choices.empty())
    Choices.push_back(Site.getArgOperand(0));
  for (Value *Choice : Choices) {
    StringRef Name;
    Lookups.try_emplace({Callee, getConstantStringInfo(Choice, Name) ? Name : ""}, C.Line);
  }
}

/// The members of a struct that is held in registers have no C types, so they count as cast.
void Flows::addAggregate(const Context &C, Value *V) {
  Values What;
  if (auto *Whole = dyn_cast<ConstantAggregate>(V))
    forEachAddress(Whole, U.Layout,
                   [&](Constant *Address, int64_t) { collectGlobal(C, Address, What); });
  if (auto *Load = dyn_cast<LoadInst>(V))
    for (uint64_t At = 0; At < U.Layout.getTypeStoreSize(V->getType()); At += PointerSize)
      for (const Place &From : C.Where.locate(Load->getPointerOperand(), PointerSize, Load, At))
        collectLoad(C, From, What);
  connect(What, Carries::Data, None);
}

/// The type of a pointer that is loaded from a union, if only one member leads to code.
const DISubroutineType *Flows::typeInUnion(const Context &C, Value *Pointer) {
  auto *Load = dyn_cast<LoadInst>(Pointer);
  SmallPtrSet<const DIType *, 2> Found;
  for (const Place &From :
       Load ? C.Where.locate(Load->getPointerOperand(), PointerSize, Load) : PlaceList())
    for (const Cell &Source : C.Where.cells(From))
      if (U.CTypes.carries(Source.Type) == Carries::Code)
        Found.insert(pointee(Source.Type));
  return Found.size() == 1 ? cast<DISubroutineType>(*Found.begin()) : nullptr;
}

void Flows::addCall(const Context &C, Body::Item &Item, const Call &Made) {
  auto *Site = cast<CallBase>(Item.I);
  if (U.Kernel.StaticCallUpdaters.contains(Made.Callee) && !Made.Arguments.empty())
    if (std::optional<int64_t> Static = staticCall(Made.Arguments[0], U.Kernel.StaticCallKey))
      return connect(values(C, Made.Arguments.back()), Carries::Code, *Static);
  bool IsStatic = StringRef(Made.Callee).starts_with(U.Kernel.StaticCallTrampoline);
  bool Direct = !Made.Callee.empty() && !IsStatic;
  int64_t Callee = Direct ? U.Names.index(Made.Callee) : SiteOf.lookup(Site);
  uint64_t Loose = 0;
  for (auto [Position, Argument] : enumerate(Made.Arguments)) {
    Values What = Argument ? values(C, Argument) : Values();
    if ((What.Other || !What.IfTracked.empty()) && Position < 63)
      Loose |= uint64_t(1) << Position;
    for (int64_t Source : concat<const int64_t>(What.Code.getArrayRef(), What.Tables.getArrayRef()))
      Edges.insert(
          {Source, node({Direct ? "argument" : "site-argument", Callee, int64_t(Position)})});
  }
  if (Direct) {
    LooseArguments[Callee] |= Loose;
    return addLookup(C, *Site, Callee);
  }
  if (Item.Site != None)
    return;
  Values Target;
  const DISubroutineType *Type = nullptr;
  if (IsStatic) {
    Target.Code.insert(node({"static", U.Names.index(Made.Callee)}));
    if (const Function *Trampoline = Site->getCalledFunction();
        Trampoline && Trampoline->getSubprogram())
      Type = Trampoline->getSubprogram()->getType();
  } else if (Made.Pointer) {
    Target = values(C, Made.Pointer);
    Type = C.Where.functionType(Made.Pointer);
    if (!Type && Target.InUnion)
      Type = typeInUnion(C, Made.Pointer);
  } else {
    for (const Place &From : C.Where.locate(Made.Slot, PointerSize, Site)) {
      collectLoad(C, From, Target);
      for (const Cell &Slot : C.Where.cells(From))
        Type = dyn_cast_or_null<DISubroutineType>(pointee(Slot.Type));
    }
  }
  Target.Code.set_union(Target.IfTracked);
  if (Target.Other)
    Target.Code.insert(node({"other"}));
  Item.Site = Callee;
  Sites[Callee] = json::Array{C.Line,
                              signature(Type),
                              Site->isInlineAsm() ? "" : shape(Site->getFunctionType()),
                              json::Array(Target.Code),
                              Loose,
                              Target.InUnion};
}

void Flows::addFunction(Body &B) {
  for (Body::Item &Item : B.Items)
    if (any_of(Item.Does.Calls, [&](const Call &Made) {
          return Made.Callee.empty() ||
                 StringRef(Made.Callee).starts_with(U.Kernel.StaticCallTrampoline);
        })) {
      SiteOf[Item.I] = Sites.size();
      Sites.push_back(nullptr);
    }
  for (Body::Item &Item : B.Items) {
    if (isa<LoadInst>(Item.I))
      continue;
    Context C{B.Where, Item.I, U.Lines.line(*Item.I)};
    for (const Access &A : Item.Does.Accesses)
      A.Source ? addCopy(C, A) : addStore(C, A);
    for (const Call &Made : Item.Does.Calls)
      addCall(C, Item, Made);
  }
  const DISubprogram *Info = B.F.getSubprogram();
  Carries Returned = U.CTypes.carries(Info ? returnType(Info->getType()) : nullptr);
  for (Instruction &I : instructions(B.F)) {
    for (Value *Operand : I.operands())
      if (Operand->getType()->isAggregateType())
        addAggregate({B.Where, &I, U.Lines.line(I)}, Operand);
    // A function that takes part in arithmetic, or in assembly that does not call it, is cast.
    auto *Site = dyn_cast<CallBase>(&I);
    bool Hides = isa<PtrToIntInst, BinaryOperator, InsertValueInst, InsertElementInst>(I) ||
                 (Site && Site->isInlineAsm() && U.Code.decode(I).Calls.empty());
    if (!Hides && !isa<ReturnInst>(I))
      continue;
    for (Value *Operand : I.operands()) {
      if (!isPointerSized(Operand) || (isa<BinaryOperator>(I) && !isa<ConstantExpr>(Operand)) ||
          isa<InlineAsm>(Operand))
        continue;
      Values What = values({B.Where, &I, U.Lines.line(I)}, Operand);
      bool Followed = !Hides && Returned != Carries::Data;
      connect(What, Followed ? Returned : Carries::Data,
              Followed ? node({"result", U.Names.index(&B.F)}) : None);
    }
  }
}

void Flows::addGlobal(GlobalVariable &Global) {
  Places Constants(nullptr, U.CTypes, U.Code, U.Steps);
  const DIGlobalVariable *Variable = debugInfo(Global);
  Context C{Constants, nullptr,
            Variable ? U.Lines.line(Variable->getFile(), Variable->getLine(), "")
                     : U.Lines.line(nullptr, 0, "")};
  const DIType *Type = U.CTypes.ofVariable(Global);
  forEachAddress(Global.getInitializer(), U.Layout, [&](Constant *Address, int64_t Offset) {
    Place Where{Root::Global, &Global, Offset};
    if (Type)
      Where.Views.push_back({Type, Global.getValueType()->isArrayTy() && !isArray(Type)
                                       ? Offset % sizeOf(Type)
                                       : Offset});
    store(C, values(C, Address), Where, nullptr);
  });
  // Other files cannot see that this one is a `void *`.
  if (!Global.hasLocalLinkage() && isPointer(element(Type)) &&
      U.CTypes.carries(element(Type)) == Carries::Data)
    Edges.insert({node({"other"}), node({"store", U.Names.index(&Global), 0})});
}

json::Array Flows::addAssembly() {
  const FileAssembly &Text = U.Names.assembly();
  auto IsLabel = [&](StringRef Name) {
    return Text.Defined.contains(Name) && !U.M.getNamedValue(Name);
  };
  json::Array Called, Taken;
  for (StringRef Name : make_filter_range(Text.Called, std::not_fn(IsLabel))) {
    Called.push_back(U.Names.index(Name));
    LooseArguments[U.Names.index(Name)] = std::numeric_limits<int64_t>::max();
  }
  for (StringRef Name : make_filter_range(Text.Taken, std::not_fn(IsLabel))) {
    if (U.M.getNamedGlobal(Name))
      continue;
    Taken.push_back(U.Names.index(Name));
    U.Names.markTaken(Name, U.Lines.line(nullptr, 0, ""));
    Edges.insert({node({"function", U.Names.index(Name)}), node({"scattered"})});
  }
  return json::Array{std::move(Called), std::move(Taken), Text.Opaque};
}

void Flows::finish(json::Object &Facts) {
  Facts["assembly"] = addAssembly();
  json::Array Flat, Loose, Names;
  for (auto [Key, Line] : Lookups)
    Names.push_back(json::Array{Key.first, text(Key.second), Line});
  Facts["lookups"] = std::move(Names);
  for (auto [From, To] : Edges) {
    Flat.push_back(From);
    Flat.push_back(To);
  }
  for (auto [Callee, Mask] : LooseArguments)
    if (Mask)
      Loose.push_back(json::Array{Callee, Mask});
  Facts["nodes"] = Nodes.take();
  Facts["edges"] = std::move(Flat);
  Facts["sites"] = std::move(Sites);
  Facts["loose_arguments"] = std::move(Loose);
  Facts["untraceable"] = json::Array(Untraceable);
}

} // namespace bulkhead
