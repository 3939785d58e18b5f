"""The tables of what needs attention, for a whole policy or for one compartment."""

from collections import Counter, defaultdict
from typing import NamedTuple

from bulkhead_policy import attention, graph
from bulkhead_policy.model import CORE, BlindSpot, Policy, Write
from bulkhead_policy.text import dotted, listed

#: With more rows than this, a kind of blind spot is not news.
_COMMON = 100


class Section(NamedTuple):
    """One table. A column called `Compartment` holds exactly one compartment's name."""

    anchor: str
    title: str
    meaning: str
    columns: tuple[str, ...]
    #: None stands for a count that is not known.
    rows: list[tuple[str | int | None, ...]]
    #: The query that lists every row.
    query: str
    #: Some code was not seen, so having no rows does not mean that there are none.
    is_partial: bool = False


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
                w.compartment,
                dotted(w.object, w.field),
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
                listed(row.writers, 5),
                listed(row.callers, 5),
                len(row.targets),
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
            (f.compartment, f.function, f.value, f"{f.kind}: {f.detail}", str(f.evidence))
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
            (*row[:3], None, None, row.over_shared) if row.compartment in unseen else tuple(row)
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
            (s.kind, s.compartment, s.subject, s.detail, str(s.evidence or ""))
            for s in sorted(spots, key=modules_first)
        ],
        "blind-spots",
    )


def needing_attention(policy: Policy, only: str | None = None) -> list[Section]:
    """Return the tables that a report opens with, or the rows of them that concern `only`."""
    return [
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
    return {
        "compartment": len(policy.compartments),
        "address space": len({row.space for row in policy.spaces}),
        "gate": len(policy.gates),
        "write": sum(write.via is None for write in policy.writes),
        "object": len(policy.objects),
        "check": len(policy.checks),
    }
