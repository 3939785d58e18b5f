"""The monitor's emulation of stores, built in user space, against this machine's CPU."""

import ctypes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import monitor_library

SOURCE = r"""
#include "entry/emulate.c"
#include <sys/mman.h>
struct state { u64 ax, cx, flags, memory; };
void run(const u8 *code, int length, struct state *s) {
  static u8 *page;
  page = page ?: mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, length);
  page[length] = 0xc3;
  asm volatile("lea -128(%%rsp), %%rsp; push %2; popf; call *%3; pushf; pop %2;"
               "lea 128(%%rsp), %%rsp"
               : "+a"(s->ax), "+c"(s->cx), "+d"(s->flags) : "S"(page), "D"(&s->memory) : "memory");
}
int foresee(int rex, int opcode, int modrm, int number, int size, struct state *s) {
  struct bulkhead_store store = { .address = (long)&s->memory, .size = size, .insn = {
    .rex_prefix = { {rex}, !!rex }, .opcode = { {opcode} }, .modrm = { {modrm}, 1 },
    .immediate = { {number} } } };
  struct pt_regs regs = { s->ax, { s->cx }, .flags = s->flags };
  struct bulkhead_effect effect;
  if (!bulkhead_foresee(&store, &regs, &effect)) return 0;
  memcpy(&s->memory, &effect.new, size);
  *s = (struct state){ effect.regs.ax, effect.regs.others[0], effect.regs.flags, s->memory };
  return 1;
}
"""
CF, PF, AF, ZF, SF, OF = 1, 4, 0x10, 0x40, 0x80, 0x800
ALL = CF | PF | AF | ZF | SF | OF
#: Each opcode for a word, what its ModR/M byte must name, and the flags that the manual defines.
FORMS = [
    *((bytes([8 * n + 1]), None, ALL & ~AF if n in (1, 4, 6) else ALL) for n in range(7)),
    *(
        (bytes([op]), n, ALL & ~AF if n in (1, 4, 6) else ALL)
        for op in (0x81, 0x83)
        for n in range(7)
    ),
    *((opcode, None, ALL) for opcode in (b"\x87", b"\x89", b"\x0f\xb1", b"\x0f\xc1")),
    *((bytes([op]), n, ALL) for op, n in ((0xC7, 0), (0xF7, 2), (0xF7, 3), (0xFF, 0), (0xFF, 1))),
    *((bytes([0x0F, opcode]), None, CF | ZF) for opcode in (0xAB, 0xB3, 0xBB)),
    *((b"\x0f\xba", n, CF | ZF) for n in (5, 6, 7)),
]
EDGES = [edge % 2**64 for n in (0, 7, 8, 15, 16, 31, 32, 63) for edge in (2**n, 2**n - 1, -(2**n))]
WORDS = st.sampled_from(EDGES) | st.integers(0, 2**64 - 1)
State = ctypes.c_uint64 * 4


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return monitor_library.load(SOURCE, tmp_path_factory.mktemp("emulate"))


@settings(max_examples=30)
@given(
    ax=WORDS, cx=WORDS, memory=WORDS, number=WORDS, flags=st.integers(0, ALL), same=st.booleans()
)
def test_each_store_does_what_the_cpu_does(library, ax, cx, memory, number, flags, same):
    for (word, kind, defined), size in ((form, size) for form in FORMS for size in (1, 2, 4, 8)):
        is_bit, is_short = defined == CF | ZF, word in (b"\x83", b"\x0f\xba")
        if size == 1 and (is_bit or is_short):
            continue
        opcode = word[:-1] + bytes([word[-1] - (size == 1)])
        width = 1 if is_short else min(size, 4) if word in (b"\x81", b"\xc7") else 0
        immediate, rex = number.to_bytes(8, "little")[:width], 0x48 * (size == 8)
        # %cx, and for a byte %ch too. A bit's number must not lead out of the word.
        for register in [kind] if kind is not None else [1, 5] if size == 1 else [1]:
            start = (memory if same else ax, cx % (8 * size) if is_bit else cx, flags & ALL, memory)
            real, emulated, modrm = State(*start), State(*start), register << 3 | 7
            prefix = {2: b"\x66", 8: b"\x48"}.get(size, b"")
            code = prefix + opcode + bytes([modrm]) + immediate
            library.run(code, len(code), real)
            signed = int.from_bytes(immediate, "little", signed=True)
            as_word = int.from_bytes(opcode, "little")
            assert library.foresee(rex, as_word, modrm, signed, size, emulated)
            real[2], emulated[2] = real[2] & defined, emulated[2] & defined
            assert list(emulated) == list(real), code.hex()


@pytest.mark.parametrize(("opcode", "kind"), [(0xD1, 4), (0x81, 7), (0x03, 1), (0x940F, 0)])
def test_any_other_is_left_to_the_cpu(library, opcode, kind):
    assert not library.foresee(0, opcode, kind << 3 | 7, 0, 4, State())
