import pytest
from iced_x86 import Register

import stray_bytes
from bulkhead_rewriter import liveness, profiles, prover, variants
from bulkhead_rewriter.rewrite import rewrite

FLAGS = sum(liveness.FLAGS.values())
RCX = liveness.BITS[Register.RCX]


@pytest.fixture(scope="module")
def objection(build):
    def check(old, new, dead=0):
        # Both end at the same address, which is outside of them.
        ending = "\n.byte 0xe9\n.long 1f - . - 4\n.org 128\n1:"
        sides = (stray_bytes.code_sections(build(code + ending))[".text"] for code in (old, new))
        old, new = ({0x1000: code} for _, code in sides)
        return prover.objection(old, new, 0x1000, lambda address: liveness.EVERYTHING & ~dead)

    return check


@pytest.mark.parametrize(
    ("old", "new", "dead"),
    [
        ("mov $0x300f, %eax", "mov $0x3000, %eax; lea 15(%rax), %eax", 0),
        ("mov $0x300f, %eax", "mov $0x3000, %eax; add $15, %eax", FLAGS),
        ("lock orl $0x300f, (%rdi)", "mov $~0x300f, %ecx; not %ecx; lock or %ecx, (%rdi)", RCX),
        ("cmp %eax, %ebx; cmovl %esi, %edi", "{load} cmp %eax, %ebx; cmovl %esi, %edi", 0),
        ("cmp %eax, %ebx; jl 1f; inc %edx", "cmp %eax, %ebx; jge 2f; jmp 1f; 2: inc %edx", 0),
        ("nop", "lea -128(%rsp), %rsp; push %rcx; not %rcx; pop %rcx; lea 128(%rsp), %rsp", 0),
    ],
)
def test_a_right_replacement_is_proved(objection, old, new, dead):
    assert objection(old, new, dead) is None


@pytest.mark.parametrize(
    ("old", "new", "dead"),
    [
        # The replacement in the BULKHEAD paper changes the flags.
        ("mov $0x300f, %eax", "mov $0x3000, %eax; add $15, %eax", 0),
        ("mov $0x300f, %eax", "mov $0x3000, %eax; lea 14(%rax), %eax", FLAGS),
        ("mov $0x300f, %eax", "mov $0x300f, %ax", 0),
        ("add $15, %eax", "sub $-15, %eax", liveness.FLAGS["CF"]),
        ("orl $0x300f, (%rdi)", "mov $0x300f, %ecx; or %ecx, (%rdi)", 0),
        ("lock orl $0x300f, (%rdi)", "orl $0x300f, (%rdi)", 0),
        ("movl $0x300f, (%rdi)", "movw $0x300f, (%rdi); movw $0, 2(%rdi)", 0),
        ("mov (%rdi), %eax; mov (%rsi), %edx", "mov (%rsi), %edx; mov (%rdi), %eax", 0),
        ("mov %gs:8(%rdi), %eax", "mov 8(%rdi), %eax", 0),
        ("cmp %eax, %ebx; jl 1f; inc %edx", "cmp %eax, %ebx; jle 1f; inc %edx", FLAGS),
        ("call 1f", "nop; call 1f", 0),
        ("addsd %xmm1, %xmm0", "addsd %xmm2, %xmm0", 0),
        # This overwrites the red zone.
        ("nop", "push %rcx; pop %rcx", 0),
        # An interrupt may overwrite this.
        ("nop", "mov %rcx, -256(%rsp); not %rcx; mov -256(%rsp), %rcx", 0),
    ],
)
def test_a_wrong_replacement_is_caught(objection, old, new, dead):
    assert objection(old, new, dead) == "the replacement differs"


def test_a_loop_is_not_proved(objection):
    assert "loops" in objection("nop; 2: dec %ecx; jnz 2b", "nop; 2: dec %ecx; jnz 2b")


def test_what_is_not_proved_is_not_written(build, monkeypatch):
    right = variants._constants
    monkeypatch.setattr(variants, "_constants", lambda op, r, n, bits: right(op, r, n + 1, bits))
    data = build("f: mov $0x300f, %eax; ret").read_bytes()
    outcome = rewrite("m", data, profiles.load("pks"))
    assert outcome.data == data
    assert [finding.reason for finding in outcome.left] == ["not proved: the replacement differs"]
