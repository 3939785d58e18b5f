"""Describes each compartment: what it was made from, how tight its policy is, what was not seen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import get_args

from bulkhead_policy.model import CORE, BlindSpot, Compartment, Confinement, Measures, Seen
from bulkhead_toolchain import cache

from .binary import unknowns
from .boundary import Boundary
from .callgraph import CallGraph, Parameter, Site
from .facts import NONE
from .inputs.source import NAMESAKE
from .layouts import Layout
from .program import Binary, Program, Symbol, Unit
from .sharing.stage import Sharing

_EVERYTHING: tuple[Confinement, ...] = ("calls", "writes", "values")


def _interface_structs(boundary: Boundary) -> dict[str, set[Layout]]:
    """Return the structs that the gates into and out of each compartment take or return."""
    found: dict[str, set[Layout]] = defaultdict(set)
    callers: dict[Symbol, set[str]] = defaultdict(set)
    for crossing in boundary.crossings.values():
        callers[crossing.callee].add(crossing.source)
    for callee, sources in callers.items():
        if callee.unit and callee.code:
            rows = (callee.code.result, *callee.code.parameters)
            layouts = [callee.unit.layouts[row.pointee] for row in rows if row.pointee != NONE]
            for compartment in (*sources, callee.compartment):
                found[compartment].update(layouts)
    return found


def _measures(
    program: Program, graph: CallGraph, boundary: Boundary, sharing: Sharing
) -> dict[str, Measures]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for unit, sites in graph.sites.items():
        counts[unit.compartment].update(
            indirect_calls=len(sites),
            resolved_calls=sum(bool(site.targets) for site in sites),
            call_targets=sum(len(site.targets) for site in sites),
        )
    for name, structs in _interface_structs(boundary).items():
        counts[name]["reachable_fields"] = program.layouts.count_reachable_fields(structs)
    for name, *_ in {(w.compartment, w.object, w.file, w.field) for w in sharing.writes}:
        counts[name]["written_fields"] += 1
    for name, stores in sharing.stores.items():
        counts[name].update(stores)
    for placed in sharing.objects:
        for site in placed.sites:
            counts[site.compartment].update(
                allocation_sites=1, private_sites=site.mode == "private"
            )
    return {
        name: Measures(**{k: int(n) for k, n in found.items()}) for name, found in counts.items()
    }


def by_name(program: Program, names: Iterable[str]) -> dict[str, str]:
    """Return the compartment that each name stands for: its own, or a module's in it."""
    return {part.module: part.compartment for part in program.parts} | {n: n for n in names}


def _seen(parts: Iterable[Unit | Binary]) -> tuple[Seen, ...]:
    found: set[Seen] = set()
    for part in parts:
        if isinstance(part, Unit):
            found |= {"ir", "types"}
        else:
            found.update(filter(None, ("symbols", part.facts.recovered_by)))
            found.update(["types"] if part.is_opaque and not part.facts.why_untyped else [])
    return tuple(what for what in get_args(Seen) if what in found)


def _modules(name: str, parts: list[Unit | Binary]) -> tuple[str, ...]:
    """Return the names as `lsmod` has them. A compartment without parts is one missing module."""
    found = ({part.module for part in parts} or {name}) - {CORE}
    return tuple(sorted(CORE if module == NAMESAKE else module for module in found))


def _exports(parts: Iterable[Unit | Binary]) -> tuple[str, ...]:
    own = (part for part in parts if part.compartment != CORE)
    return tuple(sorted({row.name for part in own for row in part.facts.symbols if row.exported}))


def describe(
    program: Program, graph: CallGraph, boundary: Boundary, sharing: Sharing, names: Iterable[str]
) -> list[Compartment]:
    """Return the compartments' rows, the core's first."""
    measures = _measures(program, graph, boundary, sharing)
    parts: dict[str, list[Unit | Binary]] = defaultdict(list)
    for part in program.parts:
        parts[part.compartment].append(part)
    rows = []
    for name in sorted(names, key=lambda name: (name != CORE, name)):
        own = parts[name]
        is_opaque = any(isinstance(part, Binary) and part.is_opaque for part in own)
        has_ir = any(isinstance(part, Unit) for part in own) and not is_opaque
        rows.append(
            Compartment(
                name=name,
                origin="ir" if has_ir else "binary",
                seen=_seen(own),
                exports=_exports(own),
                confined=_EVERYTHING if has_ir else ("calls",) if own else (),
                modules=_modules(name, own),
                files=tuple(sorted({part.file for part in own})),
                digest=cache.digest(*(part.digest for part in own)),
                measures=measures.get(name, Measures()),
            )
        )
    return rows


def _why_no_target(site: Site, graph: CallGraph) -> str:
    stores = [store for cell in site.cells for store in graph.stores.get(cell, ())]
    if stores:
        return "only null, or another pointer that has no target, is stored in it"
    if site.cells:
        return "no code among the inputs stores a function in it"
    if any(isinstance(origin, Parameter) for origin in site.origins):
        return "no code among the inputs passes a function for it"
    return "no function of its type reaches it"


def blind_spots(program: Program, graph: CallGraph, rows: list[Compartment]) -> Iterator[BlindSpot]:
    """Yield the code that has no IR, and the indirect calls that have no target."""
    for row in rows:
        if not row.files:
            detail = "none of its code is among the inputs, so its calls and writes are unknown"
            yield BlindSpot("binary-only", row.name, row.name, detail)
    yield from unknowns.blind_spots(program, rows)
    for binary in program.binaries:
        if not binary.is_opaque and not binary.source.is_module:
            detail = "it is assembly, so its writes and its indirect calls are unknown"
            yield BlindSpot("assembly", binary.compartment, binary.file, detail, binary.evidence)
    for unit in (unit for unit in program.units if unit.has_opaque_assembly):
        detail = "the writes and indirect calls of the assembly outside its functions are unknown"
        yield BlindSpot("assembly", unit.compartment, unit.file, detail, unit.evidence(NONE))
    empty: dict[tuple[str, str, str], list[Site]] = defaultdict(list)
    for unit, sites in graph.sites.items():
        for site in (site for site in sites if not site.targets):
            empty[unit.compartment, site.through, _why_no_target(site, graph)].append(site)
    for (compartment, through, why), sites in empty.items():
        at = min(site.evidence for site in sites)
        yield BlindSpot("no-target", compartment, through, why, at, len(sites))
