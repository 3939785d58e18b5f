// One file as the passes see it: its tables, and what the policy wants of it.

#ifndef BULKHEAD_UNIT_H
#define BULKHEAD_UNIT_H

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

#include <map>

namespace bulkhead {
using namespace llvm;

/// The monitor's gates. Only the second passes on arguments that lie on the stack.
constexpr StringLiteral Gate = "bulkhead_gate", WideGate = "bulkhead_gate_wide";

/// A part of the file that BULKHEAD_PLACEMENT names.
struct Placement {
  std::vector<std::string> Locals;
  /// For each site that needs a label, as `function:line`, the key of its class or else 0.
  std::map<std::string, int> Sites;
  /// The functions whose values are checked on every call.
  std::vector<std::string> Checked;
  /// The core's functions that keep their caller's rights, and those that they call by a gate.
  std::vector<std::string> Lent, Onward;
};

/// The fields of `bulkhead_site_label` in the monitor's labels.h that depend on the callee.
struct Allocator {
  int Memory, Size, Flags;
  /// The core's calls of it get a label only where the policy asks for one.
  bool OnDemand;
};

/// One of the `locks` in knowledge.toml.
struct Lock {
  std::vector<std::string> Take, Give, Fallible = {};
  std::map<std::string, int> HandedTo = {};
  bool ByResult = false;
};

/// The file that BULKHEAD_KNOWLEDGE names.
struct Knowledge {
  std::map<std::string, Allocator> Allocators;
  std::vector<Lock> Locks;
  uint64_t LargestLocal = 0;
  /// The functions that any module may call.
  std::vector<std::string> Open;
  /// The structs in the policy's classes that have pointers to data.
  std::vector<std::string> Exposed;
  /// The build makes BTF of the debug info.
  bool KeepsTypes = false;
};

class Unit {
public:
  explicit Unit(Module &M);
  ~Unit();

  Constant *string(StringRef Text);
  /// Adds a record that is kept even if nothing refers to it.
  GlobalVariable *record(StringRef Section, ArrayRef<Constant *> Fields);
  /// Adds a record for the monitor to fill in, which is dropped if nothing refers to it.
  GlobalVariable *blank(StringRef Section, ArrayRef<Constant *> Fields);
  const Placement &placementOf(StringRef Path) const;
  const Placement &placement() const { return placementOf(M.getSourceFileName()); }
  bool isModule() const;
  /// The core's functions that a module must call through a gate.
  StringSet<> gatedFunctions();
  /// Whether a rule checks a function's values, so that each call has to reach the monitor.
  bool isChecked(const Value &F) const { return is_contained(placement().Checked, F.getName()); }

  const Allocator *asAllocator(const Function *F) const;
  /// Whether a struct lies in a class. The file notes its name, to be compiled again if that
  /// changes.
  bool isExposed(StringRef Struct);

  /// At least as many bytes as some arguments take on the stack.
  template <typename Range> uint64_t stackBytes(Range Arguments, AttributeList Attributes) const {
    uint64_t InRegisters = 0, ByValue = 0, Index = 0;
    for (const Value *Argument : Arguments) {
      Type *Copied = Attributes.getParamByValType(Index++);
      uint64_t Size = M.getDataLayout().getTypeAllocSize(Copied ? Copied : Argument->getType());
      (Copied ? ByValue : InRegisters) += alignTo(Size, 8);
    }
    return ByValue + std::max<uint64_t>(InRegisters, 6 * 8) - 6 * 8;
  }

  Module &M;
  IRBuilder<> Build;
  Knowledge Kernel;
  DenseMap<const DIType *, Constant *> Shapes;

private:
  std::map<std::string, Placement> Files;
  StringMap<Constant *> Strings;
  std::map<std::string, bool> Asked;
  SmallVector<GlobalValue *> Records;
};

/// The loads that a pointer may have come from.
SmallVector<LoadInst *> loadsOf(Value *Pointer);

/// The address that a pointer was loaded from, chosen as the pointer is; null if it was not loaded.
class Sources {
public:
  Value *of(Value *Pointer);

private:
  DenseMap<Value *, Value *> Chosen;
};

/// It runs before the kernel's addresses are mapped, or in the entry code.
inline bool callsNothing(const Function &F) {
  return is_contained({".head.text", ".noinstr.text", ".cpuidle.text"}, F.getSection());
}

/// The name that a policy has for the struct that a type is, or is an array of.
std::string structName(const DIType *Type);

/// Replaces a call by one of a gate: `Narrow`, unless it has arguments on the stack.
CallInst *gateCall(Unit &U, CallInst &Call, StringRef Narrow);
/// These two take a call of assembly.
bool isPreemption(const CallBase &Call);
void gatePreemption(CallInst &Call);

/// The core's functions in this file that a module may run with its own rights.
SetVector<Function *> lentFunctions(Unit &U);
/// Whether it is a function that gives a lock back after a failure.
bool isRelease(const Value &F);

// Before optimisation.
void noteLocks(Unit &U);
void prepareSites(Unit &U);
void prepareCalls(Unit &U);
void markPointers(Unit &U, Function &F);
// After it.
void dropLockNotes(Unit &U, const SetVector<Function *> &Lent);
void listFiles(Unit &U);
void listVariables(Unit &U);
void listLocals(Unit &U, Function &F);
void listSites(Unit &U, Function &F);
void addTripwire(Unit &U, AllocaInst &Local);
void boundCopies(Unit &U, Function &F);
void routeCopies(Unit &U, Function &F);
void checkPointers(Unit &U);
void checkFollowing(Unit &U, Function &F);
void addQuickTwins(Unit &U);
void gateCalls(Unit &U);
void addStubs(Unit &U);
void moveVariables(Unit &U);

} // namespace bulkhead

#endif
