"""Has SVF solve a graph of pointer operations, with Andersen's analysis.

SVF tells fields apart by their index in an IR struct, which fails for `container_of` and for
optimised code. So it is given one function in which every object has the same type, and a field's
index is its byte offset modulo a prime. Offsets then add up exactly, whichever way they go, and
two fields that get the same index are only taken for one.
"""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .graph import Graph, Object

_FIELDS = 251


class Solution(NamedTuple):
    #: The cells that each value may point to. A cell is a field, or all fields of an object.
    cells: dict[int, frozenset[int]]
    objects: dict[int, Object]


def _in_order(graph: Graph) -> Iterator[int]:
    """Yield the offsets and loads, each after its operand."""
    operands = {value: base for value, (base, _) in graph.offsets.items()} | graph.loads
    for value in list(operands):
        chain = []
        while value in operands:
            chain.append(value)
            value = operands.pop(value)
        yield from reversed(chain)


def _function(graph: Graph) -> Iterator[str]:
    defined = {*graph.addresses.values(), *graph.offsets, *graph.loads, *graph.copies}

    def name(value: int) -> str:
        return f"%v{value}" if value in defined else "null"

    yield f"%object = type {{ {', '.join(['ptr'] * _FIELDS)} }}"
    yield "define void @main(i1 %any, i64 %index) {\nentry:"
    for value in graph.addresses.values():
        yield f"%o{value} = alloca %object"
        yield f"%v{value} = getelementptr %object, ptr %o{value}, i32 0, i32 0"
    # Copies may form cycles, which IR allows only around a loop.
    yield "br label %loop\nloop:"
    for value, sources in graph.copies.items():
        yield f"%v{value} = phi ptr [null, %entry], [%c{value}.{len(sources)}, %loop]"
    for value in _in_order(graph):
        if value in graph.loads:
            yield f"%v{value} = load ptr, ptr {name(graph.loads[value])}"
            continue
        base, amount = graph.offsets[value]
        kind, step = ("i8", "i64 %index")
        if amount is not None:
            kind, step = "%object", f"i32 0, i32 {amount % _FIELDS}"
        yield f"%v{value} = getelementptr {kind}, ptr {name(base)}, {step}"
    for value, sources in graph.copies.items():
        for count, source in enumerate(sorted(sources)):
            earlier = f"%c{value}.{count}" if count else "null"
            yield f"%c{value}.{count + 1} = select i1 %any, ptr {name(source)}, ptr {earlier}"
    for pointer, stored in sorted(graph.stores):
        yield f"store ptr {name(stored)}, ptr {name(pointer)}"
    yield "br i1 %any, label %loop, label %end\nend:\nret void\n}"


def solve(graph: Graph, scratch: Path) -> Solution:
    """Run SVF. It has global state, so a process can do this once."""
    import pysvf

    model, result = scratch / "model.ll", scratch / "result.txt"
    model.write_text("\n".join(_function(graph)))
    # pysvf has no call that reads the solution, so it is taken from SVF's own dump.
    options = ["-stat=false", "-cyclic-field-index", f"-write-ander={result}", str(model)]
    pysvf.buildSVFModule(options)
    values = {
        node: int(name[1:])
        for node, variable in pysvf.getPAG()
        if (name := variable.getValueName())[:1] == "v" and name[1:].isdigit()
    }
    before, *sections = result.read_text().split("------\n")
    # SVF does not check its writes. The dump lists the objects first, and again at its end.
    if len(sections) != 3 or sections[2].count("\n") != before.count("\n"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    sets, fields, collapsed = sections
    whole = {int(line.split()[0]) for line in collapsed.splitlines() if line.endswith(" 1")}
    bases = {cell: base for base, _, cell in (map(int, row.split()) for row in fields.splitlines())}
    parsed: dict[str, frozenset[int]] = {}
    cells = {}
    for line in sets.splitlines():
        node, _, members = line.partition(" -> ")
        if int(node) in values:
            if members not in parsed:
                found = map(int, members.strip("{ }").split())
                parsed[members] = frozenset(bases[c] if bases.get(c) in whole else c for c in found)
            cells[values[int(node)]] = parsed[members]
    objects = {}
    for target, value in graph.addresses.items():
        (cell,) = cells[value]
        objects[bases.get(cell, cell)] = target
    objects |= {cell: objects[base] for cell, base in bases.items() if base in objects}
    return Solution(cells, objects)
