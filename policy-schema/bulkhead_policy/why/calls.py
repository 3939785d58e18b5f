"""Why a compartment has a gate to a function, or has none."""

from collections.abc import Iterator

from bulkhead_policy import ranges
from bulkhead_policy.model import Compartment, Gate, Policy
from bulkhead_policy.names import is_about, matches
from bulkhead_policy.text import counted, dotted, listed

from .explanation import (
    Answer,
    Step,
    blind_steps,
    denial_step,
    shortened,
    unseen,
)

#: Compartment, name and file.
_Function = tuple[str, str, str | None]


def _defined(policy: Policy) -> set[_Function]:
    """Return every function whose compartment the policy shows."""
    found = {(g.target, name, g.file) for g in policy.gates for name in (g.function, *g.aliases)}
    found |= {(t.compartment, t.function, t.file) for p in policy.pointers for t in p.targets}
    found |= {(row.target, row.function, row.file) for row in policy.checks}
    found |= {(row.compartment, row.function, row.file) for row in policy.findings}
    homes = {file: row.name for row in policy.compartments for file in row.files}
    places = [row.evidence for row in policy.gates] + [row.evidence for row in policy.writes]
    inner = {(homes[p.file], p.function, p.file) for p in places if p.function and p.file in homes}
    named = {function[:2] for function in found}
    return found | {function for function in inner if function[:2] not in named}


def known(policy: Policy) -> set[str]:
    """Return the names of the functions that can be asked about."""
    denied = {rule.function for rule in policy.denials if rule.function}
    return {name for _, name, _ in _defined(policy)} | denied


def answers(policy: Policy, asker: Compartment, name: str) -> list[Answer]:
    """Answer for each gate that `asker` has to a function called `name`, or say why it has none."""
    gates = [gate for gate in policy.gates if name == gate.function or name in gate.aliases]
    if own := [gate for gate in gates if gate.source == asker.name]:
        return [
            Answer(
                "yes",
                f"{gate.source} may call {gate.function} in {gate.target}",
                (*_gate_steps(policy, gate), *_check_steps(policy, gate)),
            )
            for gate in own
        ]
    definitions = sorted((c, file or "") for c, n, file in _defined(policy) if n == name)
    steps = shortened(
        (Step("defined", f"in {c}" + (f", {file}" if file else "")) for c, file in definitions),
        "gates",
    )
    if gates:
        steps.append(Step("others", f"gates to it from {listed(g.source for g in gates)}"))
    homes = [row for row in policy.compartments if row.name in dict(definitions)]
    if asker in homes:
        return [Answer("yes", f"{name} is part of {asker.name}, and needs no gate", tuple(steps))]
    rules = [
        denial_step(rule)
        for rule in policy.denials
        if not rule.object
        and is_about(rule.source, asker)
        and matches(rule.function, name)
        and (any(is_about(rule.target, home) for home in homes) if homes else rule.function)
    ]
    missing = f"{asker.name} has no gate to {name}"
    if rules:
        return [Answer("no", f"{missing}: a rule denies it", (*rules, *steps))]
    steps += blind_steps(
        spot
        for spot in policy.blind_spots
        if spot.compartment == asker.name and spot.kind in ("no-target", "binary-only")
    )
    if cause := unseen(asker, "calls"):
        return [Answer("unknown", f"{missing}, but {cause}", tuple(steps))]
    return [Answer("no", f"{missing}: the analysis found no such call", tuple(steps))]


def _gate_steps(policy: Policy, gate: Gate) -> Iterator[Step]:
    number = "" if gate.id is None else f", id {gate.id}"
    yield Step("gate", f"{gate.kind}{number}")
    aliases = f", also as {listed(gate.aliases)}" if gate.aliases else ""
    yield Step("defined", (gate.file or "by no input") + aliases)
    first = "; the first" if gate.sites > 1 else ""
    yield Step("called", f"from {counted(gate.sites, 'place')}{first}", gate.evidence)
    if gate.through:
        yield Step("through", gate.through)
    if gate.registered:
        yield Step("registered", "its address is taken", gate.registered)
    for pointer in policy.pointers:
        if dotted(pointer.object, pointer.field) == gate.through:
            how = "set in constant tables" if pointer.constant else "set in writable memory"
            holds = counted(len(pointer.targets), "target")
            yield Step("pointer", f"{how} by {listed(pointer.writers)}; it has {holds}")
    if not gate.exact:
        yield Step("widened", "the analysis could not rule this call out; it may never happen")
    rights = f"switch to those of {gate.target}" if gate.switch else f"stay those of {gate.source}"
    yield Step("rights", rights + (f": {gate.reason}" if gate.reason else ""))
    borrowed = [
        dotted(write.object, write.field)
        for write in policy.writes
        if write.via == gate.function and write.compartment == gate.source
    ]
    if borrowed:
        yield Step("writes", listed(borrowed))


def _check_steps(policy: Policy, gate: Gate) -> Iterator[Step]:
    callee = (gate.target, gate.function, gate.file)
    for check in policy.checks:
        applies = check.source in (None, gate.source)
        if applies and (check.target, check.function, check.file) == callee:
            allowed = f"{check.value} in {ranges.describe(check.ranges)}"
            error = f", or else {check.error}" if check.error else ""
            yield Step("check", f"{check.origin}: {allowed}{error}", check.evidence)
    for row in policy.findings:
        if (row.compartment, row.function, row.file) == callee:
            yield Step("finding", f"{row.kind}, {row.value}: {row.detail}", row.evidence)
    yield from blind_steps(
        spot
        for spot in policy.blind_spots
        if spot.subject == gate.function and spot.compartment in (gate.source, gate.target)
    )
