"""The profile for arm64, against LLVM's own disassembler."""

import json
import random
import re
import subprocess

import pytest

import arm64
from bulkhead_rewriter import pac
from bulkhead_toolchain import llvm

pytestmark = pytest.mark.slow

NAMES = r"(?:pac|aut)[id]\w+|pacga|xpac\w+|(?:ret|bl?r|ldr)a[ab]z?"
#: Each kind of data among code, with words that look like `paciasp` and `autiasp`.
MIXED = """
.globl _start
.type _start, %function
_start: .cfi_startproc
    paciasp; ldr x0, 1f; adr x1, 2f; cbz x0, 3f; autiasp; ret
1:  .word 0xd503233f, 0xd50323bf
2:  .word 0, 0xd503233f, 0xd50323bf, 0xd65f03c0
3:  adr x1, 4f; add x1, x1, x0; br x1
4:  xpaclri; retaa
    .cfi_endproc
.size _start, . - _start
    .word 0xd503233f, 0xd50323bf, 0
undescribed: pacibsp; cbz x0, 5f; bl _start
5:  autibsp; ret
"""


def listed(path):
    command = [llvm.find().tool("llvm-objdump"), "-d", "--no-show-raw-insn", path]
    found = re.findall(
        rf"^ *(\w+):\s+({NAMES})\b", subprocess.check_output(command, text=True), re.M
    )
    return {int(address, 16): name for address, name in found}


def assembled(folder, text, *flags):
    clang = [
        llvm.find().tool("clang"),
        "--target=aarch64-linux-gnu",
        "-march=armv8.3-a",
        "-fuse-ld=lld",
    ]
    command = [*clang, "-nostdlib", "-static", *flags, "-xassembler", "-", "-o", folder / "a b"]
    subprocess.run(command, input=text.replace(";", "\n"), text=True, check=True)
    return folder / "a b"


def test_each_word_is_named_as_llvm_names_it(tmp_path):
    draw = random.Random(1).getrandbits
    words = [value | draw(32) & ~mask for mask, value in pac._KINDS for _ in range(600)]
    words += [0xD503201F | n << 5 for n in range(128)] + [0xDAC103E3 | n << 10 for n in range(32)]
    words += [0xD65F0BFF, 0xD65F0FFF, 0xD61F083F, 0xD63F0C3F]
    path = assembled(tmp_path, "".join(f".inst {word};" for word in words), "-c")
    assert {hit.offset: hit.instruction for hit in pac.scan("", path.read_bytes())} == listed(path)


@pytest.mark.parametrize("flags", [["-c"], [], ["-s"]], ids=["object", "program", "stripped"])
def test_data_among_code_is_never_changed(tmp_path, flags):
    data = assembled(tmp_path, MIXED, *flags).read_bytes()
    hits = pac.scan("", data)
    names = ["paciasp", "autiasp", "xpaclri", "retaa", "pacibsp", "autibsp"]
    assert [hit.instruction for hit in hits if hit.intended] == names
    assert sum(hit.field == "data" for hit in hits) == 6
    new = pac.rewrite("", data).data
    assert sum(data[at : at + 4] != new[at : at + 4] for at in range(0, len(data), 4)) == len(names)
    assert [hit.field for hit in pac.scan("", new)] == ["data"] * 6


@pytest.mark.parametrize(
    "name",
    [
        "bin/busybox",
        "bin/memcached",
        "lib/aarch64-linux-gnu/libc.so.6",
        "lib/aarch64-linux-gnu/libgcc_s.so.1",
    ],
)
def test_none_is_left_in_debians_files(cli, tmp_path, name):
    old, new = arm64.root() / "usr" / name, tmp_path / "new"
    rows = json.loads(cli("scan", old, "--profile", "pac", "--json").stdout)
    assert {row["address"]: row["instruction"] for row in rows} == listed(old) != {}
    assert f"removed {len(rows):,} of {len(rows):,}" in cli.ok(
        "rewrite", old, "-o", new, "--profile", "pac"
    )
    assert listed(new) == {} and cli("scan", new, "--profile", "pac").returncode == 0


def test_what_stays_and_what_is_refused(cli, tmp_path):
    path = assembled(tmp_path, "_start: pacia x0, x1; braa x0, x1")
    result = cli("rewrite", path, "-o", tmp_path / "new", "--profile", "pac")
    assert result.returncode == 1 and list(listed(tmp_path / "new").values()) == ["braa"]
    assert "--profile pac" in cli.refuses("scan", path)
    assert "Give a file for arm64" in cli.refuses("scan", "/bin/sh", "--profile", "pac")
