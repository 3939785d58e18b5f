// Says what a pointer points to: where it came from, and which position in which C type.
//
// Unoptimised IR names a struct in each address computation. Optimised IR has only byte offsets,
// so types also come from declarations and from the variables that hold a pointer. The outermost
// type wins, because an object is placed whole: `list_add(&dev->node)` writes the device.

#pragma once

#include "Addresses.h"
#include "Types.h"

namespace bulkhead {

enum class Root { Local, Global, Argument, Result, Loaded, Constant, Unknown };

struct Place {
  Root Kind = Root::Unknown;
  /// The alloca, global, argument, call or load that the pointer comes from.
  Value *Base = nullptr;
  /// From `Base`, with unknown array indices taken as 0.
  int64_t Offset = 0;
  /// The types that hold the position, innermost first.
  SmallVector<View, 3> Views;
  /// A struct that the position lies behind, as `netdev_priv()` lies behind `net_device`.
  View Host;
  /// An unknown amount was added to `Offset`.
  bool Indexed = false;
  /// That amount may lead anywhere in the outermost type, not just along one array.
  bool Spread = false;
  bool PerCpu = false;
  /// That amount leads along an array in the outermost type.
  bool Within = false;
  /// The sizes of the arrays that the code names on the way.
  SmallVector<int64_t, 2> Arrays = {};
  /// As in `Step`.
  Value *Page = nullptr, *Paged = nullptr;
  /// While walking: an array is indexed that lies in the next type to be met.
  bool IndexesMember = false;

  View outermost() const { return Views.empty() ? View() : Views.back(); }
};

using PlaceList = SmallVector<Place, 1>;

/// Answers for the values of one function, or for constants.
class Places {
public:
  Places(Function *F, Types &CTypes, Decoder &Code, Addresses &Steps);

  /// Where `Size` bytes at `Pointer + Offset` may lie, as seen from the instruction `At`.
  PlaceList locate(Value *Pointer, int64_t Size, const Instruction *At, int64_t Offset = 0);
  /// The scalars at a place, by the outermost type that has a pointer there.
  SmallVector<Cell, 1> cells(const Place &Where);
  /// The C type that an argument, a load or a call was declared with.
  const DIType *declaredType(Value *V);
  /// The declared type, or else that of a variable that holds `V`.
  const DISubroutineType *functionType(Value *V);
  /// The struct that `V` is used as, for memory that has no type of its own.
  const DICompositeType *usedAs(Value *V);
  const DILocalVariable *variable(const Value *Local) const { return Variables.lookup(Local); }

private:
  /// A variable says that an object of `Type` starts `Start` bytes from some value.
  struct Hint {
    const DIType *Type;
    int64_t Start;
    const BasicBlock *Block;
  };
  struct Search;

  void readVariable(DbgVariableRecord &Record);
  void walk(Search &S, Value *V, Place Found, int64_t Stride, const Instruction *User);
  void finish(Search &S, Value *V, Place Found, int64_t Stride);
  void applyHints(Search &S, Value *V, Place &Found, int64_t &Stride);
  const DIType *objectType(Value *V);
  const DIType *findDeclaredType(Value *V);

  Function *F;
  Types &CTypes;
  Decoder &Code;
  Addresses &Steps;
  DenseMap<const Value *, SmallVector<Hint, 2>> Hints;
  DenseMap<const Value *, const DILocalVariable *> Variables;
  DenseMap<const Value *, const DIType *> Declared;
  std::optional<DominatorTree> Dominators;
  unsigned Nesting = 0;
};

} // namespace bulkhead
