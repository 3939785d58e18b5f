"""Writes a lesson as a rules file, with the evidence in comments."""

from collections.abc import Iterable, Iterator

import msgspec

from bulkhead_policy.audit import Record
from bulkhead_policy.rules import Allow
from bulkhead_policy.text import counted, printable, toml_value

from . import Lesson, Proposal

#: How many records are quoted for one rule before the rest are counted.
_MOST_RECORDS = 8
_KEYS = (
    "source",
    "target",
    "function",
    "object",
    "owner",
    "field",
    "offset",
    "size",
    "widen",
    "free",
    "group",
    "right",
)


def keys(rule: Allow) -> dict[str, str | int]:
    """Return the keys that a rule sets."""
    given = msgspec.structs.asdict(rule)
    return {key: given[key] for key in _KEYS if given[key] is not None and given[key] is not False}


def assignments(rule: Allow) -> Iterator[str]:
    """Yield a rule's keys in TOML."""
    return (f"{key} = {toml_value(value)}" for key, value in keys(rule).items())


def _comments(texts: Iterable[str]) -> Iterator[str]:
    return (f"# {printable(text)}" for text in texts)


def _evidence(records: list[Record]) -> Iterator[str]:
    for record in records[:_MOST_RECORDS]:
        yield record.summary() + ("" if record.kind == "lost" else f": {record.circumstances()}")
    if len(records) > _MOST_RECORDS:
        yield f"and {counted(len(records) - _MOST_RECORDS, 'more record')}"


def _proposal(proposal: Proposal) -> Iterator[str]:
    table = ["[[allow]]", *assignments(proposal.rule)]
    yield from _comments(_evidence(proposal.records))
    if proposal.caution:
        yield from _comments([f"CAUTION: {proposal.caution}."])
    if proposal.objection:
        flag = f"WITHHELD: {proposal.objection}. Uncomment it only if the code is meant to do this."
        yield from _comments([flag, *table])
    else:
        yield from table


def totals(lesson: Lesson) -> str:
    """Count what a lesson holds."""
    if not lesson.proposals and not lesson.unfixed:
        return "The log is empty, so no rule is needed."
    withheld = sum(bool(proposal.objection) for proposal in lesson.proposals)
    unfixed = sum(map(len, lesson.unfixed.values()))
    return (
        f"{counted(len(lesson.proposals) - withheld, 'rule')} proposed, {withheld:,} withheld, "
        f"and {counted(unfixed, 'record')} that no rule fixes."
    )


def lines(lesson: Lesson) -> Iterator[str]:
    """Yield a rules file, which can also be appended to another."""
    # The blank line also ends a file that lacks its last newline.
    yield from ("", *_comments([totals(lesson)]))
    for proposal in sorted(lesson.proposals, key=lambda proposal: bool(proposal.objection)):
        yield from ("", *_proposal(proposal))
    for advice, records in lesson.unfixed.items():
        quoted = (f"  {text}" for text in _evidence(records))
        yield from ("", *_comments([f"NO RULE: {advice}.", *quoted]))
