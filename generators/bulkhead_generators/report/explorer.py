"""The data behind the interactive graph. `templates/report/data.js` reads it.

A compartment is its index in the order of the ring. Its rows are packed on their own, and the page
unpacks them on a click, so that thousands of compartments open as quickly as ten.
"""

import base64
import gzip
from collections import Counter, defaultdict
from typing import Any

import msgspec

from bulkhead_policy import extents, graph, ranges
from bulkhead_policy.model import CORE, Check, Gate, Policy, Write
from bulkhead_policy.text import dotted, printable

_Edges = dict[tuple[str, str], graph.Edge]


def pack(value: Any) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), 6, mtime=0)).decode()


def _cells(*cells: str) -> list[str]:
    return [printable(cell) for cell in cells]


def _notes(*notes: str | bool | None) -> str:
    return ", ".join(note for note in notes if isinstance(note, str))


def _gate_row(gate: Gate) -> list[str]:
    how = _notes(
        gate.kind + (f" through {gate.through}" if gate.through else ""),
        "switches rights" if gate.switch else "keeps the caller's rights",
        not gate.exact and "widened",
    )
    return _cells(gate.function, how, str(gate.evidence))


def _check_row(check: Check) -> list[str]:
    allowed = f"{check.origin}: {check.value} in {ranges.describe(check.ranges)}"
    how = _notes(allowed, check.error and f"or else {check.error}")
    return _cells(check.function, how, str(check.evidence))


def _write_row(write: Write, field: str | None) -> list[str]:
    how = _notes(write.mode, write.via and f"by {write.via}", not write.exact and "widened")
    return _cells(dotted(write.object, field), how, str(write.evidence))


def _ring_order(policy: Policy, edges: _Edges) -> list[str]:
    """Order compartments by home space, each space beside the one that it has most to do with."""
    homes = {row.compartment: row.space for row in policy.spaces if row.home}
    ties: dict[int, Counter[int]] = {space: Counter() for space in sorted(set(homes.values()))}
    for (source, target), edge in edges.items():
        if CORE not in (source, target):
            ties[homes[source]][homes[target]] += edge.weight
            ties[homes[target]][homes[source]] += edge.weight
    position: dict[int, int] = {}
    for start in ties:
        space: int | None = start
        while space is not None and space not in position:
            position[space] = len(position)
            space = next((s for s, _ in ties[space].most_common() if s not in position), None)
    names = (row.name for row in policy.compartments)
    return sorted(names, key=lambda name: (position[homes[name]] if name in homes else -1, name))


def _rows(policy: Policy, edges: _Edges, index: dict[str, int]) -> list[str]:
    """Pack each compartment's gates and checks by target, and its writes and reads by object."""
    objects = {(o.object, o.file): (n, o) for n, o in enumerate(policy.objects)}
    rows: dict[str, dict[str, Any]] = {
        name: {"gates": {}, "checks": {}, "writes": [], "reads": []} for name in index
    }
    for (source, target), edge in edges.items():
        rows[source]["gates"][index[target]] = [_gate_row(gate) for gate in edge.gates]
        rows[source]["checks"][index[target]] = [_check_row(check) for check in edge.checks]
    for write in policy.writes:
        number, placed = objects[write.object, write.file]
        field = extents.part(write, placed)
        row = [number, field, index[placed.owner], _write_row(write, field)]
        rows[write.compartment]["writes"].append(row)
    for read in policy.reads:
        if found := objects.get((read.object, read.file)):
            rows[read.compartment]["reads"] += [[found[0], field] for field in read.fields]
    return [pack(rows[name]) for name in index]


def _functions(policy: Policy, index: dict[str, int]) -> list[list[Any]]:
    """List each function with its compartment and its callers."""
    callers: dict[tuple[str, int], set[int]] = defaultdict(set)
    for gate in policy.gates:
        callers[gate.function, index[gate.target]].add(index[gate.source])
    return [[printable(name), owner, sorted(by)] for (name, owner), by in sorted(callers.items())]


def _cost(edge: graph.Edge) -> int:
    """Return 0 if no call changes space, 1 if only callbacks do, and 2 if direct calls do."""
    return 1 + any(gate.kind == "call" for gate in edge.gates) if edge.changes_space else 0


def build(policy: Policy) -> tuple[dict[str, int], dict[str, Any]]:
    """Return each compartment's index, and the data, which is all base64 and so inert in HTML."""
    edges = graph.edges(policy)
    index = {name: number for number, name in enumerate(_ring_order(policy, edges))}
    nodes: list[dict[str, Any]] = [
        {
            "name": printable(row.name),
            "modules": _cells(*row.modules),
            "binary": row.origin == "binary",
            "confined": row.confined,
            "home": None,
            "spaces": [],
        }
        for row in sorted(policy.compartments, key=lambda row: index[row.name])
    ]
    for residence in policy.spaces:
        node = nodes[index[residence.compartment]]
        node["spaces"].append(residence.space)
        if residence.home:
            node.update(home=residence.space, key=residence.key)
    links = [
        [index[source], index[target], len(e.gates), e.fields, len(e.checks), _cost(e)]
        for (source, target), e in edges.items()
    ]
    return index, {
        "graph": pack({"nodes": nodes, "edges": links}),
        "functions": pack(_functions(policy, index)),
        "rows": _rows(policy, edges, index),
    }
