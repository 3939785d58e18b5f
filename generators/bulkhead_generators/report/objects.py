"""The data behind the search for objects and fields, and the list of who can write each."""

from collections import defaultdict
from typing import Any

from bulkhead_policy.model import Grant, Placement, Pointer, Policy, Write
from bulkhead_policy.rights import PHRASES, Rights
from bulkhead_policy.text import printable

from .explorer import pack

#: The writers of so many objects are packed together, and unpacked when one is asked for.
_BATCH = 32


def _fields(policy: Policy) -> dict[tuple[str, str | None], set[str]]:
    found: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    rows: list[Write | Grant | Pointer] = [*policy.writes, *policy.grants, *policy.pointers]
    for row in rows:
        found[row.object, row.file].update([row.field] if row.field else ())
    for read in policy.reads:
        found[read.object, read.file].update(read.fields)
    return found


def _writers(rights: Rights, placed: Placement, index: dict[str, int]) -> list[list[Any]]:
    """Most have a struct's rights in the same way, so those share a row."""
    alike: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for row in rights.writers(placed):
        alike[row.by, row.whole, row.fields, row.through, row.evidence].append(
            index[row.compartment]
        )
    return [
        [
            who,
            ", ".join(PHRASES[way] for way in by),
            whole,
            [*map(printable, fields)],
            [*map(printable, through)],
            printable(str(evidence or "")),
        ]
        for (by, whole, fields, through, evidence), who in alike.items()
    ]


def build(policy: Policy, index: dict[str, int]) -> dict[str, Any]:
    """Return the data, by the keys that `templates/report/data.js` reads."""
    rights, fields, placed = Rights(policy), _fields(policy), policy.objects
    listing = [
        [
            printable(row.object),
            printable(row.file or ""),
            index[row.owner],
            printable(f"{row.mode}: {row.reason}"),
            sorted(map(printable, fields[row.object, row.file])),
        ]
        for row in placed
    ]
    batches = (placed[start : start + _BATCH] for start in range(0, len(placed), _BATCH))
    return {
        "objects": pack(listing),
        "batch": _BATCH,
        "writers": [pack([_writers(rights, row, index) for row in rows]) for rows in batches],
    }
