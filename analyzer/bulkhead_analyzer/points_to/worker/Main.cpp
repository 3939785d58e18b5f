// The points-to worker: `bulkhead-points-to SECONDS BYTES`. Its input is a line with a `job.Job`,
// and a line with the pointer slice of each file. Its output is a `job.Answer`.
//
// SVF has global state, its own copy of z3 and its own licence, and may crash. So it stays out of
// the analyzer's process.

#include "Escapes.h"
#include "Pruning.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <set>
#include <sys/resource.h>

using namespace bulkhead;
using std::to_string;

namespace {

void limit(int Kind, rlim_t Wanted) {
  rlimit Limits;
  getrlimit(Kind, &Limits);
  Limits.rlim_cur = std::min(Wanted, Limits.rlim_max);
  setrlimit(Kind, &Limits);
}

std::unique_ptr<cJSON, void (*)(cJSON *)> readLine() {
  std::string Line;
  std::getline(std::cin, Line);
  cJSON *Parsed = cJSON_ParseWithLength(Line.data(), Line.size());
  if (!Parsed) {
    std::cerr << "the input is damaged, or too large for the memory\n";
    std::exit(1);
  }
  return {Parsed, cJSON_Delete};
}

template <typename Texts> std::string joined(const Texts &Items, const char *Brackets = "[]") {
  std::string All;
  for (const std::string &Item : Items)
    All += (All.empty() ? "" : ",") + Item;
  return Brackets[0] + All + Brackets[1];
}

/// Inlining gives one line several pointers, and all of them have to be private.
class Verdicts {
public:
  void add(const std::string &Key, bool IsPrivate) { (IsPrivate ? Private : Others).insert(Key); }

  std::string json() {
    for (const std::string &Key : Others)
      Private.erase(Key);
    return joined(Private);
  }

private:
  std::set<std::string> Private, Others;
};

std::string staying(const Graph &G, const Escapes &Found, Object::Origin Kind, int File) {
  std::vector<std::string> Numbers;
  for (ObjectId Index = 0; Index < int(G.Objects.size()); ++Index)
    if (const Object &O = G.Objects[Index]; O.Kind == Kind && O.File == File && Found.stays(Index))
      Numbers.push_back(to_string(O.Number));
  return joined(Numbers);
}

std::string fileAnswer(const Graph &G, const Escapes &Found, int Index) {
  Verdicts Writes, Passes;
  std::map<int, std::set<std::string>> Held;
  std::set<int> Unknown;
  for (auto [Number, Pointer] : G.Files[Index].Writes)
    Writes.add(to_string(Number), Found.isPrivate(Pointer));
  for (const File::Call &Made : G.Files[Index].Calls) {
    for (size_t Position = 0; Position < Made.Arguments.size(); ++Position)
      Passes.add("[" + to_string(Made.Number) + "," + to_string(Position) + "]",
                 Found.isPrivate(Made.Arguments[Position]));
    if (Made.Site == None)
      continue;
    std::vector<ObjectId> Targets = Found.targets(Made.Pointer);
    std::set<std::string> &Symbols = Held[Made.Site];
    if (Targets.empty())
      Unknown.insert(Made.Site);
    for (ObjectId Target : Targets)
      if (G.Objects[Target].Kind == Object::Symbol)
        Symbols.insert(to_string(G.Objects[Target].Number));
  }
  std::vector<std::string> Sites;
  for (auto &[Site, Symbols] : Held)
    if (!Unknown.count(Site))
      Sites.push_back('"' + to_string(Site) + "\":" + joined(Symbols));
  return "{\"writes\":" + Writes.json() + ",\"passes\":" + Passes.json() +
         ",\"allocations\":" + staying(G, Found, Object::Allocation, Index) +
         ",\"locals\":" + staying(G, Found, Object::Local, Index) +
         ",\"sites\":" + joined(Sites, "{}") + "}";
}

} // namespace

int main(int Count, char **Arguments) {
  if (Count != 3)
    return 2;
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_CPU, std::stoull(Arguments[1]));
  limit(RLIMIT_DATA, std::stoull(Arguments[2]));
  std::ios::sync_with_stdio(false);
  auto Job = readLine();
  Graph G({Job.get()});
  for (Json Described : Json{Job.get()}["files"].items())
    G.addFile(Described, {readLine().get()});
  G.finish();
  removeEscaped(G);
  Solution Solved = solve(G);
  Escapes Found(G, Solved);
  std::vector<std::string> Files;
  for (int Index = 0; Index < int(G.Files.size()); ++Index)
    Files.push_back(fileAnswer(G, Found, Index));
  std::cout << "{\"files\":" << joined(Files)
            << ",\"variables\":" << staying(G, Found, Object::Symbol, None) << "}" << std::flush;
  std::_Exit(!std::cout);
}
