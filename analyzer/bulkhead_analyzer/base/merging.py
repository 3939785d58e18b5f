"""Takes the rows that concern new compartments from the inputs' own policy into the base."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec.structs import replace

from bulkhead_policy import keys, names, validate
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, BlindSpot, Gate, Pointer, Policy, Residence, Target
from bulkhead_policy.profile import Profile
from bulkhead_policy.rules import Rules
from bulkhead_toolchain import progress

from .. import grouping
from ..grouping import pins, traffic
from .context import Base
from .memory import Memory


def _new_compartments(base: Policy, added: Policy) -> set[str]:
    had = {row.name: row for row in base.compartments}
    homes = {module: row.name for row in base.compartments for module in row.modules}
    new, changed = set(), []
    for row in added.compartments:
        old = had.get(row.name)
        for module in row.modules if row.files else ():
            if homes.get(module, row.name) != row.name:
                raise BulkheadError(f"has {module} in {homes[module]!r} already. Leave it out.")
            if old and old.files and module not in homes:
                raise BulkheadError(
                    f"has a compartment {row.name!r} already, which {module} cannot join. "
                    "Give it another name, or analyse all inputs without --base."
                )
        if not old or (row.files and not old.files and row.name != CORE):
            new.add(row.name)
        elif row.files and row.digest != old.digest:
            changed.append(row.name)
    if changed and not new:
        raise BulkheadError(
            f"has another build of {changed[0]!r} already. Add it to the policy that did not have "
            "it yet, or analyse all inputs without --base."
        )
    if changed:
        progress.log.warning("The base keeps its own rows for %s.", ", ".join(changed))
    return new


class _Calls:
    """The gates, checks and pointers."""

    def __init__(self, base: Policy, added: Policy, new: set[str]) -> None:
        self._base, self._added, self._new = base, added, new
        #: Where the exports are defined, which the inputs alone may not show.
        self.files = {(g.target, g.function): g.file for g in base.gates if g.kind == "call"}

    def file(self, compartment: str, function: str, file: str | None) -> str | None:
        return file or self.files.get((compartment, function))

    def _is_denied(self, gate: Gate) -> bool:
        for rule in self._base.denials:
            names = (gate.function, *gate.aliases)
            if (
                not rule.object
                and fnmatchcase(gate.source, rule.source)
                and fnmatchcase(gate.target, rule.target or "*")
                and any(fnmatchcase(name, rule.function or "*") for name in names)
            ):
                if gate.kind != "call":
                    return True
                raise BulkheadError(
                    f"has the rule at {rule.evidence}, which contradicts {gate.evidence}, by which "
                    f"{gate.source} calls {gate.function}. Change that, or the rule."
                )
        return False

    def gates(self) -> Iterator[Gate]:
        """Yield the new gates, numbered after the base's."""
        next_id = max((gate.id for gate in self._base.gates if gate.id is not None), default=-2) + 2
        known = set(map(_gate_order, self._base.gates))
        for gate in self._added.gates:
            if self._new.isdisjoint((gate.source, gate.target)) or self._is_denied(gate):
                continue
            file = self.file(gate.target, gate.function, gate.file)
            gate = replace(gate, id=next_id if gate.switch else None, file=file)
            if known.isdisjoint(map(_gate_order, (gate, replace(gate, file=None)))):
                known.add(_gate_order(gate))
                next_id += 2 * gate.switch
                yield gate

    def pointers(self, stored: Mapping[Pointer, set[Target]]) -> Iterator[Pointer]:
        """Yield all pointers, with what the new compartments store in them and call."""
        theirs = {(row.object, row.file, row.offset): row for row in self._added.pointers}
        for row in self._base.pointers:
            other = theirs.pop((row.object, row.file, row.offset), row)
            writers = self._new.intersection(other.writers)
            targets = {t for t in other.targets if writers or t.compartment in self._new}
            targets.update(t for t in stored.get(row, ()) if t.compartment in self._new)
            writers |= self._new.intersection(target.compartment for target in targets)
            found = (replace(t, file=self.file(t.compartment, t.function, t.file)) for t in targets)
            yield replace(
                row,
                writers=tuple(sorted({*row.writers, *writers})),
                callers=tuple(sorted({*row.callers, *self._new.intersection(other.callers)})),
                targets=tuple(sorted({*row.targets, *found}, key=_target_order)),
                constant=row.constant and (other.constant or not writers),
            )
        # Without the core's IR, a new row would lack the targets that the core stores.
        if any(row.name == CORE and row.origin == "ir" for row in self._added.compartments):
            yield from (r for r in theirs.values() if self._new.intersection(r.writers + r.callers))


def _gate_order(gate: Gate) -> tuple[str, ...]:
    return gate.source, gate.target, gate.function, gate.file or "", gate.kind


def _target_order(target: Target) -> tuple[str, ...]:
    return target.compartment, target.function, target.file or ""


def _group(base: Policy, merged: Policy, rules: Rules, profile: Profile) -> list[Residence]:
    """Find keys and spaces for the new compartments. The base's rows stay as they are."""
    usable = sorted(set(keys.assignable(base.user_keys)) - {row.key for row in merged.classes})
    meant = names.compartments(merged)
    weights = traffic.weigh({}, merged.gates, profile.resolve(meant).crossings)
    fixed = pins.resolve(rules, meant, usable, base.spaces)
    return grouping.group(set(meant.values()) - {CORE}, weights, usable, fixed)


def _blind_spots(base: Policy, added: Policy, new: set[str], calls: _Calls) -> Iterator[BlindSpot]:
    yield from (spot for spot in base.blind_spots if spot.compartment not in new)
    settled = {("undefined", name) for _, name in calls.files}
    settled |= {("left-out", module) for row in base.compartments for module in row.modules}
    for spot in added.blind_spots:
        is_new = spot.compartment in new or (spot.kind == "left-out" and not spot.evidence)
        if is_new and (spot.kind, spot.subject) not in settled:
            yield spot
    origins = {row.name: row.origin for row in added.compartments}
    if origins.get(CORE) != "ir" and any(row.origin == "ir" for row in base.compartments):
        detail = "it was added without the kernel's IR, so what others do with it is guessed"
        yield from (BlindSpot("left-out", name, CORE, detail) for name in new)


def _merge(base: Policy, added: Policy, stored: Mapping[Pointer, set[Target]]) -> Policy:
    ours, theirs = base.made_by.kernel, added.made_by.kernel
    # A distribution adds `+` and its name to the release of the source that it ships.
    if ours and theirs and ours not in (theirs, theirs.partition("+")[0]):
        raise BulkheadError(
            f"is for Linux {ours}, but the inputs are for Linux {theirs}. "
            "Build them against that kernel."
        )
    new = _new_compartments(base, added)
    calls, memory = _Calls(base, added, new), Memory(base, added, new)
    gates = list(calls.gates())
    rows = {row.name: row for row in base.compartments}
    rows |= {row.name: row for row in added.compartments if row.name in new}
    checks = (
        replace(row, file=calls.file(row.target, row.function, row.file))
        for row in added.checks
        if new.intersection((row.source, row.target))
    )
    return replace(
        base,
        version=added.version,
        made_by=replace(base.made_by, allocators=added.made_by.allocators),
        compartments=tuple(sorted(rows.values(), key=lambda row: (row.name != CORE, row.name))),
        classes=memory.classes,
        gates=tuple(sorted([*base.gates, *gates], key=_gate_order)),
        lent=tuple(sorted({*base.lent, *added.lent}, key=lambda row: (row.function, row.file))),
        objects=memory.objects,
        writes=memory.writes,
        grants=memory.grants,
        reads=memory.reads,
        pointers=tuple(calls.pointers(stored)),
        checks=(*base.checks, *checks),
        findings=(*base.findings, *(row for row in added.findings if row.compartment in new)),
        denials=tuple(dict.fromkeys([*base.denials, *added.denials])),
        blind_spots=tuple(dict.fromkeys(_blind_spots(base, added, new, calls))),
    )


def merge(
    base: Base, added: Policy, stored: Mapping[Pointer, set[Target]], rules: Rules, profile: Profile
) -> Policy:
    """Return the base with the compartments that only `added` has."""
    try:
        policy = _merge(base.policy, added, stored)
    except BulkheadError as error:
        raise BulkheadError(f"{base.path}: {error}") from None
    if {row.name for row in policy.compartments} - {CORE, *(r.compartment for r in policy.spaces)}:
        if len(policy.classes) >= len(keys.assignable(policy.user_keys)):
            raise BulkheadError(
                f"{base.path}: has given every key to a class. Analyse all inputs without --base."
            )
        policy = replace(policy, spaces=tuple(_group(base.policy, policy, rules, profile)))
    if problems := validate.problems(policy):
        raise BulkheadError(
            f"{base.path}: the inputs do not fit it: {problems[0]}. Build them against its kernel."
        )
    return policy
