// Joins the pointer slices of a compartment's files into one graph of pointer operations.
//
// Calls become copies, so the analysis is insensitive to context. Each call of an allocator makes
// an object of its own. What comes from outside has no object, and is only marked: see `Escapes`.

#pragma once

#include "Json.h"

#include <map>
#include <optional>

namespace bulkhead {

/// Indices into `Graph::Values` and `Graph::Objects`.
using ValueId = int;
using ObjectId = int;
/// No index; as a value, one that holds no address.
constexpr int None = -1;
/// What outside code does to an object, as in `job.py`.
enum Effect { Shown = 1, Filled = 2, Escaped = 4 };

struct Value {
  enum { Copy, Address, Offset, Load } Kind = Copy;
  /// The values that it is made from: any number for a copy, and one for an offset or a load.
  std::vector<ValueId> Operands, Users;
  /// The bytes that an offset adds, if they are known.
  std::optional<int64_t> Amount;
  bool IsOutside = false;
  /// What outside code does to the objects that it points to.
  int Effects = 0;
};

struct Object {
  enum Origin { Symbol, Local, Allocation } Kind;
  /// A symbol's index in the job, or the number that a local or an allocation has in its file.
  int File, Number;
  ValueId Address;
  bool IsConstant;
};

struct Store {
  ValueId Pointer, Stored;
};

/// The pointers of one file that the analyzer asks about.
struct File {
  struct Call {
    int Number, Site;
    ValueId Pointer;
    std::vector<ValueId> Arguments;
  };
  std::vector<Call> Calls;
  /// A write's number and its pointer.
  std::vector<std::pair<int, ValueId>> Writes;
};

class Graph {
public:
  /// Takes a `job.Job`. Then each of its files is added in turn, and then `finish` is called.
  explicit Graph(Json Job);
  void addFile(Json Described, Json Slice);
  void finish();

  std::vector<Value> Values;
  std::vector<Object> Objects;
  std::vector<Store> Stores;
  std::vector<File> Files;

private:
  /// A `job.Function`, `job.Import` or `job.Variable`.
  struct Symbol {
    enum { Function, Import, Own, Constant, Foreign } Kind;
    int Parameters = 0;
    bool IsEntry = false, Duplicates = false;
    std::vector<int> Effects{Escaped};
  };

  ValueId fresh();
  ValueId address(Object::Origin Kind, int Number);
  ValueId slot(int Function, int Position);
  ValueId derive(ValueId Made, decltype(Value::Kind) Kind, ValueId From);
  void copy(ValueId From, ValueId To);
  void affect(ValueId Pointer, int Effects);
  void define(ValueId Made, const std::vector<Json> &Definition);
  void addCall(const std::vector<Json> &Row, const std::vector<Json> &Sites);
  void call(const Symbol &Callee, int Index, const std::vector<ValueId> &Arguments, ValueId Result);
  ValueId own(Json Number) const {
    return Number.number() == None ? None : First + Number.number();
  }

  std::vector<Symbol> Symbols;
  std::map<std::tuple<Object::Origin, int, int>, ValueId> Addresses;
  std::map<std::pair<int, int>, ValueId> Slots;
  /// Of the file that is being added: its first value, and the job's index of each of its symbols.
  ValueId First = 0;
  std::vector<int> Names;
};

} // namespace bulkhead
