"""Reads the blob and the C tables back, knowing only what docs/monitor-tables.md says.

Nothing here comes from the generators, so a test that passes also shows that the page is right.
"""

import json
import re
import struct
import subprocess
import zlib
from collections import Counter
from pathlib import Path

from bulkhead_policy import errno_names

_PAGE = (Path(__file__).parents[1] / "docs/monitor-tables.md").read_text()
#: For each table, its record size and its columns as (name, type, argument, may be absent).
TABLES = {
    table: (int(size), re.findall(r"`(\w+) (\w+)(?:\((.*?)\))?(\?)?`", columns))
    for table, size, columns in re.findall(r"^\| `(\w+)` \| (\d+) \| (.*) \|$", _PAGE, re.M)
}
STRICT = ("-Wall", "-Wextra", "-Werror")


class Malformed(Exception):
    pass


def _require(condition, what):
    if not condition:
        raise Malformed(what)


def _column(raw, kind, argument, optional, counts):
    if optional and raw == (2**64 if kind == "u64" else 2**32) - 1:
        return None
    if kind == "slice":
        _require(sum(raw) <= counts[argument], "slice")
        return range(raw[0], sum(raw))
    if kind == "index":
        _require(raw < counts[argument], "index")
    if kind in ("enum", "flag"):
        choices = argument.split() or [False, True]
        _require(raw < len(choices), kind)
        return choices[raw]
    return raw


def read_blob(blob):
    """Return the fingerprint and the tables, after the first four checks of the page."""
    _require(len(blob) >= 48, "length")
    magic, version, checksum = struct.unpack_from("<8sII", blob)
    _require((magic, checksum) == (b"BULKHEAD", zlib.crc32(blob[16:])), "header")
    _require(version in (1, 2), "header")
    sizes = {table: size for table, (size, _) in TABLES.items()} | {"strings": 1}
    if version == 1:
        del sizes["failures"], sizes["pointees"]
    counts, starts, end = {"failures": 0, "pointees": 0}, {}, 48 + 8 * len(sizes)
    _require(len(blob) >= end, "length")
    for table, (count, size) in zip(sizes, struct.iter_unpack("<II", blob[48:end]), strict=True):
        _require(size == sizes[table], "record size")
        counts[table], starts[table] = count, end
        end += (count * size + 7) // 8 * 8
    _require(end == len(blob), "length")
    strings = blob[starts["strings"] :][: counts["strings"]]
    _require(strings.endswith(b"\0"), "strings")

    def record(columns, at):
        for name, kind, argument, optional in columns:
            shape = {"u64": "<Q", "slice": "<II"}.get(kind, "<I")
            assert at % (8 if kind == "u64" else 4) == 0
            raw = struct.unpack_from(shape, blob, at)
            at += struct.calcsize(shape)
            value = _column(raw if kind == "slice" else raw[0], kind, argument, optional, counts)
            if kind == "string" and value is not None:
                _require(value < len(strings), "string")
                value = strings[value : strings.index(0, value)].decode(errors="replace")
            yield name, value

    return blob[16:48].hex(), {
        table: [dict(record(columns, starts[table] + n * size)) for n in range(counts[table])]
        for table, (size, columns) in TABLES.items()
    }


_PRINTER = r"""
#include "tables.c"
#include <stdio.h>
#define P bulkhead_policy
#define NUMBER(n) printf("%llu,", (unsigned long long)(n))
#define SLICE(s) printf("[%u,%u],", (s).first, (s).length)
static void STRING(const char *text) {
  printf(text ? "\"" : "null,");
  for (; text && *text; text++)
    printf("%02x", (unsigned char)*text);
  printf(text ? "\"," : "");
}
int main(void) {
"""


def print_statements(plain=()):
    """Return C that prints the policy `P`. The tables in `plain` hold numbers, not structs."""
    program = 'for (int i = 0; i < 32; i++) printf("%02x", P.fingerprint[i]);\n'
    for table, (_, columns) in TABLES.items():
        program += f'for (unsigned i = 0; i < P.nr_{table}; i++) {{ printf("\\n{table} ");\n'
        for name, kind, _, _ in columns:
            printer = kind.upper() if kind in ("string", "slice") else "NUMBER"
            member = "" if table in plain else f".{name}"
            program += f"{printer}(P.{table}[i]{member});\n"
        program += "}\n"
    return program


def read_c(source, folder, compiler="gcc", *flags):
    """Return the same as `read_blob`, by compiling the C file and printing what it holds."""
    (folder / "tables.c").write_bytes(source)
    (folder / "print.c").write_text(_PRINTER + print_statements() + "return P.version != 2; }\n")
    subprocess.run([compiler, *STRICT, *flags, "print.c", "-o", "print"], cwd=folder, check=True)
    return read_printed(subprocess.check_output([folder / "print"], text=True))


def read_printed(text):
    """Return the same as `read_blob`, from the output of `print_statements`."""
    fingerprint, *lines = text.splitlines()
    counts = Counter(line.split()[0] for line in lines)
    tables = {table: [] for table in TABLES}
    for table, cells in map(str.split, lines):
        record = {}
        for raw, (name, *kind) in zip(json.loads(f"[{cells[:-1]}]"), TABLES[table][1], strict=True):
            is_text = isinstance(raw, str)
            record[name] = bytes.fromhex(raw).decode() if is_text else _column(raw, *kind, counts)
        tables[table].append(record)
    return fingerprint, tables


def _bag(rows):
    return sorted(rows, key=repr)


def meaning_of_tables(tables):
    """Follow every reference, and return rows to compare with `meaning_of_policy`."""

    def cells(table, number, *names):
        return tuple(cell(table, number, name) for name in names)

    def cell(table, number, name):
        value = tables[table][number][name]
        _, kind, other, _ = next(column for column in TABLES[table][1] if column[0] == name)
        if value is None or kind not in ("index", "slice"):
            return value
        if kind == "slice":
            return _bag(whole(other, n) for n in value)
        if other == "functions":
            return cells(other, value, "compartment", "name", "file")
        if other == "objects":
            return cells(other, value, "name", "file")
        return tables[other][value]["name"]

    def whole(table, number):
        row = cells(table, number, *(c[0] for c in TABLES[table][1] if c[0] != "reserved"))
        return row if row[1:] else row[0]

    top = (
        "compartments",
        "spaces",
        "classes",
        "functions",
        "gates",
        "objects",
        "sites",
        "pointers",
        "failures",
        "pointees",
    )
    return {table: _bag(whole(table, n) for n in range(len(tables[table]))) for table in top}


def meaning_of_policy(policy):
    """Return what the page says that the tables of this policy hold."""

    def ranges(pairs):
        return _bag((low & 2**64 - 1, high & 2**64 - 1) for low, high in pairs)

    def compartment(row):
        homes = [(r.key, r.space) for r in policy.spaces if r.compartment == row.name and r.home]
        confined = [what in row.confined for what in ("calls", "writes", "values")]
        key_and_home = homes[0] if homes else (0, None)
        return (row.name, *key_and_home, row.origin == "binary", *confined, _bag(set(row.modules)))

    def check(row):
        where = (row.value, row.source, row.operand.argument, row.operand.offset)
        how = (row.width, row.signed, row.operand.big_endian, row.origin)
        return (*where, *how, errno_names.NUMBERS.get(row.error, 0), ranges(row.ranges))

    def placed(row):
        what = (row.size, row.object, row.file, row.kind, row.mode, row.owner, row.sharing_class)
        pairs = _bag((pair.source, pair.target, ranges(pair.checks)) for pair in row.pairs)
        own = _bag(writes.get((row.object, row.file), []))
        parts = _bag({(part.offset, part.count, (part.object, part.file)) for part in row.parts})
        return (*what, row.protected, _bag(set(row.members)), own, pairs, parts)

    def site(row, placed):
        where = (row.evidence.function, row.evidence.line, row.compartment)
        return (*where, (placed.object, placed.file), row.mode)

    def targets(row):
        return {(target.compartment, target.function, target.file) for target in row.targets}

    def pointer(row):
        is_cores = not hasattr(row, "writers")
        parties = ((), ["core"]) if is_cores else (set(row.writers), set(row.callers))
        sets = map(_bag, (*parties, targets(row)))
        return (row.offset, row.object, row.file, row.field, *sets, is_cores)

    pointers = (*policy.pointers, *policy.core_pointers)
    writes, functions = {}, {key: (set(), []) for row in pointers for key in targets(row)}
    for w in policy.writes:
        row = (w.offset, w.size, *(w.bits or (0, 0)), w.compartment, w.field, w.via, w.percpu)
        writes.setdefault((w.object, w.file), []).append((*row, "store"))
    for g in policy.grants:
        row = (g.offset, g.size, 0, 0, g.compartment, g.field, g.function, False, g.right)
        writes.setdefault((g.object, g.file), []).append(row)
    uses, codes = {}, ("none", "changes", "writes", "releases", "frees")
    for g in policy.gates:
        uses.setdefault((g.target, g.function, g.file), {}).update(g.uses)
        functions.setdefault((g.target, g.function, g.file), (set(), []))[0].update(g.aliases)
    pointees = {
        ((g.target, g.function, g.file), p.argument): p for g in policy.gates for p in g.pointees
    }
    counted = {place for place, row in pointees.items() if row.length_bytes}
    for c in policy.checks:
        functions.setdefault((c.target, c.function, c.file), (set(), []))[1].append(check(c))
    return {
        "compartments": _bag(map(compartment, policy.compartments)),
        "spaces": _bag((row.space, row.compartment) for row in policy.spaces),
        "classes": _bag((row.name, row.key, _bag(row.members)) for row in policy.classes),
        "functions": _bag(
            (
                *key,
                *map(_bag, lists),
                sum(
                    (codes.index(u) + 8 * ((key, n) in counted)) * 16**n
                    for n, u in uses.get(key, {}).items()
                ),
            )
            for key, lists in functions.items()
        ),
        "gates": _bag(
            (g.id, g.source, g.target, (g.target, g.function, g.file), g.kind) for g in policy.gates
        ),
        "objects": _bag(map(placed, policy.objects)),
        "sites": _bag({site(one, row) for row in policy.objects for one in row.sites}),
        "pointers": _bag(map(pointer, pointers)),
        "pointees": _bag(
            (*place, row.length_bytes, row.is_limit, _bag(set(row.structs)))
            for place, row in pointees.items()
        ),
        "failures": _bag(
            {
                ((g.target, g.function, g.file), g.failure, g.fenced)
                for g in policy.gates
                if g.failure
            }
        ),
    }
