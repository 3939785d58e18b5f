#include "Graph.h"

#include <algorithm>

namespace bulkhead {

Graph::Graph(Json Job) {
  for (Json Row : Job["symbols"].items()) {
    std::vector<Json> Parts = Row.items();
    if (Parts[0].text() == "Function") {
      Symbols.push_back({Symbol::Function, int(Parts[1].number()), Parts[2].isTrue()});
    } else if (Parts[0].text() == "Import") {
      Symbols.push_back({Symbol::Import, 0, false, Parts[2].isTrue(), Parts[1].numbers()});
    } else {
      std::string_view Kind = Parts[1].text();
      Symbols.push_back({Kind == "own"        ? Symbol::Own
                         : Kind == "constant" ? Symbol::Constant
                                              : Symbol::Foreign});
      if (Symbols.back().Kind != Symbol::Foreign)
        affect(address(Object::Symbol, Symbols.size() - 1), Parts[2].number());
    }
  }
}

ValueId Graph::fresh() {
  Values.emplace_back();
  return Values.size() - 1;
}

ValueId Graph::address(Object::Origin Kind, int Number) {
  int File = Kind == Object::Symbol ? None : Files.size() - 1;
  auto [It, New] = Addresses.try_emplace({Kind, File, Number}, Values.size());
  if (New) {
    bool IsConstant = Kind == Object::Symbol && Symbols[Number].Kind != Symbol::Own;
    Objects.push_back({Kind, File, Number, fresh(), IsConstant});
    Values.back().Kind = Value::Address;
  }
  return It->second;
}

/// A function's parameter, or for `None` its result.
ValueId Graph::slot(int Function, int Position) {
  auto [It, New] = Slots.try_emplace({Function, Position}, Values.size());
  return New ? fresh() : It->second;
}

ValueId Graph::derive(ValueId Made, decltype(Value::Kind) Kind, ValueId From) {
  Values[Made].Kind = Kind;
  copy(From, Made);
  return Made;
}

void Graph::copy(ValueId From, ValueId To) {
  if (From != None && To != None) {
    Values[To].Operands.push_back(From);
    Values[From].Users.push_back(To);
  }
}

void Graph::affect(ValueId Pointer, int Effects) {
  if (Pointer != None)
    Values[Pointer].Effects |= Effects;
}

void Graph::define(ValueId Made, const std::vector<Json> &Definition) {
  std::string_view Kind = Definition[0].text();
  if (Kind == "symbol" && Symbols[Names[Definition[1].number()]].Kind != Symbol::Foreign) {
    copy(address(Object::Symbol, Names[Definition[1].number()]), Made);
  } else if (Kind == "local") {
    copy(address(Object::Local, Definition[1].number()), Made);
  } else if (Kind == "parameter") {
    copy(slot(Names[Definition[1].number()], Definition[2].number()), Made);
  } else if (Kind == "offset" && own(Definition[1]) != None) {
    derive(Made, Value::Offset, own(Definition[1]));
    if (!Definition[2].isNull())
      Values[Made].Amount = Definition[2].number();
  } else if (Kind == "load" && own(Definition[1]) != None) {
    derive(Made, Value::Load, own(Definition[1]));
  } else if (Kind == "either") {
    for (Json Choice : Definition[1].items())
      copy(own(Choice), Made);
  } else if (Kind != "result") {
    Values[Made].IsOutside = true;
  }
}

void Graph::call(const Symbol &Callee, int Index, const std::vector<ValueId> &Arguments,
                 ValueId Result) {
  for (int Position = 0; Position < int(Arguments.size()); ++Position)
    if (Position < Callee.Parameters)
      copy(Arguments[Position], slot(Index, Position));
    else
      affect(Arguments[Position],
             Callee.Effects[std::min<int>(Position, Callee.Effects.size() - 1)]);
  if (Callee.Kind == Symbol::Function)
    copy(slot(Index, None), Result);
  else if (Result != None)
    Values[Result].IsOutside = true;
}

/// `Row` has a call's number, callee, site, pointer, arguments, result and allocation.
void Graph::addCall(const std::vector<Json> &Row, const std::vector<Json> &Sites) {
  File::Call Made{int(Row[0].number()), int(Row[2].number()), own(Row[3]), {}};
  for (Json Argument : Row[4].items())
    Made.Arguments.push_back(own(Argument));
  Files.back().Calls.push_back(Made);
  ValueId Result = own(Row[5]);
  std::vector<int> Callees =
      Made.Site == None ? std::vector{Names[Row[1].number()]} : Sites[Made.Site].numbers();
  if (Callees.empty())
    return call({Symbol::Import}, None, Made.Arguments, Result);
  if (Row[6].number() == None) {
    for (int Callee : Callees)
      call(Symbols[Callee], Callee, Made.Arguments, Result);
    return;
  }
  ValueId Memory = address(Object::Allocation, Row[6].number());
  copy(Memory, Result);
  if (Symbols[Callees[0]].Duplicates && !Made.Arguments.empty() && Made.Arguments[0] != None) {
    ValueId Original = derive(fresh(), Value::Offset, Made.Arguments[0]);
    Stores.push_back(
        {derive(fresh(), Value::Offset, Memory), derive(fresh(), Value::Load, Original)});
  }
}

void Graph::addFile(Json Described, Json Slice) {
  Files.emplace_back();
  Names = Described["symbols"].numbers();
  First = Values.size();
  std::vector<Json> Definitions = Slice["values"].items(), Sites = Described["sites"].items();
  Values.resize(First + Definitions.size());
  for (size_t Number = 0; Number < Definitions.size(); ++Number)
    define(First + Number, Definitions[Number].items());
  for (Json Row : Slice["stores"].items()) {
    std::vector<Json> Pair = Row.items();
    if (own(Pair[0]) == None)
      affect(own(Pair[1]), Escaped);
    else if (own(Pair[1]) != None)
      Stores.push_back({own(Pair[0]), own(Pair[1])});
  }
  for (Json Row : Slice["returns"].items())
    copy(own(Row.items()[1]), slot(Names[Row.items()[0].number()], None));
  for (Json Leaked : Slice["leaks"].items())
    affect(own(Leaked), Escaped);
  for (Json Row : Slice["calls"].items())
    addCall(Row.items(), Sites);
  for (Json Row : Slice["writes"].items())
    Files.back().Writes.push_back({Row.items()[0].number(), own(Row.items()[1])});
}

void Graph::finish() {
  for (int Index = 0; Index < int(Symbols.size()); ++Index) {
    if (!Symbols[Index].IsEntry)
      continue;
    for (int Position = 0; Position < Symbols[Index].Parameters; ++Position) {
      ValueId Parameter = slot(Index, Position);
      Values[Parameter].IsOutside = true;
    }
    affect(slot(Index, None), Escaped);
  }
}

} // namespace bulkhead
