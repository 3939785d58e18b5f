// The flows that loads, stores and copies make.

#include "Flows.h"

#include "llvm/Analysis/VectorUtils.h"

namespace bulkhead {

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

/// After a store to an unknown one of some operations, each may be any function of its type.
void Flows::storeAnywhereIn(const Context &C, const Place &Where) {
  for (const Place &Slot : slots(Where)) {
    Values Unknown;
    Unknown.IfTracked.insert(node({"any"}));
    store(C, Unknown, Slot, nullptr);
  }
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
  storeAnywhereIn(C, Where);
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
bool Flows::addSlotCopy(const Context &C, Value *Destination, Value *Origin) {
  if (!areInStep(Destination, Origin))
    return false;
  std::vector<std::pair<Place, Place>> Copies;
  for (const Place &To : C.Where.locate(Destination, PointerSize, C.At)) {
    SmallVector<Place, 0> Targets = slots(To);
    if (Targets.empty())
      return false;
    for (const Place &From : C.Where.locate(Origin, PointerSize, C.At)) {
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
      auto *Load = dyn_cast<LoadInst>(Stored);
      bool IsCopied = Load && addSlotCopy(C, A.Pointer, Load->getPointerOperand());
      if (!IsCopied && isPointerSized(Stored))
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
  if (addSlotCopy(C, A.Pointer, A.Source))
    return;
  for (const Place &To : C.Where.locate(A.Pointer, A.Size, C.At)) {
    storeAnywhereIn(C, To);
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
}

} // namespace bulkhead
