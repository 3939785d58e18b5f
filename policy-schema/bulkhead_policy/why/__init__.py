"""Why a compartment may call a function or write an object, or why it may not."""

from bulkhead_policy import extents, names
from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.model import Policy

from . import calls, groups, writes
from .explanation import Answer, Explanation, describe_denial, unseen

__all__ = ["Explanation", "explain"]


def explain(policy: Policy, compartment: str, subject: str) -> Explanation:
    """Explain `subject`, which is `FUNCTION` or `OBJECT[.FIELD]`, as a person types them."""
    if policy.subject == "program":
        return Explanation((groups.answer(policy, compartment, subject),))
    name = names.compartment(policy, compartment)
    asker = next(row for row in policy.compartments if row.name == name)
    functions, objects = calls.known(policy), writes.known(policy)
    answers: list[Answer] = []
    # The name as typed comes first, since tidying it would spoil one that really holds spaces.
    for function in (subject, subject.strip().removesuffix("()")):
        if function in functions:
            answers += calls.answers(policy, asker, function)
            break
    if found := _find_field(subject, objects):
        answers += writes.answers(policy, asker, *found)
    if answers:
        return Explanation(tuple(answers))
    stem = subject.partition(".")[0]
    hint = closest(subject, functions | objects) or closest(f"struct {stem}", objects)
    # A function that only a denied gate led to has left no name behind.
    rules = [
        f" {rule.evidence} {describe_denial(rule)}."
        for rule in policy.denials
        if rule.target and not rule.function and names.is_about(rule.source, asker)
    ]
    if cause := unseen(asker, "writes"):
        rules.append(f" {cause}.")
    raise BulkheadError(
        f"The policy has no function or object {subject!r}: it lists only those at a boundary."
        f"{''.join(rules)}{hint}"
    )


def _find_field(typed: str, objects: set[str]) -> tuple[str, str | None] | None:
    """Split a name into object and field. An object's own name may hold dots."""
    if typed in objects:
        return typed, None
    path = typed.replace("->", ".")
    for stem in filter(None, extents.enclosing(path)):
        if found := stem if stem in objects else names.find_object(stem, objects):
            return found, path[len(stem) :].removeprefix(".") or None
    return None
