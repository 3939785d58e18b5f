"""The policy's tables as plain rows, filtered by source, target and object."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from . import model, names, risks
from .errors import BulkheadError, closest
from .model import Policy, Record
from .rights import Rights, Writer

Row = dict[str, Any]


@dataclass(frozen=True)
class Filter:
    """Resolved names. `subject` is an object or, in tables of functions, a function."""

    source: str | None
    target: str | None
    subject: str | None

    def takes(
        self, sources: Iterable[str], targets: Iterable[str], subjects: Iterable[str] = ()
    ) -> bool:
        return (
            (self.source is None or self.source in sources)
            and (self.target is None or self.target in targets)
            and (self.subject is None or self.subject in subjects)
        )


def _compartments(policy: Policy, want: Filter) -> Iterable[Record]:
    return (row for row in policy.compartments if want.takes([row.name], [row.name]))


def _gates(policy: Policy, want: Filter) -> Iterable[Record]:
    return (g for g in policy.gates if want.takes([g.source], [g.target], [g.function, *g.aliases]))


def _lent(policy: Policy, want: Filter) -> Iterable[Record]:
    users = {(g.function, g.source) for g in policy.gates if not g.switch}
    for row in policy.lent:
        sources = [want.source or ""] if (row.function, want.source) in users else []
        if want.takes(sources, [model.CORE], [row.function]):
            yield row


def _write_table(borrowed: bool) -> Callable[[Policy, Filter], Iterable[Record]]:
    def select(policy: Policy, want: Filter) -> Iterable[Record]:
        owners = {(row.object, row.file): row.owner for row in policy.objects}
        return (
            row
            for row in policy.writes
            if (row.via is not None) == borrowed
            and want.takes([row.compartment], [owners[row.object, row.file]], [row.object])
        )

    return select


def _writers(policy: Policy, want: Filter) -> Iterable[Record]:
    rights, anyone = Rights(policy), [want.source or ""]
    chosen = (row for row in policy.objects if want.takes(anyone, [row.owner], [row.object]))
    writers = (writer for placed in chosen for writer in rights.writers(placed))
    return (writer for writer in writers if want.source in (None, writer.compartment))


def _risks(policy: Policy, want: Filter) -> Iterable[Record]:
    return (r for r in risks.find(policy) if want.takes([r.compartment], r.through, [r.object]))


def _grants(policy: Policy, want: Filter) -> Iterable[Record]:
    owners = {(row.object, row.file): row.owner for row in policy.objects}
    return (
        row
        for row in policy.grants
        if want.takes([row.compartment], [owners[row.object, row.file]], [row.object])
    )


def _reads(policy: Policy, want: Filter) -> Iterable[Record]:
    owners = {(row.object, row.file): [row.owner] for row in policy.objects}
    return (
        row
        for row in policy.reads
        if want.takes([row.compartment], owners.get((row.object, row.file), []), [row.object])
    )


def _transfers(policy: Policy, want: Filter) -> Iterable[Record]:
    return (row for row in policy.objects if want.takes(row.members, row.members, [row.object]))


def _classes(policy: Policy, want: Filter) -> Iterable[Record]:
    held = {row.sharing_class for row in policy.objects if row.object == want.subject}
    return (
        row
        for row in policy.classes
        if want.takes(row.members, row.members, [want.subject or ""] if row.name in held else [])
    )


def _pointers(policy: Policy, want: Filter) -> Iterable[Record]:
    return (row for row in policy.pointers if want.takes(row.writers, row.callers, [row.object]))


def _checks(policy: Policy, want: Filter) -> Iterable[Record]:
    called = {(g.function, g.file) for g in policy.gates if g.source == want.source}
    for row in policy.checks:
        # A check that names no source holds for every compartment that has a gate to the function.
        source = row.source or (want.source if (row.function, row.file) in called else None)
        if want.takes([source or ""], [row.target], [row.function]):
            yield row


def _findings(policy: Policy, want: Filter) -> Iterable[Record]:
    return (
        f for f in policy.findings if want.takes([f.compartment], [f.compartment], [f.function])
    )


def _spaces(policy: Policy, want: Filter) -> Iterable[Record]:
    return (row for row in policy.spaces if want.takes([row.compartment], [row.compartment]))


def _blind_spots(policy: Policy, want: Filter) -> Iterable[Record]:
    return (
        row
        for row in policy.blind_spots
        if want.takes([row.compartment], [row.compartment], [row.subject])
    )


def _groups(policy: Policy, want: Filter) -> Iterable[Record]:
    return (row for row in policy.groups if want.subject in (None, row.group))


def _openings(policy: Policy, want: Filter) -> Iterable[Record]:
    return (row for row in policy.openings if want.subject in (None, row.group))


@dataclass(frozen=True)
class Table:
    """One kind of query."""

    record: type[Record]
    select: Callable[[Policy, Filter], Iterable[Record]]
    #: What `--object` names here.
    subject: str | None
    #: The keys that a person sees first.
    columns: str


_WRITE_COLUMNS = "compartment object field offset size bits mode exact evidence"
TABLES = {
    "compartments": Table(
        model.Compartment, _compartments, None, "name from seen confined modules"
    ),
    "gates": Table(
        model.Gate, _gates, "function", "id source target function kind switch exact evidence"
    ),
    "lent": Table(model.Lent, _lent, "function", "function file calls"),
    "writes": Table(model.Write, _write_table(borrowed=False), "object", _WRITE_COLUMNS),
    "borrowed-writes": Table(
        model.Write, _write_table(borrowed=True), "object", f"via {_WRITE_COLUMNS}"
    ),
    "writers": Table(Writer, _writers, "object", "compartment object by whole fields through"),
    "risks": Table(risks.Risk, _risks, "subject", "score kind compartment object evidence reason"),
    "grants": Table(
        model.Grant, _grants, "object", "compartment right object field function evidence"
    ),
    "reads": Table(model.Read, _reads, "object", "compartment object fields"),
    "transfers": Table(
        model.Placement, _transfers, "object", "object mode owner class members over_shared"
    ),
    "classes": Table(model.SharingClass, _classes, "object", "name key members"),
    "pointers": Table(model.Pointer, _pointers, "object", "object field writers callers targets"),
    "checks": Table(
        model.Check, _checks, "function", "function value ranges origin source error evidence"
    ),
    "findings": Table(
        model.Finding, _findings, "function", "kind compartment function value detail evidence"
    ),
    "spaces": Table(model.Residence, _spaces, None, "space compartment key home"),
    "blind-spots": Table(
        model.BlindSpot, _blind_spots, "subject", "kind compartment subject evidence detail"
    ),
    "groups": Table(model.Grouped, _groups, "group", "group outside kind name evidence"),
    "openings": Table(model.Opening, _openings, "group", "group function right via evidence"),
}


def _subjects(policy: Policy, what: str) -> set[str]:
    if what == "group":
        return {row.group for row in policy.groups}
    objects = {row.object for row in policy.objects}
    if what == "object":
        return objects | {row.object for row in policy.pointers}
    functions = {name for gate in policy.gates for name in (gate.function, *gate.aliases)}
    functions |= {row.function for row in policy.checks} | {f.function for f in policy.findings}
    if what == "function":
        return functions
    return objects | functions | {row.subject for row in policy.blind_spots}


def find_table(kind: str) -> Table:
    """Return the table called `kind`."""
    if table := TABLES.get(kind.replace("_", "-")):
        return table
    hint = closest(kind, TABLES) or f" Choose from {', '.join(TABLES)}."
    raise BulkheadError(f"There is no query {kind!r}.{hint}")


def select(
    policy: Policy,
    kind: str,
    source: str | None = None,
    target: str | None = None,
    subject: str | None = None,
) -> list[Record]:
    """Return the records of one table that match all of the given names."""
    table = find_table(kind)
    if subject is not None:
        if table.subject is None:
            raise BulkheadError(f"`{kind}` has no objects to filter by. Use --source.")
        subject = names.subject(subject, _subjects(policy, table.subject), table.subject)
    want = Filter(
        None if source is None else names.compartment(policy, source),
        None if target is None else names.compartment(policy, target),
        subject,
    )
    return list(table.select(policy, want))


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        return as_row(value)
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def as_row(record: Record) -> Row:
    """Return a record as JSON types, with the keys that the file omits for being defaults."""
    values = msgspec.structs.astuple(record)
    return dict(zip(record.__struct_encode_fields__, map(_plain, values), strict=True))
