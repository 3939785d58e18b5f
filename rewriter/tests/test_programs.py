"""Rewritten programs are run on this machine's CPU, beside the originals."""

import json
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stray_bytes
from bulkhead_rewriter import profiles
from bulkhead_rewriter.rewrite import rewrite_file
from bulkhead_rewriter.scan import scan_file

PKS = profiles.load("pks")
NAMES = [*["rax", "rbx", "rcx", "rdx", "rsi", "rbp"], *(f"r{number}" for number in range(8, 16))]
#: Runs the code from several states, and prints the registers, flags, red zone and memory.
HARNESS = """
.bss
.balign 16
memory: .skip 0x8000
state: .skip 256
.data
seed: .quad 88172645463325252
rounds: .long 8
.text
.globl _start
.type _start, @function
_start:
{load}
    lea memory+0x100(%rip), %rdi
    cmp %al, %bl
    mov %rax, -8(%rsp)
{code}
    mov %rax, state(%rip)
    mov -8(%rsp), %rax
    mov %rax, state+128(%rip)
    pushf
    pop %rax
    and $0x8c5, %eax
    mov %rax, state+136(%rip)
{store}
    mov $1, %eax; mov $1, %edi; lea memory(%rip), %rsi; mov $0x8100, %edx; syscall
    decl rounds(%rip)
    jnz _start
    mov $60, %eax; xor %edi, %edi; syscall
    ud2
.size _start, . - _start
"""
LOAD = "imul $1103515245, seed(%rip), %{0}; rol $17, %{0}; mov %{0}, seed(%rip)"

register = st.sampled_from(["eax", "ebx", "edx", "esi", "r8d", "r13d"])
wide = st.sampled_from(["rax", "rbx", "rdx", "rsi", "r9"])
operation = st.sampled_from(["add", "sub", "and", "or", "xor", "cmp", "test", "mov", "adc", "sbb"])
condition = st.sampled_from(["e", "ne", "b", "l", "ge", "s", "a"])
small = st.sampled_from([0x300F, 0x220F, 0x10F])
constant = small | st.sampled_from([0x300F00, 0x7F220F41, 0x300F1234, 0xF8010F, 0x10000F])


def line(template, *parts):
    return st.tuples(*parts).map(lambda values: template.format(*values))


def fillers(count):
    return f".rept {count // 4}; lea 1(%r15), %r15; .endr; .skip {count} % 4, 0x90"


#: By field. %rdi points to memory.
PLANTED = {
    "immediate": st.one_of(
        line("{} ${}, %{}", operation, constant, register | wide),
        line("{}l ${}, 8(%rdi)", operation, constant),
        line("{}w ${}, (%rdi)", operation, small),
        line("lock addq ${}, (%rdi)", constant),
        line("imul ${}, %{}, %edx", constant, register),
        line("movabs $0x300f1122220f3344, %{}", wide),
        line("cmpl ${}, -8(%rsp)", constant),
    ),
    "displacement": st.one_of(
        line("{} {}(%rdi), %{}", operation, small, register),
        line("{} %{}, {}(%rdi)", operation, wide, small),
        line("{0}l ${1}, {1}(%rdi)", operation, small),
        line("lea {}(%{},%{},4), %{}", constant, wide, wide, wide),
        line("movups {}(%rdi), %xmm1; movq %xmm1, %{}", small, wide),
    ),
    "branch": st.one_of(
        line("cmp %al, %dl; j{} 7f; {}; 7:", condition, st.just(fillers(0x10F))),
        line("jmp 7f; {}; 7:", st.just(fillers(0x10F))),
    ),
    "modrm": st.sampled_from(["orb $0x30, (%rdi)", "orl $0x22, (%rdi)"]),
    "sib": line("and $7, %ecx; {} 0x30(%rdi,%rcx), %{}", operation, register),
    "opcode": st.just("lea 16(%rdi), %rax; palignr $3, (%rax), %xmm6; movq %xmm6, %rax"),
    "span": st.one_of(
        line("and $15, %{}; xor %dl, %bl", register),
        line("mov 15(%rdi), %{}; add %eax, 8(%rdi)", register),
        line("cmp %al, %dl; j{} 7f; xor %al, %bl; {}; 7:", condition, st.just(fillers(13))),
    ),
}
ordinary = st.one_of(
    line("{} %{}, %{}", operation, register, register),
    line("cmp %eax, %edx; set{} %bl", condition),
    line("mov $5, %{}", register),
    line("adc %{}, 16(%rdi)", wide),
    st.sampled_from(["nop", "nopl 0(%rax)", ".p2align 4"]),
)


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def program(build, code):
    load = "\n".join(LOAD.format(name) for name in NAMES)
    store = "\n".join(f"mov %{n}, state+{8 * i}(%rip)" for i, n in enumerate(NAMES) if i)
    return build(HARNESS.format(load=load, code=code, store=store), link=())


def rewritten(path, profile=PKS):
    """Return the new program, which must be clean, and how each hit went."""
    new = path.with_name(path.name + ".new")
    outcome = rewrite_file(path, new, profile)
    assert outcome.left == []
    assert [hit for hit in scan_file(new, profile) if not hit.intended] == []
    return new, outcome.findings


@pytest.mark.slow
@pytest.mark.parametrize("field", PLANTED)
@settings(max_examples=12)
@given(st.data())
def test_planted_hits_go_and_the_results_stay(build, field, data):
    piece = st.tuples(
        st.lists(ordinary, max_size=2), PLANTED[field], st.lists(ordinary, max_size=2)
    )
    pieces = data.draw(st.lists(piece, min_size=2, max_size=4))
    code = "\n".join(text for before, hit, after in pieces for text in (*before, hit, *after))
    old = program(build, code)
    new, findings = rewritten(old)
    assert field in {finding.hit.field for finding in findings}
    assert stray_bytes.searched(new) == set()
    assert output(new) == output(old)


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("encoding", "and $15, %eax; xor %dl, %bl"),
        (
            "register",
            "mov %eax, %ecx; mov %ecx, (%rdi); xor %al, 1(%rdi); mov %edx, %ecx; mov $1, %esi",
        ),
        ("order", "and $15, %eax; .byte 0x22, 0x1f; mov %eax, %edx; cmp %eax, %edx"),
        ("target", f"jmp 7f; {fillers(0x10F)}; 7: nopl (%rax)"),
        ("padding", "mov $0x300f, %eax; nopl (%rax)"),
        ("stub", f"jmp 7f; {fillers(0x10F)}; 7:"),
        ("trampoline", "mov $0x300f, %eax"),
    ],
)
def test_the_cheapest_method_is_taken(build, method, code):
    old = program(build, code)
    new, (finding,) = rewritten(old)
    assert finding.method == method
    assert output(new) == output(old)


def test_a_call_through_memory_keeps_its_return_address(build):
    call = "lea 8f(%rip), %rax; sub $512, %rsp; mov %rax, 0x10f(%rsp); call *0x10f(%rsp); jmp 9f"
    old = program(build, call + "; 8: mov (%rsp), %rbx; ret; 9: add $512, %rsp; cmp %eax, %eax")
    assert output(rewritten(old)[0]) == output(old)


@pytest.mark.parametrize("row", [".quad {}", ".long {} - table"])
def test_a_case_of_a_jump_table_stays_an_entry_in_a_stripped_program(build, row):
    fetch = (
        "movslq (%rdx,%rcx,4), %rcx; add %rdx, %rcx" if "-" in row else "mov (%rdx,%rcx,8), %rcx"
    )
    old = program(
        build,
        f"""and $1, %ecx; lea table(%rip), %rdx; {fetch}; jmp *%rcx
        1: mov $15, %al; 2: xor %al, (%rdi); lea 1(%rbx), %rbx
        .pushsection .rodata; .balign 8; table: {row.format("1b")}; {row.format("2b")}
        .popsection""",
    )
    subprocess.run(["strip", old], check=True)
    assert output(rewritten(old)[0]) == output(old)


def test_data_among_code_is_left_alone(build, tmp_path):
    path = build(
        ".globl _start; _start: lea 1f(%rip), %rax; ret; 1: .long 0x300fb8, 0x04030201", ()
    )
    outcome = rewrite_file(path, tmp_path / "new", PKS)
    assert [finding.reason for finding in outcome.left] == ["the bytes may be data"]
    assert (tmp_path / "new").read_bytes() == path.read_bytes()


SOURCE = r"""
#include <cstdio>
#include <stdexcept>
unsigned mix(unsigned x) { if (x > 3) throw std::runtime_error("big"); return x ^ 0xef010f; }
#ifndef LIBRARY
int main(int count, char **) {
  try { for (;; count++) printf("%x\n", mix(count) + 0x28ae0f); }
  catch (std::exception &e) { puts(e.what()); }
}
#endif
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["-pie", "-no-pie", "-c"])
def test_a_compiled_program_still_runs_and_throws(tmp_path, kind):
    old = tmp_path / "old"
    output("g++", "-O2", kind, "-xc++", "-", "-o", old, input=SOURCE.encode())
    new, findings = rewritten(old, profiles.load("pku"))
    assert {finding.hit.instruction for finding in findings} == {"wrpkru", "xrstor"}
    if kind == "-c":
        old, new = (output("g++", o, "-o", f"{o}.run") or f"{o}.run" for o in (old, new))
    assert output(new) == output(old)
    assert output(new).endswith(b"big\n")


SCRIPT = """
seq 3000 | awk '{ print $1 * $1 % 977, sqrt($1) }' | sort -k1n -k2 > a
for tool in gzip bzip2; do $tool -c a | $tool -dc | sha512sum; done
sed -E 's/([0-9])7/<\\1>/g' a | grep '<[3-5]' | tr 0-9 a-j | uniq -c | md5sum
tar cf b a && tar tf b; printf '%08.3f %x\\n' 3.14159 255; echo '2 70 ^ p' | dc
xxd a | tail -n 3; date -u -d @1000000000; find . -name 'a*'; head -n 9 a | diff - a | wc
"""


@pytest.mark.slow
def test_busybox_works_without_its_stray_popfs(cli, tmp_path):
    old, new = shutil.which("busybox"), tmp_path / "new" / "busybox"
    rows = json.loads(cli.ok("rewrite", old, "-o", new, "--profile", "smap", "--json"))
    assert len(rows) > 500
    assert not any(0x9D in data for _, data in stray_bytes.code_sections(new).values())
    # Debian's static shell runs its own applets, whatever the PATH.
    results = [
        output(box, "sh", "-ec", SCRIPT, cwd=tmp_path, env={"PATH": ""}) for box in (old, new)
    ]
    assert results[0] == results[1] != b""


def test_the_command_keeps_its_input_and_a_signature(cli, build, tmp_path):
    signature = b"signed" + bytes(8) + (6).to_bytes(4) + b"~Module signature appended~\n"
    signed, clean, new = tmp_path / "a.ko", tmp_path / "b.ko", tmp_path / "new.ko.xz"
    signed.write_bytes(build("f: mov $0x300f, %eax; ret").read_bytes() + signature)
    clean.write_bytes(build("f: ret").read_bytes() + signature)
    assert "is also an input" in cli.refuses("rewrite", signed, "-o", signed, "--drop-signature")
    assert "--drop-signature" in cli.refuses("rewrite", signed, "-o", new)
    assert not new.exists()
    assert "removed 1 of 1" in cli.ok("rewrite", signed, "-o", new, "--drop-signature")
    assert b"Module signature" not in output("xz", "-dc", new)
    cli.ok("scan", new)
    cli.ok("rewrite", clean, "-o", new)
    assert output("xz", "-dc", new) == clean.read_bytes()


def test_the_command_lists_what_stays(cli, build, tmp_path):
    result = cli("rewrite", build("f: invlpg 0x300f(%rax); ret"), "-o", tmp_path / "new")
    assert result.returncode == 1
    assert "a system instruction must keep its place" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        # Both of its neighbours are entered from elsewhere, and no padding is near.
        f"jmp 8f; 7: jmp 9f; {fillers(89)}; 6: ret; 8: call 6b; jmp 7b; 9: {fillers(200)}",
        "cmp %rsi, %rdx; setge %al; adc %ebx, %ecx",
        "cmp %rsi, %rdx; setge (%rdi); adc %ebx, %ecx",
    ],
)
def test_a_popf_in_a_tight_place_goes(build, code):
    old = program(build, f"{fillers(200)}; {code}")
    new, findings = rewritten(old, profiles.load("smap"))
    assert any(finding.hit.within.startswith(("jmp", "setge")) for finding in findings)
    assert output(new) == output(old)
