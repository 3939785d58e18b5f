// C types from debug info. They are the same in every file and at every optimisation level,
// which IR types are not.

#pragma once

#include "Sources.h"

namespace bulkhead {

/// Removes typedefs and qualifiers. Null is `void`.
const DIType *bare(const DIType *Type);
/// The struct or union that `Type` is, if its members are known.
const DICompositeType *asRecord(const DIType *Type);
/// The element of an array, however many dimensions it has; any other type as it is.
const DIType *element(const DIType *Type);
bool isArray(const DIType *Type);
bool isPointer(const DIType *Type);
bool isSigned(const DIType *Type);
/// What a pointer type points to; null for `void *` and for other types.
const DIType *pointee(const DIType *Type);
bool pointsToConst(const DIType *Type);
const DIType *returnType(const DISubroutineType *Type);
int64_t sizeOf(const DIType *Type);
const DIGlobalVariable *debugInfo(const GlobalVariable &Global);
/// Equal for function types that C lets one call through the other.
std::string signature(const DISubroutineType *Type);
/// Like `signature`, but from IR, where all pointers look alike.
std::string shape(const FunctionType *Type);

/// Stands for the names, sizes and offsets of all structs in a file. Policies are compared by it,
/// so it must not depend on what the analysis looks at, or change between releases.
std::string layoutDigest(const DebugInfoFinder &Debug);

/// What a pointer may lead to, as far as indirect calls care.
enum class Carries { Data, Code, Table };

/// A struct's member. Those of anonymous structs and unions are listed with their parent's.
struct Member {
  StringRef Name;
  const DIType *Type;
  int64_t FirstBit, Bits;
  bool IsBitField, InUnion;

  int64_t offset() const { return FirstBit / 8; }
};

/// A position in an object of a known type.
struct View {
  const DIType *Type = nullptr;
  int64_t Offset = 0;

  bool operator==(const View &O) const { return Type == O.Type && Offset == O.Offset; }
};

/// A scalar inside an object.
struct Cell {
  const DIType *Type = nullptr;
  /// The members that lead to it, outermost first, from the last union on.
  SmallVector<View, 3> Chain;
  /// Its offset in the object if every array index is taken as 0.
  int64_t Offset = 0;
  bool InUnion = false;
  /// The chain ends at some offset in an opaque struct, and the type is not known.
  bool Opaque = false;
};

/// The bytes of an array member, relative to a position inside it.
struct Extent {
  int64_t Before, After;
};

class Types {
public:
  Types(const DebugInfoFinder &Debug, const DataLayout &Layout, Sources &Paths);

  /// Clang writes no debug info for a struct that a file only reaches through other files'
  /// symbols. Such a struct is "opaque": its members are filled in from another file later.
  const DICompositeType *fromIR(Type *IR);
  const DIType *ofVariable(const GlobalVariable &Global);
  ArrayRef<Member> members(const DICompositeType *Record);
  Carries carries(const DIType *Type);
  /// Whether a struct is mostly function pointers, as `file_operations` is.
  bool isTable(const DIType *Type);

  /// Whether a struct without a name only wraps one scalar, as in `put_unaligned()`.
  bool isWrapper(const DICompositeType *Record);

  /// The scalars that start at a position: several where unions overlap.
  SmallVector<Cell, 1> cellsAt(View At);
  /// Calls `Visit` with the offset of each pointer to code or to a table, within some bytes.
  void forEachTracked(View From, int64_t Size, function_ref<void(int64_t)> Visit);
  /// The outermost array that holds a position. Flexible arrays have no extent.
  std::optional<Extent> arrayAt(View At);

  /// The index of a record's layout in the facts, or `None` for other types.
  int64_t index(const DIType *Type);
  /// Describes a parameter's or a result's type.
  json::Array describe(const DIType *Type);
  json::Array take() { return Layouts.take(); }

private:
  std::string name(const DIType *Type);
  const std::string &identity(const DICompositeType *Record);
  bool runsOn(const DICompositeType *Record, const Member &M);
  void collectCells(const DIType *Type, int64_t Offset, Cell Path, SmallVectorImpl<Cell> &Out);
  ArrayRef<int64_t> trackedOffsets(const DICompositeType *Record);

  const DataLayout &Layout;
  Sources &Paths;
  StringMap<SmallVector<const DICompositeType *, 1>> ByName;
  DenseMap<const DIType *, StringRef> TypedefNames;
  DenseMap<Type *, const DICompositeType *> ByIR;
  DenseMap<const DICompositeType *, bool> Tables;
  std::map<const DICompositeType *, std::vector<Member>> Members;
  std::map<const DICompositeType *, std::vector<int64_t>> Tracked;
  std::map<const DICompositeType *, std::string> Identities;
  Table<const DICompositeType *> Layouts;
};

} // namespace bulkhead
