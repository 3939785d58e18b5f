"""The monitor's blob parser, built for user space. The format is read from its page in docs/."""

import os
import re
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings

import sample_policy as build
from bulkhead_generators import blob, layout
from bulkhead_policy import validate
from monitor_tables import STRICT, TABLES, print_statements, read_blob, read_printed
from policy_strategies import HOSTILE_NAMES, hostile, policies

ROOT = Path(__file__).resolve().parents[2]
FUZZ = ROOT / "kernel-glue/tests/fuzz"
MONITOR = ROOT / "kernel-glue/bulkhead_kernel/monitor/security/bulkhead"

GOOD = blob.render(build.crowded())
ROWS = read_blob(GOOD)[1]
NONE = 2**32 - 1
SECTIONS = [*TABLES, "strings"]
DIRECTORY = dict(zip(SECTIONS, struct.iter_unpack("<II", GOOD[48:200]), strict=True))
SHAPES = {"u64": "<Q", "slice": "<II"}

#: Prints the tables of the blob on its input, or else the parser's message.
PROGRAM = r"""
#include "policy/blob.c"
#include <stdio.h>
#include <stdlib.h>
#define NUMBER(n) printf("%llu,", (unsigned long long)(n))
#define SLICE(s) printf("[%u,%u],", (s).first, (s).length)
static struct bulkhead_policy P, before;
static void STRING(u32 at) {
  if (at == BULKHEAD_NONE) { printf("null,"); return; }
  printf("\"");
  for (; P.strings[at]; at++) printf("%02x", (u8)P.strings[at]);
  printf("\",");
}
int main(int argc, char **argv) {
  u8 *data = (u8 *)malloc(BULKHEAD_MAX_BLOB + 16) + atoi(argv[argc - 1]);
  size_t size = fread(data, 1, BULKHEAD_MAX_BLOB + 8, stdin);
  memset(&P, 0xa5, sizeof(P));
  before = P;
  const char *error = bulkhead_parse_blob(data, size, &P);
  if (error) { printf("%s", error); return memcmp(&P, &before, sizeof(P)) ? 2 : 1; }
  if (strcmp(P.strings + P.compartments[P.core].name, "core")) return 3;
"""


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    """Return the fingerprint and tables of a blob, or the message that refuses it."""
    folder = tmp_path_factory.mktemp("parser")
    prefixes = {
        "Right": "RIGHT",
        "Use": "USE",
        "GateKind": "GATE",
        "Mode": "MODE",
        "ObjectKind": "KIND",
        "Origin": "ORIGIN",
        "Answer": "ANSWER",
    }
    constants = "".join(
        f"static_assert(BULKHEAD_{prefixes[enum.__name__]}_{member.name.upper()} == {member:d});\n"
        for enum in layout.ENUMS
        for member in enum
    )
    body = print_statements(plain=("targets", "members", "names"))
    (folder / "parse.c").write_text(PROGRAM + constants + body + "}\n")
    command = ["gcc", *STRICT, "-I", FUZZ, "-I", MONITOR, "parse.c", "-lz", "-o", "parse"]
    subprocess.run(command, cwd=folder, check=True)

    def run(data, address=0):
        command = [folder / "parse", str(address)]
        result = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=False)
        assert result.returncode in (0, 1)
        return (str if result.returncode else read_printed)(result.stdout.decode())

    return run


def sealed(data):
    return bytes(data[:12]) + struct.pack("<I", zlib.crc32(data[16:])) + bytes(data[16:])


def patched(at, new, data=GOOD):
    return sealed(data[:at] + new + data[at + len(new) :])


def start(table, row=0):
    before = (DIRECTORY[name] for name in SECTIONS[: SECTIONS.index(table)])
    return (
        200 + sum((count * size + 7) // 8 * 8 for count, size in before) + row * DIRECTORY[table][1]
    )


def forged(table, row, **cells):
    data, at = GOOD, start(table, row % len(ROWS[table]))
    for name, kind, _, _ in TABLES[table][1]:
        shape = SHAPES.get(kind, "<I")
        if name in cells:
            value = cells.pop(name)
            data = patched(at, struct.pack(shape, *value if kind == "slice" else [value]), data)
        at += struct.calcsize(shape)
    assert not cells
    return data


def find(table, **cells):
    return next(n for n, row in enumerate(ROWS[table]) if cells.items() <= row.items())


def offset(text):
    return GOOD.index(b"\0%s\0" % text.encode(), start("strings")) + 1 - start("strings")


def columns(*kinds):
    return [
        pytest.param(table, name, argument, bool(optional), id=f"{table}.{name}")
        for table, (_, cells) in TABLES.items()
        for name, kind, argument, optional in cells
        if kind in kinds
    ]


@pytest.mark.parametrize(
    "policy",
    [build.empty(), build.sample(), build.crowded(), *map(hostile, HOSTILE_NAMES[-2:])],
)
def test_it_reads_what_the_generator_wrote(policy, parse):
    assert validate.problems(policy) == []
    data = blob.render(policy)
    assert parse(data) == read_blob(data)


@settings(max_examples=50)
@given(policy=policies())
def test_it_reads_any_policy(policy, parse):
    data = blob.render(policy)
    assert parse(data) == read_blob(data)


def test_the_size_and_address_are_checked_first(parse):
    assert parse(GOOD, address=4) == "the blob is not aligned to 8 bytes"
    assert parse(b"") == parse(GOOD[:183]) == "the blob is shorter than its header"
    assert parse(GOOD.ljust(64 * 2**20 + 1)) == "the blob is larger than 64 MiB"


@pytest.mark.parametrize("table", SECTIONS)
def test_each_entry_of_the_directory_is_checked(table, parse):
    at, (count, size) = 48 + 8 * SECTIONS.index(table), DIRECTORY[table]
    # The last two give the right length if count * size is taken in 32 bits.
    for wrong in (count + 8, NONE, count + 2**31, count + 2**30):
        assert parse(patched(at, struct.pack("<I", wrong))) == "a table ends beyond the blob"
    assert (
        parse(patched(at + 4, struct.pack("<I", size + 4))) == "a table has the wrong record size"
    )


@pytest.mark.parametrize(("table", "name", "other", "optional"), columns("index"))
def test_each_index_is_checked(table, name, other, optional, parse):
    for wrong in (len(ROWS[other]), NONE - optional):
        for row in (0, -1):
            assert parse(forged(table, row, **{name: wrong})) == "an index is outside its table"


@pytest.mark.parametrize(("table", "name", "_", "optional"), columns("string"))
def test_each_string_is_checked(table, name, _, optional, parse):
    for wrong in (DIRECTORY["strings"][0], NONE - optional):
        assert parse(forged(table, 0, **{name: wrong})) == "a string is outside the strings"
    assert (
        parse(forged(table, -1, **{name: offset("core") + 1})) == "a string starts inside another"
    )


@pytest.mark.parametrize(("table", "name", "other", "_"), columns("slice"))
def test_each_slice_is_checked(table, name, other, _, parse):
    for wrong in ((len(ROWS[other]), 1), (NONE, 2), (1, NONE)):
        assert parse(forged(table, -1, **{name: wrong})) == "a slice is outside its table"
    assert parse(forged(table, 0, **{name: (1, 0)})) == "an empty slice does not start at 0"
    # Overlapping slices would let a small blob ask for quadratic work.
    shortest = min(range(len(ROWS[table])), key=lambda row: len(ROWS[table][row][name]))
    overlapping = forged(table, shortest, **{name: (0, len(ROWS[other]))})
    assert parse(overlapping) == "the slices into a table are longer than the table"


@pytest.mark.parametrize(("table", "name", "choices", "_"), columns("flag", "enum"))
def test_each_flag_and_enum_is_checked(table, name, choices, _, parse):
    message = "a kind, mode or origin is unknown" if choices else "a flag is neither 0 nor 1"
    assert parse(forged(table, -1, **{name: len(choices.split()) or 2})) == message


def swapped_and_repeated(table, row):
    at, size = start(table, row), DIRECTORY[table][1]
    first, second = GOOD[at : at + size], GOOD[at + size : at + 2 * size]
    return patched(at, second + first), patched(at, second + second)


@pytest.mark.parametrize(
    "table",
    ["compartments", "spaces", "classes", "functions", "gates", "objects", "sites", "pointers"],
)
def test_the_order_of_each_table_is_checked(table, parse):
    for row in range(len(ROWS[table]) - 1):
        assert parse(swapped_and_repeated(table, row)[0]) == f"the {table} are out of order"


@pytest.mark.parametrize(
    ("table", "name", "other", "_"),
    [column for column in columns("slice") if column.values[2] not in ("checks", "ranges")],
)
def test_the_order_in_each_slice_is_checked(table, name, other, _, parse):
    run = max((row[name] for row in ROWS[table]), key=len)
    swapped, repeated = swapped_and_repeated(other, run[-2])
    if other in ("members", "targets", "names"):
        message = "a run of members, targets or names is out of order"
        assert parse(swapped) == parse(repeated) == message
    else:
        assert parse(swapped) == f"an object's {other} are out of order"
        assert parse(repeated) == read_blob(repeated)


CORE, E1000 = find("compartments", name="core"), find("compartments", name="e1000")
FROM_CORE, TO_CORE = find("gates", source=CORE), find("gates", target=CORE)
SHARED, TRANSFERRED = find("objects", mode="share"), find("objects", mode="transfer")
STRINGS_END = start("strings") + DIRECTORY["strings"][0]
NO_STRINGS = patched(192, bytes(4), GOOD[: start("strings")])
DAMAGE = {
    "this is not a policy blob": [patched(7, b"E")],
    "the blob has another version of the format": [patched(8, b"\0"), patched(8, b"\3")],
    "the blob's checksum is wrong": [GOOD[:-8], GOOD[:16] + b"\xff" + GOOD[17:]],
    "a table ends beyond the blob": [sealed(GOOD[:-1]), sealed(GOOD[:200])],
    "the blob goes on after its last table": [sealed(GOOD + bytes(n)) for n in (1, 8)],
    "the strings do not end with a NUL": [patched(STRINGS_END - 1, b"x"), NO_STRINGS],
    "the strings are out of order": [patched(start("strings") + 1, c) for c in (b"\xff", b"\0")],
    "a reserved column is not 0": [forged(table, -1, reserved=1) for table in ("objects", "parts")],
    "the compartments are out of order": [forged("compartments", E1000, name=offset("core"))],
    "the spaces are out of order": [swapped_and_repeated("spaces", 0)[1]],
    "the classes are out of order": [forged("classes", 0, key=15)],
    "the gates are out of order": [swapped_and_repeated("gates", 0)[1]],
    "the pointees are out of order": list(swapped_and_repeated("pointees", 0)),
    "the failures are out of order": list(swapped_and_repeated("failures", 0)),
    "the objects are out of order": [forged("objects", 2, name=offset("page data"))],
    "no compartment is named core": [forged("compartments", CORE, name=0)],
    "the core's key is not 0": [forged("compartments", CORE, key=5)],
    "the core has a home space, or another compartment has none": [
        forged("compartments", CORE, home=0),
        forged("compartments", E1000, home=NONE),
    ],
    "a compartment's key is not 5 to 15": [
        forged("compartments", E1000, key=key) for key in (0, 4, 16, 37, NONE)
    ],
    "a class's key is not 5 to 15": [forged("classes", 0, key=4), forged("classes", -1, key=16)],
    "a compartment has a class's key": [forged("compartments", E1000, key=15)],
    "a gate's target is not its function's compartment": [forged("gates", FROM_CORE, target=3)],
    "a gate does not leave its compartment": [forged("gates", 0, target=CORE, function=0)],
    "a gate from the core has no id": [forged("gates", FROM_CORE, id=NONE)],
    "a gate's id is odd": [forged("gates", TO_CORE, id=7)],
    "a gate's id is too large": [forged("gates", TO_CORE, id=NONE - 1)],
    "a check's width is not 8, 16, 32 or 64": [forged("checks", 0, width=n) for n in (0, 24, 128)],
    "a check's error is not an errno": [forged("checks", -1, error=4096)],
    "an object must have a class exactly if it is shared": [
        forged("objects", SHARED, sharing_class=NONE),
        forged("objects", TRANSFERRED, sharing_class=0),
    ],
    "a protected object is shared or transferred": [
        forged("objects", row, is_protected=1) for row in (SHARED, TRANSFERRED)
    ],
    "a write's end wraps": [forged("writes", 0, offset=2, size=2**64 - 2)],
}


@pytest.mark.parametrize("message", DAMAGE)
def test_each_kind_of_damage_gets_its_message(message, parse):
    assert {parse(data) for data in DAMAGE[message]} == {message}


def test_the_last_allowed_values_are_accepted(parse):
    for data in (
        forged("checks", 0, error=4095),
        forged("gates", TO_CORE, id=NONE - 3),
        forged("writes", 0, offset=1, size=2**64 - 2),
        forged("writes", 0, offset=2**64 - 1, size=2**64 - 1),
    ):
        assert parse(data) == read_blob(data)


@pytest.mark.slow
def test_it_survives_a_short_run_of_the_fuzzer(tmp_path):
    command = [sys.executable, FUZZ / "run.py", tmp_path, "-seed=1", "-runs=100000"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-4000:]
    assert re.search(r"^Done 100000 runs", result.stderr, re.MULTILINE)
