// A QEMU TCG plugin that counts instructions and writes of PKRS.
//
//   -plugin count.so,out=FILE
//
// At each marker of workload.c it adds a line to FILE: the kernel's instructions, those of user
// space, and the writes of PKRS, all since the boot. The state has no lock: use one TCG thread.

#include "../../tests/call_trace/QemuPlugin.h"

#include <cinttypes>
#include <cstdio>
#include <set>
#include <string_view>

namespace {

using namespace std::string_view_literals;

constexpr std::string_view Marker = "\x0f\x1f\x80"
                                    "BULK";
constexpr std::string_view Wrmsr = "\x0f\x30", SelectPkrs = "\xb9\xe1\x06\0\0"sv;
/// A plugin cannot read %ecx, so a wrmsr is one of PKRS if it follows `mov $0x6e1, %ecx` closely.
constexpr uint64_t MostBytesBetween = 32;

uint64_t Kernel, User, Writes;
std::set<uint64_t> Selections;
std::FILE *Out;

std::string_view bytes(const Instruction *I) {
  return {static_cast<const char *>(qemu_plugin_insn_data(I)), qemu_plugin_insn_size(I)};
}

// QEMU runs each further round of `rep movs` or `rep stos` as a block of its own.
bool isRepeated(std::string_view Code) {
  return Code.size() <= 3 && Code.find('\xf3') != Code.npos &&
         "\xa4\xa5\xaa\xab"sv.find(Code.back()) != Code.npos;
}

void onMarker(unsigned, void *) {
  std::fprintf(Out, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", Kernel, User, Writes);
  std::fflush(Out);
}

void onTranslate(uint64_t, Block *B) {
  for (size_t Index = 0; Index < qemu_plugin_tb_n_insns(B); ++Index) {
    Instruction *I = qemu_plugin_tb_get_insn(B, Index);
    uint64_t Address = qemu_plugin_insn_vaddr(I);
    std::string_view Code = bytes(I);
    if (Index || !isRepeated(Code))
      qemu_plugin_register_vcpu_insn_exec_inline(I, AddTo, Address >> 63 ? &Kernel : &User, 1);
    if (Code == Marker)
      qemu_plugin_register_vcpu_insn_exec_cb(I, onMarker, NoRegisters, nullptr);
    if (Code == SelectPkrs)
      Selections.insert(Address);
    if (Code == Wrmsr &&
        Selections.lower_bound(Address - MostBytesBetween) != Selections.lower_bound(Address))
      qemu_plugin_register_vcpu_insn_exec_inline(I, AddTo, &Writes, 1);
  }
}

} // namespace

int qemu_plugin_install(uint64_t Id, const void *, int Count, char **Arguments) {
  std::string_view Option = Count == 1 ? Arguments[0] : "", Key = "out=";
  if (Option.substr(0, Key.size()) != Key || !(Out = std::fopen(&Option[Key.size()], "w")))
    return 1;
  qemu_plugin_register_vcpu_tb_trans_cb(Id, onTranslate);
  return 0;
}
