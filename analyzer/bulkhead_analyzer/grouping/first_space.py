"""Chooses the modules of space 0, the only one whose calls from and to the core change no space."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from bulkhead_policy.model import CORE

from .pins import Group, Pins
from .traffic import Traffic


def _with_imports(names: Iterable[str], imports: Mapping[str, Collection[str]]) -> set[str]:
    """Return the modules that have to be loaded if these are."""
    found = set(names)
    waiting = list(found)
    while waiting:
        new = set(imports.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def choose(hottest: Sequence[str], traffic: Traffic, pins: Pins, room: int) -> Group:
    """Return what is pinned there, then what is loaded, and then what is likely to be."""
    pinned = {name: group for group in pins.groups for name in group.members}
    first = next((group for group in pins.groups if group.space == 0), Group(frozenset(), 0))
    members = set(first.members)

    def together(name: str) -> frozenset[str]:
        return pinned[name].members if name in pinned else frozenset([name])

    def take(names: Collection[str]) -> None:
        """Take all or none. One whose home is pinned elsewhere can be only a visitor."""
        free = (name for name in names if name not in pinned or pinned[name].space is None)
        joined = members.union(*map(together, free))
        there = joined | first.visitors
        keys = [pins.keys[name] for name in there if name in pins.keys]
        if len(there) <= room and len(keys) == len(set(keys)):
            members.update(joined)

    imports: dict[str, list[str]] = defaultdict(list)
    for caller, callee in traffic.direct:
        if CORE not in (caller, callee):
            imports[caller].append(callee)
    known = set(hottest)
    loaded = known if len(known) <= room else known & traffic.loaded
    for wanted in (loaded, _with_imports(loaded | members, imports)):
        for name in filter(wanted.__contains__, hottest):
            take([name])
    for name in hottest:
        is_free = name not in pinned or pinned[name].space is None
        if is_free and (CORE, name) in traffic.callbacks and len(members | first.visitors) < room:
            take(_with_imports(together(name), imports) & known)
    return Group(frozenset(members), 0, first.visitors)
