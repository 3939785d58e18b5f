// A QEMU TCG plugin that lists the calls and far-reaching jumps that start or end in a module.
//
//   -plugin trace.so,modules=FIRST_MODULE_ADDRESS,load=ADDRESS,out=FILE
//
// Each line of FILE is "LOADS FROM TO" in hex. LOADS counts the runs of the code at `load`, which
// tells the reader what a reused module address held at the time. TO is the next code that the CPU
// ran, unless the branch names its target. So for an indirect one, it is an entry point of the
// kernel where an interrupt or a fault came between.
// The state has no lock: use one TCG thread.

#include "QemuPlugin.h"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace {

constexpr uint64_t KernelStart = 0xffffffff80000000;

uint64_t ModulesStart, LoadMarker, Loads;
std::FILE *Out;
/// For each CPU, the branch that it has just run, or 0.
std::array<uint64_t, 256> Pending;
std::set<std::array<uint64_t, 3>> Seen;
/// Of each unconditional direct branch.
std::map<uint64_t, uint64_t> Targets;

bool isPrefix(uint8_t Byte) {
  bool IsRex = (Byte & 0xf0) == 0x40;
  return IsRex || Byte == 0x2e || Byte == 0x3e || Byte == 0x66 || Byte == 0xf2;
}

// Returns are left out, and so are 8-bit jumps, which cannot reach another module.
bool isCallOrJump(const Instruction *I) {
  const auto *Byte = static_cast<const uint8_t *>(qemu_plugin_insn_data(I));
  const uint8_t *End = Byte + qemu_plugin_insn_size(I);
  while (Byte != End && isPrefix(*Byte))
    ++Byte;
  if (End - Byte < 2)
    return false;
  unsigned Operation = Byte[1] >> 3 & 7;
  bool Direct = Byte[0] == 0xe8 || Byte[0] == 0xe9;
  bool Conditional = Byte[0] == 0x0f && (Byte[1] & 0xf0) == 0x80;
  bool Indirect = Byte[0] == 0xff && (Operation == 2 || Operation == 4);
  return Direct || Conditional || Indirect;
}

void onBranch(unsigned Cpu, void *Address) { Pending[Cpu] = reinterpret_cast<uint64_t>(Address); }

void onBlock(unsigned Cpu, void *Address) {
  uint64_t From = std::exchange(Pending[Cpu], 0), To = reinterpret_cast<uint64_t>(Address);
  Loads += To == LoadMarker;
  // Modules never share a page.
  bool MayCross = From && (From >= ModulesStart || To >= ModulesStart) && From >> 12 != To >> 12;
  // Written at once, so that the record does not rest on QEMU's heap staying intact until exit.
  if (!MayCross || !Seen.insert({Loads, From, To}).second)
    return;
  if (auto Named = Targets.find(From); Named != Targets.end())
    To = Named->second;
  std::fprintf(Out, "%" PRIx64 " %" PRIx64 " %" PRIx64 "\n", Loads, From, To);
}

void noteTarget(const Instruction *Branch) {
  const auto *Bytes = static_cast<const uint8_t *>(qemu_plugin_insn_data(Branch));
  uint64_t Address = qemu_plugin_insn_vaddr(Branch);
  int32_t Distance;
  Targets.erase(Address);
  if (Bytes[0] != 0xe8 && Bytes[0] != 0xe9)
    return;
  std::memcpy(&Distance, Bytes + 1, sizeof(Distance));
  Targets[Address] = Address + 1 + sizeof(Distance) + Distance;
}

void onTranslate(uint64_t, Block *B) {
  uint64_t Start = qemu_plugin_tb_vaddr(B);
  if (Start < KernelStart)
    return;
  qemu_plugin_register_vcpu_tb_exec_cb(B, onBlock, NoRegisters, reinterpret_cast<void *>(Start));
  // Any branch ends its block.
  Instruction *Last = qemu_plugin_tb_get_insn(B, qemu_plugin_tb_n_insns(B) - 1);
  if (!isCallOrJump(Last))
    return;
  noteTarget(Last);
  qemu_plugin_register_vcpu_insn_exec_cb(Last, onBranch, NoRegisters,
                                         reinterpret_cast<void *>(qemu_plugin_insn_vaddr(Last)));
}

void onExit(uint64_t, void *) { std::fflush(Out); }

} // namespace

int qemu_plugin_install(uint64_t Id, const void *, int Count, char **Arguments) {
  std::map<std::string, std::string> Options;
  for (int I = 0; I < Count; ++I) {
    std::string Argument = Arguments[I];
    size_t Equals = Argument.find('=');
    Options[Argument.substr(0, Equals)] = Argument.substr(Equals + 1);
  }
  ModulesStart = std::stoull(Options.at("modules"), nullptr, 16);
  LoadMarker = std::stoull(Options.at("load"), nullptr, 16);
  Out = std::fopen(Options.at("out").c_str(), "w");
  if (!Out)
    return 1;
  qemu_plugin_register_vcpu_tb_trans_cb(Id, onTranslate);
  qemu_plugin_register_atexit_cb(Id, onExit, nullptr);
  return 0;
}
