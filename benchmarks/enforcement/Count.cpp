// A QEMU TCG plugin that counts instructions, and the slow ones among them by kind.
//
//   -plugin count.so -d plugin -D FILE
//
// At each marker of workload.c it adds a line to QEMU's log: `mark`, and NAME=COUNT for each kind,
// over all CPUs since the boot. The state has no lock: use one TCG thread.

#include "../../tests/call_trace/QemuPlugin.h"

#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace {

using namespace std::string_view_literals;

constexpr std::string_view Marker = "\x0f\x1f\x80"
                                    "BULK";
constexpr std::string_view SelectPkrs = "\xb9\xe1\x06\0\0"sv;
/// A plugin cannot read %ecx, so a wrmsr is one of PKRS if it follows `mov $0x6e1, %ecx` closely.
constexpr uint64_t MostBytesBetween = 32;

/// `cmp %r11, -32768(%rsp)` and `mov %rsi, -32712(%rsp)`, of the monitor's returns.S.
constexpr std::string_view CheckShadow = "\x4c\x39\x9c\x24\0\x80\xff\xff"sv;
constexpr std::string_view WriteShadow = "\x48\x89\xb4\x24\x38\x80\xff\xff";

enum Kind {
  Any,
  PkrsWrite,
  PkruWrite,
  OtherWrmsr,
  Rdmsr,
  Lsl,
  Invlpg,
  Cr3Load,
  OtherCrLoad,
  ShadowCheck,
  ShadowWrite,
  AcWrite,
  SystemCall,
  VmExit,
  Kinds
};
/// As events.py has them.
constexpr const char *Names[] = {"instructions",   "pkrs_writes",   "pkru_writes",   "other_wrmsr",
                                 "rdmsr",          "lsl",           "invlpg",        "cr3_loads",
                                 "other_cr_loads", "shadow_checks", "shadow_writes", "ac_writes",
                                 "system_calls",   "vm_exits"};
static_assert(std::size(Names) == Kinds);

uint64_t Counts[Kinds];
std::set<uint64_t> Selections;

std::string_view bytes(const Instruction *I) {
  return {static_cast<const char *>(qemu_plugin_insn_data(I)), qemu_plugin_insn_size(I)};
}

// QEMU runs each further round of `rep movs` or `rep stos` as a block of its own.
bool isRepeated(std::string_view Code) {
  return Code.size() <= 3 && Code.find('\xf3') != Code.npos &&
         "\xa4\xa5\xaa\xab"sv.find(Code.back()) != Code.npos;
}

bool isPrefix(char Byte) {
  return (Byte & 0xf0) == 0x40 || "\x26\x2e\x36\x3e\x64\x65\x66\x67"sv.find(Byte) != ""sv.npos;
}

std::optional<Kind> kindOf(std::string_view Code, uint64_t Address) {
  if (Code == CheckShadow || Code == WriteShadow)
    return Code == CheckShadow ? ShadowCheck : ShadowWrite;
  while (!Code.empty() && isPrefix(Code.front()))
    Code.remove_prefix(1);
  if (Code.size() < 2 || Code[0] != '\x0f')
    return {};
  uint8_t Next = Code.size() > 2 ? Code[2] : 0, Register = Next >> 3 & 7;
  // The kernel's own stac and clac are not ours, and a client is linked statically, further down.
  bool IsInLibrary = Address >> 32 && !(Address >> 63);
  switch (Code[1]) {
  case 0x05:
    return IsInLibrary ? std::optional(SystemCall) : std::nullopt;
  case 0x01:
    if (Next == 0xca || Next == 0xcb)
      return IsInLibrary ? std::optional(AcWrite) : std::nullopt;
    if (Next == 0xd8) // VMRUN
      return VmExit;
    if (Next == 0xef)
      return PkruWrite;
    return Register == 7 && Next < 0xc0 ? std::optional(Invlpg) : std::nullopt;
  case 0x03:
    return Lsl;
  case 0x22:
    return Register == 3 ? Cr3Load : OtherCrLoad;
  case 0x30:
    return Selections.lower_bound(Address - MostBytesBetween) != Selections.lower_bound(Address)
               ? PkrsWrite
               : OtherWrmsr;
  case 0x32:
    return Rdmsr;
  case 0x38: // INVPCID
    return Next == 0x82 ? std::optional(Invlpg) : std::nullopt;
  default:
    return {};
  }
}

void onMarker(unsigned, void *) {
  std::string Line = "mark";
  for (int K = 0; K < Kinds; ++K)
    Line += std::string(" ") + Names[K] + "=" + std::to_string(Counts[K]);
  qemu_plugin_outs((Line + "\n").c_str());
}

void onTranslate(uint64_t, Block *B) {
  for (size_t Index = 0; Index < qemu_plugin_tb_n_insns(B); ++Index) {
    Instruction *I = qemu_plugin_tb_get_insn(B, Index);
    uint64_t Address = qemu_plugin_insn_vaddr(I);
    std::string_view Code = bytes(I);
    if (Index || !isRepeated(Code))
      qemu_plugin_register_vcpu_insn_exec_inline(I, AddTo, &Counts[Any], 1);
    if (Code == Marker)
      qemu_plugin_register_vcpu_insn_exec_cb(I, onMarker, NoRegisters, nullptr);
    if (Code == SelectPkrs)
      Selections.insert(Address);
    if (std::optional<Kind> K = kindOf(Code, Address))
      qemu_plugin_register_vcpu_insn_exec_inline(I, AddTo, &Counts[*K], 1);
  }
}

} // namespace

int qemu_plugin_install(uint64_t Id, const void *, int, char **) {
  qemu_plugin_register_vcpu_tb_trans_cb(Id, onTranslate);
  return 0;
}
