"""The tables of what needs attention, for a whole policy or for one compartment."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from bulkhead_policy import attention, graph, risks
from bulkhead_policy.model import CORE, BlindSpot, Policy, Write
from bulkhead_policy.risks import Risk
from bulkhead_policy.text import dotted, listed, printable

#: With more rows than this, a kind of blind spot is not news.
_COMMON = 100
#: A longer list of names is folded.
_FEW = 5


class Link(NamedTuple):
    """A name that leads to its view."""

    text: str
    address: str


class Fold(NamedTuple):
    """A cell that opens."""

    summary: str
    lines: tuple[str, ...]


#: None stands for a count that is not known.
Cell = str | int | Link | Fold | None


class Section(NamedTuple):
    """One table."""

    anchor: str
    title: str
    meaning: str
    columns: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    #: The query that lists every row.
    query: str
    #: Some code was not seen, so having no rows does not mean that there are none.
    is_partial: bool = False


def _link(view: str, name: str, field: str | None = None) -> Link:
    """`templates/report/address.js` reads these."""
    keys = {view: printable(name)} | ({"field": printable(field)} if field else {})
    return Link(dotted(name, field), f"#{urlencode(keys)}")


def _names(names: Sequence[str]) -> str | Fold:
    return Fold(listed(names, _FEW), tuple(names)) if names[_FEW:] else ", ".join(names)


def _subject(risk: Risk) -> Cell:
    return risk.object if risk.kind == "blind-spot" else _link("name", risk.object)


def _risks(policy: Policy, only: str | None) -> Section:
    return Section(
        "risks",
        "Routes to root",
        "What an attacker who has taken over a module can still do, the worst first. "
        "100 is root at once.",
        ("Score", "Compartment", "Object", "Reason", "Source line", "Closed by"),
        [
            (
                risk.score,
                _link("module", risk.compartment),
                _subject(risk),
                risk.reason,
                str(risk.evidence or ""),
                Fold("this rule", tuple(risk.rule.splitlines())) if risk.rule else "no rule",
            )
            for risk in risks.find(policy)
            if only in (None, risk.compartment)
        ],
        "risks",
        _has_unseen_code(policy, only),
    )


def _unseen_writers(policy: Policy) -> list[str]:
    return [row.name for row in policy.compartments if "writes" not in row.confined]


def _has_unseen_code(policy: Policy, only: str | None) -> bool:
    return any(row.origin == "binary" and only in (None, row.name) for row in policy.compartments)


def _protected(policy: Policy, only: str | None) -> Section:
    fields: dict[tuple[str, str], list[Write]] = defaultdict(list)
    for write in attention.protected_writes(policy):
        if only in (None, write.compartment):
            fields[write.compartment, dotted(write.object, write.field)].append(write)
    firsts = [min(rows, key=lambda w: (w.via is not None, not w.exact)) for rows in fields.values()]
    # Many modules write `task_struct`, and would bury the one that writes `cred`.
    writers = Counter(name for name, _ in {(write.object, write.compartment) for write in firsts})
    firsts.sort(key=lambda w: (not w.exact, writers[w.object], w.object, w.compartment))
    unseen = listed(name for name in _unseen_writers(policy) if only in (None, name))
    return Section(
        "protected",
        "Writes to protected objects",
        "These objects decide who is root or what the kernel runs. Each write should be expected."
        + (unseen and f" The writes of {unseen} are unknown."),
        ("Compartment", "Field", "Written by", "Source line"),
        [
            (
                _link("module", w.compartment),
                _link("object", w.object, w.field),
                (w.via or "its own code") + ("" if w.exact else " (widened)"),
                str(w.evidence),
            )
            for w in firsts
        ],
        "writes",
        bool(unseen),
    )


def _pointers(policy: Policy, only: str | None) -> Section:
    return Section(
        "pointers",
        "Function pointers writable across compartments",
        "A writer chooses which of the targets another compartment calls. "
        "Those that modules store to while they run come first, and constant tables are left out.",
        ("Pointer", "Writers", "Callers", "Targets", "Called at"),
        [
            (
                dotted(row.object, row.field),
                _names(row.writers),
                _names(row.callers),
                _names([target.function for target in row.targets]),
                str(row.evidence),
            )
            for row in attention.writable_pointers(policy)
            if only is None or only in row.writers
        ],
        "pointers",
        _has_unseen_code(policy, only),
    )


def _findings(policy: Policy, only: str | None) -> Section:
    return Section(
        "findings",
        "Unchecked indices and overflows",
        "A value from another compartment is used without a check. Each may be a bug.",
        ("Compartment", "Function", "Value", "Finding", "Source line"),
        [
            (
                _link("module", f.compartment),
                f.function,
                f.value,
                f"{f.kind}: {f.detail}",
                str(f.evidence),
            )
            for f in sorted(policy.findings, key=lambda f: f.kind != "unchecked-index")
            if only in (None, f.compartment)
        ],
        "findings",
        _has_unseen_code(policy, only),
    )


def _widest(policy: Policy) -> Section:
    unseen = set(_unseen_writers(policy))
    return Section(
        "widest",
        "The widest compartments",
        "What a bug in each module could reach: the gates that it may call, and the fields that it "
        "may write in the objects of others. Over-shared objects are open to it only because keys "
        "ran short.",
        ("Compartment", "Gates", "That switch rights", "Fields", "In objects", "Over-shared"),
        [
            (
                _link("module", row.compartment),
                row.gates,
                row.switches,
                *((None, None) if row.compartment in unseen else (row.fields, row.objects)),
                row.over_shared,
            )
            for row in attention.reaches(policy)
            if row.compartment != CORE
        ],
        "gates",
    )


def _blind_spots(policy: Policy, only: str | None) -> Section:
    spots = [spot for spot in policy.blind_spots if only in (None, spot.compartment)]
    counts = Counter(spot.kind for spot in spots)
    details = Counter(spot.detail for spot in spots)

    def modules_first(spot: BlindSpot) -> tuple[object, ...]:
        # What holds for every module of a distribution would bury the rest.
        is_common = details[spot.detail] > _COMMON
        is_binary = spot.kind == "binary-only"
        return (
            is_binary and is_common,
            not is_binary,
            spot.compartment == CORE,
            counts[spot.kind],
            spot.kind,
        )

    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    return Section(
        "blind-spots",
        "Blind spots",
        "What the analysis could not see. Here the policy may allow too much, or too little."
        + (kinds and f" By kind: {kinds}."),
        ("Kind", "Compartment", "Subject", "Detail", "Source line"),
        [
            (s.kind, _link("module", s.compartment), s.subject, s.detail, str(s.evidence or ""))
            for s in sorted(spots, key=modules_first)
        ],
        "blind-spots",
    )


def _groups(policy: Policy) -> list[Section]:
    members: list[tuple[Cell, ...]] = [
        (r.group, r.outside, r.kind, r.name, str(r.evidence)) for r in policy.groups
    ]
    openings: list[tuple[Cell, ...]] = [
        (r.group, r.function, r.right, r.via or "its own code", str(r.evidence))
        for r in policy.openings
    ]
    return [
        Section(
            "openings",
            "Functions that open a group",
            "A bug in one of these can reach the group. Their callees run with it closed.",
            ("Group", "Function", "Right", "For", "Source line"),
            openings,
            "openings",
        ),
        Section(
            "groups",
            "Objects in groups",
            "Outside is what all other code may do.",
            ("Group", "Outside", "Kind", "Name", "Source line"),
            members,
            "groups",
        ),
    ]


def needing_attention(policy: Policy, only: str | None = None) -> list[Section]:
    """Return the tables that a report opens with, or the rows of them that concern `only`."""
    if policy.subject == "program":
        return [*_groups(policy), _blind_spots(policy, only)]
    return [
        _risks(policy, only),
        _protected(policy, only),
        _pointers(policy, only),
        _findings(policy, only),
        *([] if only else [_widest(policy)]),
        _blind_spots(policy, only),
    ]


def neighbours(policy: Policy, name: str) -> Section:
    """Return what a compartment and each of its neighbours may do to one another."""
    edges, nothing = graph.edges(policy), graph.Edge()
    others = {end for ends in edges if name in ends for end in ends} - {name}
    rows = []
    for other in sorted(others):
        out, back = edges.get((name, other), nothing), edges.get((other, name), nothing)
        rows.append((other, len(out.gates), out.fields, len(back.gates), back.fields))
    return Section(
        "neighbours",
        "Neighbours",
        f"Out is what {name} may do to the neighbour, and in is the reverse.",
        ("Compartment", "Gates out", "Fields out", "Gates in", "Fields in"),
        [*sorted(rows, key=lambda row: -sum(row[1:]))],
        "gates",
    )


def totals(policy: Policy) -> dict[str, int]:
    """Return the size of a policy."""
    if policy.subject == "program":
        return {"group": len({row.group for row in policy.groups}), "opening": len(policy.openings)}
    return {
        "compartment": len(policy.compartments),
        "address space": len({row.space for row in policy.spaces}),
        "gate": len(policy.gates),
        "write": sum(write.via is None for write in policy.writes),
        "object": len(policy.objects),
        "check": len(policy.checks),
    }
