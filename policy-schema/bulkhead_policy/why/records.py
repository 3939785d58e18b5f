"""Why a record is in the audit log, and what would take it out."""

from collections.abc import Iterable, Iterator

from bulkhead_policy.audit import Record
from bulkhead_policy.learn import writing
from bulkhead_policy.learn.remedies import Remedies, Remedy
from bulkhead_policy.model import Policy
from bulkhead_policy.ranges import describe
from bulkhead_policy.text import listed

from . import calls, groups, writes
from .explanation import Answer, Explanation, Step


def explain(policy: Policy, records: Iterable[Record]) -> Iterator[Explanation]:
    """Explain each record. The verdict is `yes` only if this policy allows what was logged."""
    remedies, objects = Remedies(policy), writes.known(policy)
    for record in records:
        remedy = remedies.find(record)
        steps = []
        if record.kind != "lost":
            steps.append(Step("logged", record.circumstances()))
        if record.rule:
            steps.append(Step("because", record.rule))
        steps += [*_policy_steps(policy, objects, record, remedy), *_remedy_steps(remedy)]
        answer = Answer("yes" if remedy.is_allowed else "no", record.summary(), tuple(steps))
        yield Explanation((answer,))


def _remedy_steps(remedy: Remedy) -> Iterator[Step]:
    if not remedy.rule:
        yield Step("remedy", remedy.objection)
        return
    yield Step("remedy", f"[[allow]] with {', '.join(writing.assignments(remedy.rule))}")
    if remedy.objection:
        yield Step("withheld", remedy.objection)
    if remedy.caution:
        yield Step("caution", remedy.caution)


def _policy_steps(
    policy: Policy, objects: set[str], record: Record, remedy: Remedy
) -> Iterator[Step]:
    if policy.subject == "program":
        if record.symbol and any(row.group == record.object for row in policy.groups):
            answer = groups.answer(policy, record.symbol, record.object or "")
            yield from (Step("policy", answer.summary), *answer.steps)
    elif record.kind == "value":
        yield from _check_steps(policy, record)
    elif record.kind == "pointer":
        yield from _pointer_steps(policy, record)
    elif remedy.rule or remedy.is_allowed:
        asker = next(row for row in policy.compartments if row.name == record.compartment)
        if record.callee:
            answers = calls.answers(policy, asker, record.callee)
        elif name := next((n for n in (record.object, record.type) if n in objects), None):
            # The monitor's field may be one of the variable's struct, which the object lacks.
            named = {row.field for row in policy.writes if row.object == name}
            field = (remedy.rule and remedy.rule.field) or record.field
            answers = writes.answers(policy, asker, name, field if field in named else None)
        else:
            yield Step("policy", f"it has no row for {record.object}")
            return
        for answer in answers:
            yield from (Step("policy", answer.summary), *answer.steps)


def _check_steps(policy: Policy, record: Record) -> Iterator[Step]:
    for check in policy.checks:
        if (check.function, check.value) == (record.object, record.field):
            caller = f", for calls from {check.source}" if check.source else ""
            text = f"{check.origin}: {check.value} in {describe(check.ranges)}{caller}"
            yield Step("check", text, check.evidence)


def _pointer_steps(policy: Policy, record: Record) -> Iterator[Step]:
    for row in policy.pointers:
        if row.object in (record.object, record.type) and row.field == record.field:
            yield Step("called", f"by {listed(row.callers)}", row.evidence)
            yield Step("writers", listed(row.writers) or "none")
            yield Step("may hold", listed(target.function for target in row.targets) or "nothing")
