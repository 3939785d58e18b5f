"""From an audit log to `[[allow]]` rules under which it, and the next run's, would be empty."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from bulkhead_policy import ranges
from bulkhead_policy.audit import Record
from bulkhead_policy.model import Policy
from bulkhead_policy.rules import Allow

from .remedies import Remedies, Remedy


class Proposal(NamedTuple):
    """A rule, and the records that call for it."""

    rule: Allow
    records: list[Record]
    #: Why the rule is withheld, if it is.
    objection: str
    caution: str


@dataclass(frozen=True)
class Lesson:
    """What a log teaches. Each record is in one place, and each list is in order."""

    proposals: list[Proposal]
    #: The records that no rule can or should fix, by the advice for them.
    unfixed: dict[str, list[Record]]


def _order(record: Record) -> tuple[object, ...]:
    place = (record.object or "", record.offset or 0, record.size or 0, record.symbol or "")
    return record.compartment, record.kind, *place, repr(record)


def _joined(remedy: Remedy, spans: list[tuple[int, int, Record]]) -> Iterator[Proposal]:
    """Propose one rule for each run of bytes."""
    assert remedy.rule
    rest = sorted(spans, key=lambda span: span[0], reverse=True)
    for low, high in ranges.union(span[:2] for span in spans):
        records = []
        while rest and rest[-1][0] <= high:
            records.append(rest.pop()[2])
        rule = replace(remedy.rule, offset=low, size=high - low + 1)
        yield Proposal(rule, sorted(records, key=_order), remedy.objection, remedy.caution)


def learn(policy: Policy, records: Iterable[Record]) -> Lesson:
    """Propose rules. The order of the records makes no difference."""
    remedies = Remedies(policy)
    unfixed: dict[str, list[Record]] = defaultdict(list)
    named: dict[Remedy, list[Record]] = defaultdict(list)
    spans: dict[Remedy, list[tuple[int, int, Record]]] = defaultdict(list)
    for record in sorted(records, key=_order):
        remedy = remedies.find(record)
        if not (rule := remedy.rule):
            unfixed[remedy.objection].append(record)
        elif rule.offset is None or rule.size is None:
            named[remedy].append(record)
        else:
            whole = remedy._replace(rule=replace(rule, offset=None, size=None))
            spans[whole].append((rule.offset, rule.offset + rule.size - 1, record))
    proposals = [
        Proposal(r.rule, own, r.objection, r.caution) for r, own in named.items() if r.rule
    ]
    proposals += [joined for remedy, own in spans.items() for joined in _joined(remedy, own)]
    proposals.sort(key=lambda proposal: _order(proposal.records[0]))
    return Lesson(proposals, dict(sorted(unfixed.items())))
