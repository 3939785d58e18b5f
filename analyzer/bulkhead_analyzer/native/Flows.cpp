#include "Flows.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Analysis/VectorUtils.h"

namespace bulkhead {

int64_t Flows::node(const Node &N) {
  return Nodes.intern(N, [&] {
    return json::Array{N.Kind, N.Reference, N.Position, json::Array(N.Chain),
                       json::Array(N.Tables)};
  });
}

Flows::Node Flows::cellNode(StringRef Kind, const Place &Where, const Cell &C) {
  if (C.Chain.empty() && Where.Kind == Root::Local)
    return {"local",
            LocalCells.try_emplace({Where.Base, nullptr, 0}, LocalCells.size()).first->second};
  Node N{Kind, Where.Kind == Root::Global ? U.Names.index(Where.Base) : None, C.Offset};
  for (View Link : C.Chain)
    N.Chain.insert(N.Chain.end(), {U.CTypes.index(Link.Type), Link.Offset});
  return N;
}

/// Whether the only writes to some memory are stores of scalars and copies, made through `Address`.
static bool isWrittenInSight(const Value *Address) {
  return all_of(Address->uses(), [](const Use &Used) {
    const User *By = Used.getUser();
    if (isa<GetElementPtrInst, BitCastInst>(By))
      return isWrittenInSight(By);
    if (auto *Store = dyn_cast<StoreInst>(By))
      return Used.getOperandNo() == Store->getPointerOperandIndex() &&
             Store->getValueOperand()->getType()->isIntOrPtrTy();
    auto *Site = dyn_cast<CallBase>(By);
    return isa<LoadInst, MemIntrinsic>(By) ||
           (Site && Site->isArgOperand(&Used) && Site->isByValArgument(Used.getOperandNo()));
  });
}

/// The node of a member of a local that only its own function writes, as a copy of constant
/// parameters is. It holds what is put there, and not what other structs of its type hold.
std::optional<Flows::Node> Flows::privateCell(const Place &Where, const Cell &C) {
  if (!isa<AllocaInst>(Where.Base) || C.Chain.empty() || C.Opaque)
    return std::nullopt;
  auto [Known, New] = PrivateLocals.try_emplace(Where.Base);
  if (New)
    Known->second = isWrittenInSight(Where.Base);
  if (!Known->second)
    return std::nullopt;
  View Link = C.Chain.back();
  Node N = cellNode("local", Where, C);
  N.Reference =
      LocalCells.try_emplace({Where.Base, Link.Type, Link.Offset}, LocalCells.size()).first->second;
  return N;
}

/// The node of a static call, given its key or its trampoline.
std::optional<int64_t> Flows::staticCall(const Value *Symbol, StringRef Prefix) {
  StringRef Name = isa<GlobalValue>(Symbol) ? Symbol->getName() : "";
  if (!Name.consume_front(Prefix))
    return std::nullopt;
  return node({"static", U.Names.index(U.Kernel.StaticCallTrampoline + Name.str())});
}

/// Whether a place is a pointer variable of another file, which has no debug info in this one.
static bool isForeignPointer(const Place &Where) {
  auto *Global = dyn_cast<GlobalVariable>(Where.Base);
  Type *Held = Global && Where.Views.empty() ? Global->getValueType() : nullptr;
  while (Held && Held->isArrayTy())
    Held = Held->getArrayElementType();
  return Held && Held->isPointerTy();
}

/// Adds a pointer whose type only another file knows.
void Flows::collectEither(const Place &From, const Cell &Source, Values &Out) {
  int64_t Load = node(cellNode("load", From, Source));
  Out.Code.insert(Load);
  Out.Tables.insert(Load);
}

/// Each pointer of the operations that a place is somewhere in, if they are walked as an array.
SmallVector<Place, 0> Flows::slots(const Place &Where) {
  SmallVector<Place, 0> Found;
  View Outer = Where.outermost();
  SmallVector<Cell, 1> First = Where.Spread ? U.CTypes.cellsAt(Outer) : SmallVector<Cell, 1>();
  if (First.empty() || First[0].Chain.empty())
    return Found;
  ArrayRef<View> Chain = First[0].Chain;
  const View *Link = find_if(Chain, [&](View L) { return U.CTypes.isTable(L.Type); });
  if (Link == Chain.end() && U.CTypes.carries(First[0].Type) != Carries::Code)
    return Found;
  Link -= Link == Chain.end();
  int64_t Start = Outer.Offset;
  for (View Inner : make_range(Link, Chain.end()))
    Start -= Inner.Offset;
  U.CTypes.forEachTracked({Link->Type, 0}, None, [&](int64_t Offset) {
    Place &Slot = Found.emplace_back(Where);
    Slot.Offset += Start + Offset - Outer.Offset;
    Slot.Views = {{Link->Type, Offset}, {Outer.Type, Start + Offset}};
    Slot.Spread = false;
  });
  return Found;
}

void Flows::collectLoad(const Context &C, const Place &From, Values &Out) {
  if (From.Kind == Root::Constant)
    return;
  if (isForeignPointer(From))
    return collectEither(From, {}, Out);
  SmallVector<Cell, 1> Cells = C.Where.cells(From);
  if (Cells.empty()) {
    for (const Place &Slot : slots(From))
      collectLoad(C, Slot, Out);
    Out.IfTracked.insert(node({"any"}));
    return;
  }
  bool Tracked = false;
  for (const Cell &Source : Cells) {
    if (Source.Opaque)
      return collectEither(From, Source, Out);
    Carries Kind = U.CTypes.carries(Source.Type);
    if (Kind == Carries::Data || (Kind == Carries::Table && From.Kind == Root::Local))
      continue;
    Node Load = privateCell(From, Source).value_or(cellNode("load", From, Source));
    View Outer = From.outermost();
    bool ThroughTable = From.Kind != Root::Global && From.Kind != Root::Local &&
                        U.CTypes.isTable(Outer.Type) && Outer.Offset == From.Offset &&
                        pointee(C.Where.declaredType(From.Base)) == Outer.Type;
    if (ThroughTable && Kind == Carries::Code)
      if (Values Base = values(C, From.Base); !Base.Other && Base.IfTracked.empty())
        Load.Tables.assign(Base.Tables.begin(), Base.Tables.end());
    (Kind == Carries::Code ? Out.Code : Out.Tables).insert(node(Load));
    Out.InUnion |= Source.InUnion;
    Tracked = true;
  }
  Out.Other |= !Tracked;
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

void Flows::store(const Context &C, const Values &What, const Place &Where,
                  const DIType *ValueType) {
  if (Where.Kind == Root::Constant)
    return;
  if (std::optional<int64_t> Static = staticCall(Where.Base, U.Kernel.StaticCallKey))
    return connect({What.Code}, Carries::Code, *Static);
  SmallVector<Cell, 1> Cells = C.Where.cells(Where);
  if (isForeignPointer(Where) || (!Cells.empty() && Cells[0].Opaque)) {
    int64_t To = node(cellNode("store", Where, Cells.empty() ? Cell() : Cells[0]));
    // Its type is not known here, so it may also be a `void *`.
    connect({{}, What.Tables, What.Other}, Carries::Table, To);
    connect({What.Code, {}, false, What.IfTracked}, Carries::Code, To);
    return connect(What, Carries::Data, None);
  }
  for (const Cell &Target : Cells) {
    Carries Kind = U.CTypes.carries(Target.Type);
    connect(What, Kind, Kind == Carries::Data ? None : node(cellNode("store", Where, Target)));
    if (std::optional<Node> Own = Kind == Carries::Code ? privateCell(Where, Target) : std::nullopt)
      connect(What, Kind, node(*Own));
  }
  if (!Cells.empty())
    return;
  for (const Place &Slot : slots(Where)) {
    Values Unknown;
    Unknown.IfTracked.insert(node({"any"}));
    store(C, Unknown, Slot, nullptr);
  }
  for (int64_t Source : What.Code)
    Edges.insert({Source, node({"scattered"})});
  for (int64_t Source : What.Tables)
    Edges.insert({Source, node({"scattered"})});
  for (const DIType *Type :
       {pointee(ValueType), pointee(pointee(C.Where.declaredType(Where.Base)))})
    if (U.CTypes.isTable(Type))
      Untraceable.insert(U.CTypes.index(Type));
}

/// Whether two addresses move in step: by one index, or as two pointers of one loop.
static bool areInStep(Value *First, Value *Second) {
  for (Value **Address : {&First, &Second})
    if (auto *Cast = dyn_cast<BitCastInst>(*Address))
      *Address = Cast->getOperand(0);
  auto *One = dyn_cast<GEPOperator>(First), *Other = dyn_cast<GEPOperator>(Second);
  auto Same = [](Value *A, Value *B) {
    return A == B || (isa<CastInst, BinaryOperator>(A) && isa<Instruction>(B) &&
                      cast<Instruction>(A)->isIdenticalTo(cast<Instruction>(B)));
  };
  if (One && Other)
    return std::equal(One->idx_begin(), One->idx_end(), Other->idx_begin(), Other->idx_end(),
                      Same) &&
           (!One->hasAllConstantIndices() ||
            areInStep(One->getPointerOperand(), Other->getPointerOperand()));
  auto *Phi = dyn_cast<PHINode>(First), *Twin = dyn_cast<PHINode>(Second);
  return Phi && Twin && Phi->getParent() == Twin->getParent();
}

/// Adds `to[i] = from[i]` between two structs of operations, in which each keeps its member.
bool Flows::addSlotCopy(const Context &C, const Access &A, Value *Stored) {
  auto *Load = dyn_cast<LoadInst>(Stored);
  if (!Load || !areInStep(A.Pointer, Load->getPointerOperand()))
    return false;
  std::vector<std::pair<Place, Place>> Copies;
  for (const Place &To : C.Where.locate(A.Pointer, PointerSize, C.At)) {
    SmallVector<Place, 0> Targets = slots(To);
    if (Targets.empty())
      return false;
    for (const Place &From : C.Where.locate(Load->getPointerOperand(), PointerSize, Load)) {
      if (From.Kind == Root::Constant)
        continue;
      SmallVector<Place, 0> Sources = slots(From);
      if (Sources.empty() || !(Sources[0].Views[0] == Targets[0].Views[0]) ||
          Sources[0].Offset - From.Offset != Targets[0].Offset - To.Offset)
        return false;
      for (auto [Source, Target] : zip(Sources, Targets))
        Copies.emplace_back(Source, Target);
    }
  }
  for (auto &[Source, Target] : Copies) {
    Values What;
    collectLoad(C, Source, What);
    store(C, What, Target, nullptr);
  }
  return !Copies.empty();
}

void Flows::addStore(const Context &C, const Access &A) {
  auto StoreAt = [&](const Values &What, int64_t Offset, const DIType *Type) {
    if (What.Other || !What.Code.empty() || !What.Tables.empty() || !What.IfTracked.empty())
      for (const Place &Where : C.Where.locate(A.Pointer, PointerSize, C.At, Offset))
        store(C, What, Where, Type);
  };
  for (Value *Stored : A.Stored) {
    auto *Vector = dyn_cast<FixedVectorType>(Stored->getType());
    if (!Vector) {
      if (isPointerSized(Stored) && !addSlotCopy(C, A, Stored))
        StoreAt(values(C, Stored), 0, C.Where.declaredType(Stored));
      continue;
    }
    if (auto *Load = dyn_cast<LoadInst>(Stored)) {
      addCopy(C, {A.Pointer, A.Size, false, true, {}, Load->getPointerOperand()});
      continue;
    }
    bool HasAddresses = Vector->isPtrOrPtrVectorTy() || isa<ConstantVector>(Stored);
    for (unsigned Lane = 0; Lane < Vector->getNumElements() && HasAddresses; ++Lane) {
      Values What;
      if (Value *Scalar = findScalarElement(Stored, Lane))
        What = values(C, Scalar);
      else
        What.IfTracked.insert(node({"any"}));
      StoreAt(What, Lane * PointerSize, nullptr);
    }
  }
}

void Flows::addCopy(const Context &C, const Access &A) {
  for (const Place &To : C.Where.locate(A.Pointer, A.Size, C.At))
    U.CTypes.forEachTracked(To.outermost(), A.Size, [&](int64_t Offset) {
      Place Target = To;
      Target.Offset += Offset;
      for (View &Outer : Target.Views)
        Outer.Offset += Offset;
      Values What;
      for (const Place &From : C.Where.locate(A.Source, PointerSize, C.At, Offset))
        collectLoad(C, From, What);
      // Bytes of no known type that are copied into a struct came from a struct of that type.
      if (What.Other || !What.IfTracked.empty()) {
        What.Other = false;
        What.IfTracked.clear();
        for (Cell Same : C.Where.cells(Target)) {
          Same.Chain.erase(Same.Chain.begin(), Same.Chain.end() - !Same.Chain.empty());
          What.IfTracked.insert(
              node(Same.Chain.empty() ? Node{"any"} : cellNode("load", {}, Same)));
        }
      }
      store(C, What, Target, nullptr);
    });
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
