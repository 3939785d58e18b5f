"""The function pointers that one compartment can write and another calls, with their targets.

There is a row for each function pointer that a compartment other than its caller stores, can write
with a class's key, or provides a target for, and for the tables that shared objects point to.
The others that the core calls are listed apart, since a module can forge a struct of any type.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from bulkhead_policy.model import CORE, CorePointer, Placement, Pointer, SharingClass, Target

from ..callgraph import CallGraph, Cell, Site, cell_name
from ..layouts import Layout
from ..program import Program, Symbol
from .lodgings import Lodgings
from .objects import Object, Objects
from .usage import Usages

Shared = list[tuple[Layout, Placement]]

_DATA = ("pointer", "table")


def _overwriters(cell: Cell, objects: Objects, usages: Usages) -> set[str]:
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


def in_classes(placed: Mapping[Object, Placement], lodgings: Lodgings) -> Shared:
    """Return the structs in shared objects, each with the object that it lies in."""
    lying = [(found, found.layout) for found in placed if found.layout]
    lying += [(lodging.host.object, lodging.lodger) for lodging in lodgings.all]
    return [
        (inner, placed[found])
        for found, layout in dict.fromkeys(lying)
        if found in placed and placed[found].mode == "share"
        for inner in layout.embedded
    ]


def _exposed(program: Program, shared: Shared) -> dict[Layout, set[str]]:
    """The modules that can write each struct with a key, or point such a struct at a forged one."""
    found: dict[Layout, set[str]] = defaultdict(set)
    for layout, row in shared:
        tables = (member.struct for member in layout.members if member.kind == "table")
        pointees = (x for name in tables for x in program.layouts.by_name.get(name, ()))
        for exposed in (layout, *pointees):
            found[exposed].update(set(row.members) - {CORE})
    return found


def with_structs(classes: list[SharingClass], shared: Shared) -> list[SharingClass]:
    """Name the structs in each class in which a member could forge a pointer to data."""

    def names(row: SharingClass) -> set[str]:
        own = {layout for layout, placed in shared if placed.sharing_class == row.name}
        named = (layout for layout in own if not layout.is_anonymous)
        return {x.name for x in named if any(leaf.kind in _DATA for leaf in x.leaves)}

    return [replace(row, structs=tuple(sorted(names(row)))) for row in classes]


def _rows(
    graph: CallGraph, objects: Objects, usages: Usages, exposed: Mapping[Layout, set[str]]
) -> Iterator[tuple[Pointer, bool, bool]]:
    """Yield a row for each pointer that is called, with whether it crosses and is a variable."""
    calls: dict[Cell, list[Site]] = defaultdict(list)
    for unit, own in graph.sites.items():
        for site in own:
            for cell in site.cells:
                calls[cell].append(site)
        for site, cell in graph.passed_cells(unit):
            calls[cell].append(site)
    for cell, sites in calls.items():
        stores = graph.stores.get(cell, [])
        overwriters = _overwriters(cell, objects, usages)
        if not isinstance(cell, Symbol):
            overwriters = overwriters | exposed.get(cell[0], set())
        writers = {store.compartment for store in stores} | overwriters
        callers = {site.unit.compartment for site in sites}
        # A pointer to another's function may have been copied from where that one can write it.
        targets = graph.targets_of(sites)
        homes = {target.compartment for target in targets}
        crosses = bool(writers) and len(writers | callers | homes) > 1
        name, field = cell_name(cell)
        held = {(t.compartment, t.name, t.file or "") for t in targets}
        tables = (store.variable.data if store.variable else None for store in stores)
        row = Pointer(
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
        yield row, crosses, isinstance(cell, Symbol)


def find(
    program: Program,
    graph: CallGraph,
    objects: Objects,
    usages: Usages,
    shared: Shared,
) -> tuple[list[Pointer], list[CorePointer]]:
    """Return the rows of both tables, in order."""
    found = list(_rows(graph, objects, usages, _exposed(program, shared)))
    found.sort(key=lambda f: (f[0].object, f[0].file or "", f[0].offset, f[0].evidence))
    # The monitor knows a variable by its name alone, so a namesake needs its own row too.
    checked = {(row.object, c) for row, crosses, _ in found if crosses for c in row.callers}
    rows, rest = [], []
    for row, crosses, is_variable in found:
        is_namesake = is_variable and any((row.object, c) in checked for c in row.callers)
        if crosses or (is_namesake and row.writers):
            rows.append(row)
        elif CORE in row.callers:
            rest.append(CorePointer(row.object, row.file, row.field, row.offset, row.targets))
    return rows, rest
