"""Linux's tables stay right. The files are read back through a linker and binutils."""

import re
import struct
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import stray_bytes
from bulkhead_policy.errors import BulkheadError
from bulkhead_rewriter import elf, profiles
from bulkhead_rewriter.program import Program
from bulkhead_rewriter.rewrite import rewrite, rewrite_file

pytestmark = pytest.mark.slow

PKS = profiles.load("pks")
BASE = 0xFFFFFFFF81000000
MACROS = r"""
.macro row section, contents:vararg
.pushsection \section, "a"
\contents
.popsection
.endm
.macro orc offset
.Lorc\@:
row .orc_unwind_ip, .long .Lorc\@ - .
row .orc_unwind, .short \offset, 0, (\offset != 0) & 5
.endm
.section .modinfo, "a"
.asciz "name=m"
.text
.globl f
.type f, @function
f:
"""


def link(path, *flags):
    linked = path.with_suffix(".linked")
    command = ["ld", "-q", "-e", "f", f"-Ttext={BASE:#x}", "-z", "noexecstack", *flags]
    subprocess.run([*command, path, "-o", linked], check=True)
    return linked


class Result:
    """A function, rewritten as a module and then linked, or linked and rewritten as a kernel."""

    def __init__(self, build, code, kernel=False, flags=()):
        old = build(f"{MACROS}{code}\n.size f, . - f\n.skip 200, 0xcc")
        new = old.with_suffix(".new")
        self.outcome = rewrite_file(link(old, *flags) if kernel else old, new, PKS)
        self.path = new if kernel else link(new, *flags)
        listing = subprocess.check_output(["objdump", "-d", self.path], text=True)
        lines = re.findall(r"^(\w+):\t[^\t]+\t(.*)", listing, re.MULTILINE)
        self.text = {int(address, 16): " ".join(text.split()) for address, text in lines}
        self.methods = [finding.method or finding.reason for finding in self.outcome.findings]

    def section(self, name):
        with self.path.open("rb") as stream:
            section = ELFFile(stream).get_section_by_name(name)
            return section["sh_addr"], section.data()

    def places(self, name):
        start, data = self.section(name)
        offsets = struct.unpack(f"<{len(data) // 4}i", data)
        return [start + 4 * index + offset for index, offset in enumerate(offsets)]

    def frame_size(self, address):
        rows = zip(
            self.places(".orc_unwind_ip"),
            struct.iter_unpack("<hi", self.section(".orc_unwind")[1]),
            strict=True,
        )
        return max(row for row in rows if row[0] <= address)[1][0]


both = pytest.mark.parametrize("kernel", [False, True], ids=["module", "vmlinux"])


@both
def test_a_lock_prefix_is_followed(build, kernel):
    code = "1: lock orl $0x300f, (%rdi); ret\nrow .smp_locks, .long 1b - ."
    result = Result(build, code, kernel)
    (place,) = result.places(".smp_locks")
    assert result.methods == ["trampoline"]
    assert re.fullmatch(r"lock or %\w+,\(%rdi\)", result.text[place])


@both
def test_a_jump_to_the_return_thunk_is_followed(build, kernel):
    code = "orb $0x30, (%rdi); 1: jmp thunk\nrow .return_sites, .long 1b - ."
    result = Result(build, code, kernel, [f"--defsym=thunk={BASE + 0x8000:#x}"])
    (place,) = result.places(".return_sites")
    assert result.methods == ["trampoline"]
    assert place > BASE + 8
    assert result.text[place].startswith(f"jmp {BASE + 0x8000:x}")


@pytest.mark.parametrize("table", [".retpoline_sites", ".call_sites"])
def test_a_listed_call_goes_by_way_of_a_stub(build, table):
    code = f"1: call thunk; ret\nrow {table}, .long 1b - ."
    result = Result(build, code, True, [f"--defsym=thunk={BASE + 0x300F + 5:#x}"])
    (place,) = result.places(table)
    stub = int(result.text[BASE].split()[1], 16)
    assert result.methods == ["stub"]
    assert result.text[stub].startswith(f"jmp {BASE + 0x300F + 5:x}")
    # Linux must find the branch to the retpoline, and only a call to track its depth.
    assert place == (stub if table == ".retpoline_sites" else BASE)


FAULTING = """{}; 2: ret
row __ex_table, .long 1b - ., 2b - ., 0"""


def test_an_instruction_with_a_handler_is_followed(build):
    result = Result(build, FAULTING.format("1: movb $15, 0x1000(%rdi); 3: xor %al, (%rsi)"))
    place, handler, _ = result.places("__ex_table")
    assert result.methods == ["trampoline"]
    assert place > handler
    assert (result.text[place], result.text[handler]) == ("movb $0xf,0x1000(%rdi)", "ret")


@both
def test_an_instruction_with_a_handler_is_never_split(build, kernel):
    result = Result(build, FAULTING.format("1: movl $0x300f, (%rdi)"), kernel)
    assert len(result.outcome.left) == 1
    assert result.text[result.places("__ex_table")[0]] == "movl $0x300f,(%rdi)"


def test_a_handler_keeps_a_register_alive(build):
    code = "orl $0x300f, (%rdi); 1: mov (%rsi), %edx; mov $1, %eax; mov $1, %ecx"
    assert "push %rax" in Result(build, FAULTING.format(code)).text.values()
    assert "push %rax" not in Result(build, code + "; ret").text.values()


@both
def test_orc_describes_each_instruction_of_a_trampoline(build, kernel):
    # vmlinux has no room for more rows, but for those that repeat the one before.
    code = (
        "orc 8; push %rbp\n"
        + "orc 16; cld\n" * 8
        + "orl $0x300f, (%rdi); pop %rbp; orc 8; ret; orc 0"
    )
    result = Result(build, code, kernel)
    sizes = [(text.split()[0], result.frame_size(at)) for at, text in result.text.items()]
    assert [pair for pair in sizes if pair[0] not in ("int3", "cld")] == [
        *(("push", 8), ("jmp", 16), ("pop", 16), ("ret", 8)),
        *(("push", 16), ("mov", 24), ("not", 24), ("or", 24), ("pop", 24), ("jmp", 16)),
    ]
    assert sizes[-1] == ("int3", 0)


@both
def test_a_constant_is_pushed_when_no_register_is_free(build, kernel):
    code = "orc 8; cld\n" * 8 + "pushq $0x300f; orc 16; lea 8(%rsp), %rsp; orc 8; ret; orc 0"
    result = Result(build, code, kernel)
    sizes = [(text.split()[0], result.frame_size(at)) for at, text in result.text.items()]
    assert result.methods == ["trampoline"]
    assert {("push", 16), ("mov", 24), ("pop", 24), ("jmp", 16)} <= set(sizes)


@both
@pytest.mark.parametrize("site", [".byte 0x0f, 0x1f, 0x44, 0, 0", "jmp 2f"])
def test_a_jump_label_is_clean_both_off_and_on(build, kernel, site):
    code = f"1: {site}; .skip 0x10f, 0xfc; 2: ret\nrow __jump_table, .long 1b - ., 2b - ., 0, 0"
    result = Result(build, code, kernel)
    place, stub = result.places("__jump_table")[:2]
    assert result.methods == ["stub"]
    assert result.text[stub].startswith(f"jmp {BASE + 0x114:x}")
    assert result.text[place].startswith(f"jmp {stub:x}" if "jmp" in site else "nop")


ALTERNATIVE = """1: {}; 2: {}; ret
.pushsection .altinstr_replacement, "ax"; 3: {}; 4: .popsection
row .altinstructions, .long 1b - ., 3b - .
row .altinstructions, .byte 0, 0, 2b - 1b, 4b - 3b
"""


@both
def test_a_hit_that_an_alternative_would_make_is_removed(build, kernel):
    result = Result(build, ALTERNATIVE.format("nop; nop", "xor %dl, %bl", "mov $15, %al"), kernel)
    assert [(each.hit.latent, each.method) for each in result.outcome.findings] == [
        (True, "encoding")
    ]
    assert result.section(".text")[1][:4] == bytes.fromhex("90 90 32 da")


def test_a_call_in_a_replacement_is_clean_where_it_is_copied_to(build):
    code = ALTERNATIVE.format(".skip 5, 0x90", ".skip 0x10e, 0xfc", "call 5f") + "5: ret"
    result = Result(build, code, kernel=True)
    call = result.text[result.section(".altinstr_replacement")[0]]
    assert result.methods == ["stub"]
    assert result.text[int(call.split()[1], 16)].startswith(f"jmp {BASE + 0x114:x}")


PARAVIRTUAL = """1: call *8(%rip); 2: .fill {}, 1, 0xfc
.pushsection .altinstr_replacement, "ax"; 3: call placeholder; 4: .popsection
row .altinstructions, .long 1b - ., 3b - .
row .altinstructions, .byte 0x75, 0, 2, 0, 2b - 1b, 4b - 3b
"""


@pytest.mark.parametrize("where", ["copied", "in place"])
def test_a_paravirtual_call_keeps_its_placeholders_target(build, where):
    # Linux adds the distance from that target to the real one. 0x300f would be a wrmsr.
    gap, flags = 0x300F - 7, []
    if where == "in place":
        gap, flags = 0, [f"--section-start=.altinstr_replacement={BASE + 12 - 5 + 0xCFF1:#x}"]
    code = PARAVIRTUAL.format(0) + PARAVIRTUAL.format(gap) + "placeholder: ret"
    result = Result(build, code, kernel=True, flags=flags)
    start, rows = result.section(".altinstructions")
    for at in (4, 18):
        call = result.text[start + at + struct.unpack_from("<i", rows, at)[0]]
        assert call.startswith(f"call {BASE + 12 + gap:x}")
    assert result.methods == ["target"] * (where == "in place")
    assert stray_bytes.searched(result.path) == set()


def test_nothing_moves_out_of_an_alternative(build):
    result = Result(build, ALTERNATIVE.format(".skip 5, 0x90", "cld", "mov $0x300f, %eax"))
    assert set(result.methods) == {"it is an alternative"}


def test_a_static_call_is_clean_as_a_nop(build):
    code = "mov $0x010f0000, %eax; 1: call f; ret\nrow .static_call_sites, .long 1b - ., 0"
    result = Result(build, code)
    place, text = result.places(".static_call_sites")[0] - BASE, result.section(".text")[1]
    assert text[place] == 0xE8
    assert stray_bytes.search(text[:place] + bytes.fromhex("0f1f440000") + text[place + 5 :]) == {}


def test_what_an_unknown_table_lists_stays(build):
    result = Result(build, "cld; 1: mov $0x300f, %eax; ret\nrow .new_sites, .long 1b - .")
    assert result.methods == [".new_sites lists the instruction"]


def test_a_hit_between_two_sections_goes(build):
    code = 'f: and $15, %eax\n.section .text.b, "ax"\nxor %al, (%rdi); ret'
    outcome = rewrite("m", build(code).read_bytes(), PKS)
    assert [finding.method for finding in outcome.findings] == ["padding"]


USES = ["mov $far, %rdi; ret", "cmpq $far, 8(%rdi); ret"]
USES += [f"{branch} *far(,%{index},8)" for branch in ("jmp", "call") for index in ("rax", "rbp")]


@pytest.mark.parametrize("code", USES)
def test_a_kernel_is_clean_wherever_kaslr_puts_it(build, code):
    # Its second byte is 0f, and one offset in eight makes the third 30.
    result = Result(
        build, code + "\n.data\n.skip 0xf40\nfar:\n.text", True, ["-Tdata=0xffffffff81b00000"]
    )
    assert [(each.hit.latent, bool(each.method)) for each in result.outcome.findings] == [
        (True, True)
    ]
    listing = subprocess.check_output(["readelf", "-rW", result.path], text=True)
    ((place, addend),) = re.findall(r"(\w+) +\w+ R_X86_64_32S .* ([-+] \w+)", listing)
    at, text = int(place, 16) - BASE, result.section(".text")[1]
    (value,) = struct.unpack_from("<I", text, at)
    assert value == 0x81B00000 + int(addend.replace(" ", ""), 16)
    for slide in range(0, 0x3E000000, 2 << 20):
        assert (
            stray_bytes.search(text[:at] + struct.pack("<I", value + slide) + text[at + 4 :]) == {}
        )


@pytest.mark.parametrize("code", USES)
def test_a_module_is_clean_with_its_kernels_addresses(build, code):
    kernel = build(f"{MACROS}mov $f, %rax; .data; .skip 0xf40; .globl far; far:")
    kernel = Program(elf.Elf(link(kernel, "-Tdata=0xffffffff81b00000").read_bytes()))
    module = build(f"{MACROS}{code}\n.size f, . - f").read_bytes()
    assert rewrite("m", module, PKS).findings == []
    assert [bool(each.method) for each in rewrite("m", module, PKS, kernel).findings] == [True]


def test_a_stripped_kernel_is_refused(build):
    kernel = link(build(f"{MACROS}mov $0x300f, %eax"))
    subprocess.run(["strip", kernel], check=True)
    with pytest.raises(BulkheadError, match="Give it unstripped"):
        rewrite("vmlinux", kernel.read_bytes(), PKS)
