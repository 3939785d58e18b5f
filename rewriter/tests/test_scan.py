import gzip
import json
import lzma
import subprocess

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import stray_bytes
from bulkhead_policy.errors import BulkheadError
from bulkhead_rewriter import container, elf, profiles
from bulkhead_rewriter.rewrite import rewrite
from bulkhead_rewriter.scan import scan, scan_file

PKS = profiles.load("pks")
START = ".globl _start\n.type _start, @function\n_start:\n"


def rows(path, profile="pks"):
    hits = scan_file(path, profiles.load(profile))
    return [(hit.offset, hit.instruction, hit.intended, hit.field) for hit in hits]


@given(st.lists(st.sampled_from(bytes.fromhex("0f0f0f0001223010 08aed8f348c6f8c0")), max_size=40))
def test_the_patterns_match_what_a_plain_search_finds(values):
    data = bytes(values) + b"\xcc\xcc"
    assert {at: pattern.name for at, pattern in PKS.find(data)} == stray_bytes.search(data)


@pytest.mark.parametrize(
    ("profile", "code", "expected"),
    [
        ("pks", "wrmsr", [(0, "wrmsr", True, "opcode")]),
        ("pks", "mov %r8, %cr3", [(1, "mov-cr", True, "opcode")]),
        ("pks", "wrgsbase %rax", [(2, "wrgsbase", True, "opcode")]),
        ("pks", "swapgs; ltr %ax", [(0, "swapgs", True, "opcode"), (3, "ltr", True, "opcode")]),
        ("pks", "mov $0x300f, %eax", [(1, "wrmsr", False, "immediate")]),
        ("pks", "movw $1, 0x220f(%rdi)", [(3, "mov-cr", False, "displacement")]),
        ("pks", ".byte 0xe9, 0x0f, 1, 0, 0", [(1, "sgdt", False, "branch")]),
        ("pks", "movb $0x30, (%rdi,%rcx)", [(2, "wrmsr", False, "sib")]),
        ("pks", "orb $0x30, (%rdi)", [(1, "wrmsr", False, "modrm")]),
        ("pks", "palignr $1, (%rax), %xmm6", [(3, "wrmsr", False, "opcode")]),
        ("pks", "and $15, %eax; xor %al, %al", [(2, "wrmsr", False, "span")]),
        ("pks", ".type t, @object; t: .byte 15, 48; .size t, 2", [(0, "wrmsr", False, "data")]),
        ("pks", "rdmsr; mov %cr3, %rax; xgetbv; sldt %ax; rdgsbase %rax; .byte 15, 0xae, 0xd8", []),
        ("pku", "wrpkru; lfence", [(0, "wrpkru", True, "opcode")]),
        ("pku", "xrstor64 (%rax); wrmsr", [(1, "xrstor", True, "opcode")]),
        ("smap", "stac; popf", [(0, "stac", True, "opcode"), (3, "popf", True, "opcode")]),
        ("smap", "setge %al", [(1, "popf", False, "opcode")]),
    ],
)
def test_each_hit_has_its_kind_and_its_field(build, profile, code, expected):
    assert rows(build(code), profile) == expected


def test_a_hit_may_span_two_sections_unless_padding_parts_them(build):
    code = '.text\nand $15, %eax\n.section .text.b, "ax"\n{}xor %al, %al'
    assert rows(build(code.format(""))) == [(2, "wrmsr", False, "span")]
    assert rows(build(code.format(".balign 16\n"))) == []
    assert rows(build(code.format("").replace(".text.b", ".init.text"))) == []
    linked = build(START + code.format("").replace(".text.b", ".other"), link=())
    assert rows(linked) == [(2, "wrmsr", False, "span")]


def test_data_in_an_executable_segment_counts(build):
    code = START + "ret\n.section .rodata\n.byte 15, 48"
    assert rows(build(code, link=("-z", "separate-code"))) == []
    (hit,) = scan_file(build(code, link=("-z", "noseparate-code")), PKS)
    assert (hit.section, hit.field) == (".rodata", "data")


def test_a_popf_that_must_fault_is_harmless(build):
    path = build("mov $0x0b0f9d, %eax; mov $0x008b9d, %eax; .fill 40, 1, 0x90")
    faulting, loading = scan_file(path, profiles.load("smap"))
    assert "invalid opcode" in faulting.harmless
    assert loading.harmless is None


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstandard.compress])
def test_a_compressed_module_gives_the_same_answer(build, tmp_path, compress):
    plain, packed = build("mov $0x300f, %eax"), tmp_path / "my module.ko.z"
    packed.write_bytes(compress(plain.read_bytes()))
    assert rows(packed) == rows(plain) != []
    packed.write_bytes(packed.read_bytes()[:60])
    with pytest.raises(BulkheadError, match=r"my module\.ko\.z: (cannot be decompressed|is )"):
        rows(packed)


def test_what_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "LIMIT", 1 << 20)
    (tmp_path / "m.ko.gz").write_bytes(gzip.compress(bytes(8 << 20)))
    with pytest.raises(BulkheadError, match="over 1 MiB"):
        rows(tmp_path / "m.ko.gz")


def test_a_stripped_program_gives_the_same_answer(build, tmp_path):
    whole = build(START + "mov $0x300f, %eax; wrmsr; ret", link=())
    subprocess.run(["strip", whole, "-o", tmp_path / "stripped"], check=True)
    assert rows(tmp_path / "stripped") == rows(whole)
    data = bytearray(whole.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)
    hits = scan("no sections", elf.Elf(bytes(data)), PKS)
    assert [(hit.address, hit.intended) for hit in hits] == [(0x401001, False), (0x401005, True)]
    with pytest.raises(BulkheadError, match="no section table"):
        rewrite("no sections", bytes(data), PKS)


@pytest.fixture(scope="module")
def samples(build):
    code = START + "mov $0x300f, %eax; lea word(%rip), %rcx; ret\n.data\nword: .quad _start"
    linked = build(code, link=("-n",))
    return [build(code).read_bytes(), linked.read_bytes()]


def test_every_truncated_file_is_refused(samples):
    for data in samples:
        for size in range(len(data)):
            with pytest.raises(BulkheadError, match=r"truncated|not an ELF"):
                elf.Elf(data[:size])


@pytest.mark.slow
@settings(max_examples=600)
@given(st.data())
def test_a_damaged_file_gets_an_answer_or_a_refusal(samples, data):
    damaged = bytearray(data.draw(st.sampled_from(samples)))
    for _ in range(data.draw(st.integers(1, 4))):
        value = data.draw(st.sampled_from([0, 1, 2, 4, 8, 0x7F, 0x80, 0xFF]))
        damaged[data.draw(st.sampled_from(range(len(damaged))))] = value
    try:
        hits = scan("m", elf.Elf(bytes(damaged)), PKS)
        outcome = rewrite("m", bytes(damaged), PKS)
    except BulkheadError as error:
        assert str(error).endswith(".")
    else:
        assert len(outcome.findings) >= sum(not hit.intended for hit in hits)


def test_the_command_prints_rows_and_says_no(cli, build, tmp_path):
    path = build("f: mov $0x300f, %eax; wrmsr")
    result = cli("scan", path, "--json")
    keys = ("file", "section", "offset", "symbol", "instruction", "intended", "field", "confirmed")
    assert [[row[key] for key in keys] for row in json.loads(result.stdout)] == [
        [str(path), ".text", 1, "f", "wrmsr", False, "immediate", True],
        [str(path), ".text", 5, "f", "wrmsr", True, "opcode", True],
    ]
    assert result.returncode == 1
    assert cli.ok("scan", path, "--profile", "pku") == "1 file: 0 intended, 0 unintended\n"
    assert "1 intended" in cli.ok("scan", build("wrmsr"), "--unintended")


def test_the_command_refuses_what_it_cannot_read(cli, build, tmp_path):
    arm = tmp_path / "arm.o"
    command = ["clang-19", "--target=aarch64", "-c", "-xc", "/dev/null", "-o", arm]
    subprocess.run(command, check=True)
    assert "arm.o: is for another architecture" in cli.refuses("scan", arm)
    assert "not an ELF file" in cli.refuses("scan", __file__)
    assert "No such file" in cli.refuses("scan", tmp_path / "none")
    assert "no module" in cli.refuses("scan", tmp_path)
    assert "not a profile" in cli.refuses("scan", build("ret"), "--profile", "mpk")
