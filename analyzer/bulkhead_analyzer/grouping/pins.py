"""The `[[pin]]` rules and a base policy's spaces, as sets of compartments that share a home."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from bulkhead_policy.errors import closest
from bulkhead_policy.model import CORE, Residence
from bulkhead_policy.rules import Pin, Rules


@dataclass(frozen=True)
class Group:
    members: frozenset[str]
    space: int | None = None
    #: Those that a base policy has in the space, though their home is another.
    visitors: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Pins:
    """No two groups have a member or a number in common, and each fits into a space."""

    groups: Sequence[Group] = ()
    keys: Mapping[str, int] = field(default_factory=dict)


def _matches(rules: Rules, rule: Pin, known: Mapping[str, str]) -> set[str]:
    found: set[str] = set()
    for pattern in rule.compartments:
        if pattern == CORE:
            raise rules.error(rule, "the core runs in every space, so it cannot be pinned.")
        matching = {known[name] for name in known if fnmatchcase(name, pattern)} - {CORE}
        if not matching:
            raise rules.error(rule, f"{pattern!r} matches no compartment.{closest(pattern, known)}")
        found |= matching
    return found


def _kept_groups(kept: Sequence[Residence]) -> list[Group]:
    held: dict[tuple[int, bool], set[str]] = defaultdict(set)
    for row in kept:
        held[row.space, row.home].add(row.compartment)
    numbers = sorted({row.space for row in kept})
    return [Group(frozenset(held[n, True]), n, frozenset(held[n, False])) for n in numbers]


def resolve(
    rules: Rules, known: Mapping[str, str], keys: Sequence[int], kept: Sequence[Residence] = ()
) -> Pins:
    """Apply the rules, given the compartment that each name stands for and the modules' keys.

    The `kept` rows are pinned as they are.
    """
    groups = _kept_groups(kept)
    pinned = {row.compartment: row.key for row in kept}
    for rule in rules.pins:
        members = _matches(rules, rule, known)
        if rule.key is not None:
            if rule.key not in keys:
                raise rules.error(
                    rule,
                    f"key {rule.key} is not one for modules. "
                    f"The classes leave them {keys[0]} to {keys[-1]}.",
                )
            for name in sorted(members):
                if pinned.setdefault(name, rule.key) != rule.key:
                    raise rules.error(rule, f"{name!r} is already tied to key {pinned[name]}.")
        numbers = {rule.space} - {None}
        visitors: frozenset[str] = frozenset()
        for joined in [g for g in groups if g.members & members or g.space in numbers]:
            groups.remove(joined)
            members |= joined.members
            visitors |= joined.visitors
            numbers |= {joined.space} - {None}
        if len(numbers) > 1:
            spaces = " and ".join(sorted(map(str, numbers)))
            raise rules.error(
                rule, f"with what is fixed already, one home would be the spaces {spaces}."
            )
        if (count := len(members | visitors)) > len(keys):
            raise rules.error(
                rule,
                f"{count} compartments would share a space, which has {len(keys)} keys for "
                "them. Pin fewer, or merge some in [compartments].",
            )
        holders: dict[int, str] = {}
        for name in sorted((members | visitors) & pinned.keys()):
            if (other := holders.setdefault(pinned[name], name)) != name:
                raise rules.error(
                    rule, f"{other!r} and {name!r} would have key {pinned[name]} in one space."
                )
        groups.append(Group(frozenset(members), next(iter(numbers), None), visitors))
    return Pins(groups, pinned)
