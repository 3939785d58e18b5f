"""Finds the modules at the ends of a data path, where data meets a process or a device.

All data has to pass the ends. What lies between them, such as a tunnel, a filter or a cipher, runs
only where someone has set it up.

An end is known by what the core hands to its callbacks: a vector of pages or a file's buffer, or
else a packet or a scatterlist if it or a module that it calls has an interrupt handler.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from bulkhead_policy.model import CORE

from .. import knowledge
from ..crossings import Crossing
from ..data_path import DataPath
from ..facts import NONE
from ..layouts import Layout
from ..program import Symbol


def _carried(function: Symbol, path: DataPath) -> Iterator[Layout]:
    if function.unit and function.code:
        pointees = (p.pointee for p in function.code.parameters if p.pointee != NONE)
        yield from filter(path.is_carrying, map(function.unit.layouts.__getitem__, pointees))


def _passes_through(layout: Layout) -> bool:
    """Packets and scatterlists go through any number of layers, so to take one shows no end."""
    return any(
        inner.name in knowledge.SHARED_BUFFER_HOLDERS
        or not knowledge.PAGE_HOLDERS.isdisjoint(inner.pointees)
        for inner in (layout, *(part for part, _, _ in layout.parts))
    )


def find(crossings: Collection[Crossing], path: DataPath) -> list[set[str]]:
    """Return the ends by what the core hands them, which sets file systems apart from disks."""
    interrupted = {c.callee.compartment for c in crossings if c.kind == "interrupt"}
    # The driver of a bus may take the interrupts for that of a card.
    devices = interrupted | {
        c.source for c in crossings if c.kind == "call" and c.callee.compartment in interrupted
    }
    ends: dict[str, set[str]] = defaultdict(set)
    for callee in {c.callee for c in crossings if c.source == CORE}:
        for layout in _carried(callee, path):
            if callee.compartment in devices or not _passes_through(layout):
                ends[layout.name].add(callee.compartment)
    return [ends[name] for name in sorted(ends)]
