#include "Slice.h"

namespace bulkhead {

int64_t Slice::define(json::Array Definition) {
  Values.push_back(std::move(Definition));
  return Values.size() - 1;
}

int64_t Slice::offsetFrom(int64_t Base, std::optional<int64_t> Offset) {
  return Base == None || Offset == 0 ? Base : define(json::Array{"offset", Base, Offset});
}

int64_t Slice::value(Value *V) {
  if (!V || isa<ConstantData>(V) || isString(V) ||
      (!isPointerSized(V) && !V->getType()->isPtrOrPtrVectorTy()))
    return None;
  auto [It, New] = Numbers.try_emplace(V, Values.size());
  if (New) {
    Values.push_back(nullptr);
    Pending.push_back(V);
  }
  return It->second;
}

json::Array Slice::definition(Value *V) {
  // An address that went through an integer has leaked, so it is among those outside.
  if (isa<IntToPtrInst>(V) || (!V->getType()->isPointerTy() && !U.Code.loadedFrom(V)))
    return json::Array{"outside"};
  if (isa<GlobalValue>(V))
    return json::Array{"symbol", U.Names.index(V)};
  if (isa<AllocaInst>(V))
    return json::Array{"local", U.Locals.lookup(V)};
  if (auto *A = dyn_cast<Argument>(V))
    return json::Array{"parameter", U.Names.index(A->getParent()), A->getArgNo()};
  if (std::optional<Step> S = U.Steps.step(V)) {
    auto [Base, Offset] = U.Steps.stripConstant(V);
    if (Base != V && Base->getType()->isPointerTy())
      return json::Array{"offset", value(Base), Offset};
    return json::Array{"offset", value(S->From),
                       S->Stride ? std::nullopt : std::optional(S->Offset)};
  }
  if (Value *Address = U.Code.loadedFrom(V))
    return json::Array{"load", value(Address)};
  if (auto *Site = dyn_cast<CallBase>(V); Site && !Site->isInlineAsm() && !isa<IntrinsicInst>(V))
    return json::Array{"result"};
  json::Array Choices;
  for (Value *Choice : alternatives(V))
    Choices.push_back(value(Choice));
  return Choices.empty() ? json::Array{"outside"} : json::Array{"either", std::move(Choices)};
}

void Slice::addCopy(Body &B, Instruction &I, const Access &A) {
  std::set<int64_t> Offsets;
  bool Typed = false;
  for (Value *Side : {A.Pointer, A.Source})
    for (const Place &Where : B.Where.locate(Side, A.Size, &I))
      for (View Outer : Where.Views) {
        Typed |= !Where.Spread;
        int64_t End = A.Size == None ? sizeOf(Outer.Type) - Outer.Offset : A.Size;
        if (std::optional<Extent> Array = U.CTypes.arrayAt(Outer); Array && A.Size == None)
          End = Array->After;
        for (int64_t Offset = 0; Offset + PointerSize <= End; Offset += PointerSize)
          if (any_of(U.CTypes.cellsAt({Outer.Type, Outer.Offset + Offset}),
                     [](const Cell &C) { return isPointer(C.Type); }))
            Offsets.insert(Offset);
      }
  auto CopyAt = [&](std::optional<int64_t> Offset) {
    int64_t Loaded = define(json::Array{"load", offsetFrom(value(A.Source), Offset)});
    Stores.push_back(json::Array{offsetFrom(value(A.Pointer), Offset), Loaded});
  };
  if (A.Size == None ? !Typed || !Offsets.empty() : !Typed && A.Size >= PointerSize)
    return CopyAt(std::nullopt);
  for (int64_t Offset : Offsets)
    CopyAt(Offset);
}

void Slice::addFunction(Body &B) {
  for (Body::Item &Item : B.Items) {
    auto *Site = dyn_cast<CallBase>(Item.I);
    for (auto [Pointer, Index] : Item.Writes)
      Writes.push_back(json::Array{Index, value(Pointer)});
    for (const Access &A : Item.Does.Accesses) {
      if (A.Source)
        addCopy(B, *Item.I, A);
      for (Value *Stored : A.Stored) {
        if (auto *Load = dyn_cast<LoadInst>(Stored); Load && Stored->getType()->isVectorTy())
          addCopy(B, *Item.I, {A.Pointer, A.Size, false, true, {}, Load->getPointerOperand()});
        else if (Stored->getType()->isPtrOrPtrVectorTy())
          Stores.push_back(json::Array{
              offsetFrom(value(A.Pointer), A.Size == PointerSize ? std::optional(0) : std::nullopt),
              value(Stored)});
        else if (isPointerSized(Stored) &&
                 (U.Code.loadedFrom(Stored) || isa<PtrToIntOperator>(Stored)))
          Stores.push_back(json::Array{value(A.Pointer), value(Stored)});
      }
      if (A.Guessed)
        Leaks.push_back(value(A.Pointer));
    }
    for (auto [Made, Number] : zip(Item.Does.Calls, Item.Calls)) {
      json::Array Arguments;
      for (Value *Argument : Made.Arguments)
        Arguments.push_back(Argument && Argument->getType()->isPointerTy() ? value(Argument)
                                                                           : None);
      auto Allocation = U.Allocations.find(Site);
      bool GivesPointer = Site->getType()->isPointerTy() && !Site->isInlineAsm();
      Calls.push_back(json::Array{Number, Made.Callee.empty() ? None : U.Names.index(Made.Callee),
                                  Item.Site, value(Made.Pointer), std::move(Arguments),
                                  GivesPointer ? value(Site) : None,
                                  Allocation == U.Allocations.end() ? None : Allocation->second});
    }
    if (Site && Item.Does.Calls.empty() && Item.Does.Accesses.empty() &&
        !Site->getType()->isVoidTy())
      for (Value *Argument : Site->args())
        if (Argument->getType()->isPointerTy())
          Leaks.push_back(value(Argument));
  }
  for (Instruction &I : instructions(B.F)) {
    if (isa<ReturnInst>(I) && I.getNumOperands() && I.getOperand(0)->getType()->isPointerTy())
      Returns.push_back(json::Array{U.Names.index(&B.F), value(I.getOperand(0))});
    for (Value *Operand : I.operands()) {
      bool Packed = isa<InsertValueInst, InsertElementInst>(I) && Operand->getType()->isPointerTy();
      if (Packed || (isa<PtrToIntInst>(I) && leaksAsInteger(&I)))
        Leaks.push_back(value(Operand));
      if (isa<ConstantExpr, ConstantAggregate>(Operand) && !Operand->getType()->isPointerTy())
        forEachAddress(cast<Constant>(Operand), U.Layout, [&](Constant *Address, int64_t) {
          Leaks.push_back(value(U.Steps.stripConstant(Address).first));
        });
    }
  }
}

void Slice::addGlobal(GlobalVariable &Global) {
  forEachAddress(Global.getInitializer(), U.Layout, [&](Constant *Address, int64_t Offset) {
    if (!Address->getType()->isPointerTy())
      Leaks.push_back(value(U.Steps.stripConstant(Address).first));
    else if (value(Address) != None)
      Stores.push_back(json::Array{offsetFrom(value(&Global), Offset), value(Address)});
  });
}

json::Object Slice::take() {
  while (!Pending.empty()) {
    Value *V = Pending.back();
    Pending.pop_back();
    json::Array Definition = definition(V);
    Values[Numbers[V]] = std::move(Definition);
  }
  return json::Object{{"values", std::move(Values)}, {"stores", std::move(Stores)},
                      {"calls", std::move(Calls)},   {"returns", std::move(Returns)},
                      {"writes", std::move(Writes)}, {"leaks", std::move(Leaks)}};
}

} // namespace bulkhead
