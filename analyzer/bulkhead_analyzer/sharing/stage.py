"""Runs the shared-data analysis, and turns its results into rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from bulkhead_policy.model import (
    BlindSpot,
    CorePointer,
    Denial,
    Grant,
    Placement,
    Pointer,
    Read,
    SharingClass,
    Write,
)
from bulkhead_policy.rules import Rules

from .. import knowledge
from ..callgraph import CallGraph
from ..interface import Interface
from ..like import Like
from ..points_to.stage import PointsTo
from ..program import Program
from ..summaries import Summaries
from . import coverage, members, pointers, reads
from .addresses import Addresses
from .aliases import Aliases
from .exposure import Exposure
from .flows import Flows
from .grants import Grants
from .heat import Heat
from .lodgings import Lodgings
from .object_rules import ObjectRules
from .objects import Objects
from .parts import Parts
from .placement import Placer
from .privacy import Privacy
from .usage import Usage, Usages
from .writes import Writes


@dataclass
class Sharing:
    """Each list is in order."""

    objects: list[Placement]
    classes: list[SharingClass]
    writes: list[Write]
    grants: list[Grant]
    reads: list[Read]
    pointers: list[Pointer]
    core_pointers: list[CorePointer]
    denials: list[Denial]
    blind_spots: list[BlindSpot]
    #: Each module's `foreign_stores` and `blind_stores`.
    stores: Mapping[str, Counter[str]]


def _write_rows(placed: Placement, usage: Usage) -> Iterator[Write]:
    for permission in usage.permissions if placed.mode != "private" else ():
        widened, at = min((widened, at) for at, widened in permission.sites.items())
        part = permission.field
        yield Write(
            compartment=permission.compartment,
            object=placed.object,
            file=placed.file,
            field=part.path,
            offset=part.offset,
            size=part.size,
            bits=part.bits,
            mode=placed.mode,
            exact=not widened,
            evidence=at,
            sites=len(permission.sites),
            via=permission.via,
            percpu=permission.percpu,
        )


def _grant_rows(placed: Placement, usage: Usage) -> Iterator[Grant]:
    for (source, right, part), (at, callee) in usage.grants.items():
        if right == "free" or placed.mode != "share" or source not in placed.members:
            place = (placed.object, placed.file, part.path, part.offset, part.size)
            yield Grant(source, *place, right, callee or None, at)


def _grant_order(row: Grant) -> tuple[object, ...]:
    place = (row.offset, row.field or "", row.size or 0)
    return row.compartment, row.object, row.file or "", *place, row.right


def _write_order(row: Write) -> tuple[object, ...]:
    place = (row.offset, row.bits or (), row.field or "", row.size or 0)
    return row.compartment, row.object, row.file or "", *place, row.via or ""


def analyze(
    program: Program,
    graph: CallGraph,
    summaries: Summaries,
    interface: Interface,
    points_to: PointsTo,
    rules: Rules,
    compartments: Collection[str],
    faults: Mapping[tuple[str, str], int],
    user_keys: int,
    like: Like | None,
) -> Sharing:
    """Find the shared data, and place it. `faults` are a profile's, by compartment and object."""
    objects, exposure = Objects(program, summaries.path), Exposure(program, summaries, interface)
    privacy = Privacy(exposure, points_to)
    chosen = (spelt for rule in rules.protect for spelt in (rule.object, f"struct {rule.object}"))
    addresses = Addresses(program, objects, privacy, {*knowledge.PROTECTED, *chosen})
    aliases = Aliases(Flows(program, graph, objects, addresses))
    lodgings = Lodgings(program, objects, aliases, summaries, exposure.users)
    writes = Writes(program, objects, summaries, interface, privacy, aliases, lodgings)
    usages = Usages(program, objects, writes, interface, privacy, aliases)
    object_rules = ObjectRules(program, objects, usages, rules, compartments)
    object_rules.protect()
    members.add(program, summaries, objects, usages)
    denials = object_rules.apply_access()
    Grants(objects, usages, summaries, privacy, aliases).add(program, interface)
    Parts(program, objects, usages, lodgings).add()
    heat = Heat(program, summaries, objects, usages, faults)
    object_rules.protect()
    placed, classes = Placer(
        usages, objects, exposure.users, program.layouts.holders, compartments, heat
    ).place(like, user_keys)
    grants = [row for found, usage in usages.items() for row in _grant_rows(placed[found], usage)]
    rows = [row for found, usage in usages.items() for row in _write_rows(placed[found], usage)]
    unknown = usages.get(objects.unknown, Usage()).permissions
    untyped = [(permission.compartment, at) for permission in unknown for at in permission.sites]
    ordered = [placed[found] for found in sorted(placed, key=lambda found: found.order)]
    shared = pointers.in_classes(placed, lodgings)
    crossing, core_pointers = pointers.find(program, graph, objects, usages, shared)
    return Sharing(
        objects=ordered,
        classes=pointers.with_structs(classes, shared),
        writes=sorted(rows, key=_write_order),
        grants=sorted(grants, key=_grant_order),
        reads=reads.find(program, objects, writes),
        pointers=crossing,
        core_pointers=core_pointers,
        denials=denials,
        blind_spots=[
            *coverage.by_function(
                "untyped-write", "no type or origin names what it writes", untyped
            ),
            *coverage.by_function(
                "assembly", "assembly may write what it is handed", writes.guessed
            ),
            # Without the core's IR, none of its allocations is known, as its own blind spot says.
            *(coverage.blind_spots(ordered, rows) if program.has_core else ()),
        ],
        stores=coverage.count(writes.accounts, placed) if program.has_core else {},
    )
