// The part of version 1 of QEMU's plugin interface that is used here. Debian has no header for it.
// A plugin is one file, which includes this once.

#include <cstddef>
#include <cstdint>

extern "C" {
struct Block;
struct Instruction;
using OnRun = void (*)(unsigned Cpu, void *Data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t Id, void (*)(uint64_t, Block *));
void qemu_plugin_register_vcpu_tb_exec_cb(Block *, OnRun, int Flags, void *Data);
void qemu_plugin_register_vcpu_insn_exec_cb(Instruction *, OnRun, int Flags, void *Data);
void qemu_plugin_register_vcpu_insn_exec_inline(Instruction *, int Operation, void *, uint64_t);
void qemu_plugin_register_atexit_cb(uint64_t Id, void (*)(uint64_t, void *), void *Data);
uint64_t qemu_plugin_tb_vaddr(const Block *);
size_t qemu_plugin_tb_n_insns(const Block *);
Instruction *qemu_plugin_tb_get_insn(const Block *, size_t Index);
uint64_t qemu_plugin_insn_vaddr(const Instruction *);
size_t qemu_plugin_insn_size(const Instruction *);
const void *qemu_plugin_insn_data(const Instruction *);
void qemu_plugin_outs(const char *Text);

int qemu_plugin_version = 1;
int qemu_plugin_install(uint64_t Id, const void *Info, int Count, char **Arguments);
}

constexpr int NoRegisters = 0, AddTo = 0;
