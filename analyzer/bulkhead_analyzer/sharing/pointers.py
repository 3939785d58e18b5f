"""The function pointers that one compartment can write and another calls, with their targets."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import Pointer, Target

from ..callgraph import CallGraph, Link, Site, cell_name
from ..program import Symbol
from .objects import Objects
from .usage import Usages


def _overwriters(cell: Link | Symbol, objects: Objects, usages: Usages) -> set[str]:
    """Return the compartments whose writes cover a pointer, even if they only clear it."""
    if isinstance(cell, Symbol):
        usage = usages.get(objects.of_variable(cell))
        return usage.writers if usage else set()
    layout, offset = cell
    usage = usages.get(objects.of_type(layout))
    return {
        p.compartment
        for p in (usage.permissions if usage else ())
        if p.field.offset <= offset < p.field.offset + (p.field.size or layout.size)
    }


def _rows(graph: CallGraph, objects: Objects, usages: Usages) -> Iterator[Pointer]:
    calls: dict[Link | Symbol, list[Site]] = defaultdict(list)
    for sites in graph.sites.values():
        for site in sites:
            for cell in site.cells:
                calls[cell].append(site)
    for cell, sites in calls.items():
        stores = graph.stores.get(cell, [])
        overwriters = _overwriters(cell, objects, usages)
        writers = {store.compartment for store in stores} | overwriters
        callers = {site.unit.compartment for site in sites}
        if not writers or len(writers | callers) == 1:
            continue
        name, field = cell_name(cell)
        held = {(t.compartment, t.name, t.file or "") for site in sites for t in site.targets}
        tables = (store.variable.data if store.variable else None for store in stores)
        yield Pointer(
            object=name,
            file=objects.of_variable(cell).file
            if isinstance(cell, Symbol)
            else cell[0].file or None,
            field=field,
            offset=0 if isinstance(cell, Symbol) else cell[1],
            writers=tuple(sorted(writers)),
            callers=tuple(sorted(callers)),
            targets=tuple(Target(owner, f, file or None) for owner, f, file in sorted(held)),
            evidence=min(site.evidence for site in sites),
            constant=not overwriters and all(table and table.constant for table in tables),
        )


def find(graph: CallGraph, objects: Objects, usages: Usages) -> list[Pointer]:
    """Return the rows in order."""
    rows = _rows(graph, objects, usages)
    return sorted(rows, key=lambda row: (row.object, row.file or "", row.offset, row.evidence))
