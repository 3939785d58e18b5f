"""Gives each module one key, a home space, and a place in the homes of those that call it.

A call changes space unless the callee is in the caller's space. See docs/spaces.md.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from bulkhead_policy.model import Residence

from . import colouring, first_space, packing
from .colouring import Home
from .packing import Packer, Space
from .pins import Group, Pins
from .traffic import Traffic

__all__ = ["group"]

#: Each space costs page tables. Past this many, the lightest callbacks get only spare keys.
ENOUGH_SPACES = 1000
#: For each key, how many of its callees a home tries to get. Lighter ones would hardly ever win.
_CHOICES = 3

_Calls = Mapping[str, Mapping[str, int]]


def _groups(hottest: Sequence[str], first: Group, pins: Pins) -> list[Group]:
    """Return the sets of modules that share a home, beginning with space 0's."""
    group_of = {name: Group(frozenset([name])) for name in hottest}
    group_of |= {name: group for group in pins.groups for name in group.members}
    groups = dict.fromkeys([*(group_of[name] for name in hottest), *pins.groups])
    return [first, *(g for g in groups if g.space != 0 and g.members.isdisjoint(first.members))]


def _home(group: Group, calls: _Calls, most: int) -> Home:
    there = group.members | group.visitors
    wanted: Counter[str] = Counter()
    for name in group.members:
        wanted.update({callee: n for callee, n in calls[name].items() if callee not in there})
    heaviest = sorted(wanted.items(), key=lambda item: (-item[1], item[0]))
    return Home(tuple(sorted(group.members)), dict(heaviest[:most]), tuple(sorted(group.visitors)))


def _callbacks(home: Home, traffic: Traffic) -> dict[str, int]:
    """Return what a home wants only because a pointer may lead there, unless both are loaded."""
    is_loaded = not traffic.loaded.isdisjoint(home.members)
    return {
        name: weight
        for name, weight in home.wanted.items()
        if not any(traffic.is_certain(member, name) for member in home.members)
        and not (is_loaded and name in traffic.loaded)
    }


def _without(home: Home, names: Collection[str]) -> Home:
    return replace(home, wanted={name: n for name, n in home.wanted.items() if name not in names})


def _thinned(homes: Sequence[Home], traffic: Traffic) -> Iterator[Sequence[Home]]:
    """Yield the homes, and then the homes with ever fewer of their lightest callbacks."""
    yield homes
    callbacks = [_callbacks(home, traffic) for home in homes]
    weights = sorted((n for found in callbacks for n in found.values()), reverse=True)
    cuts = {weights[len(weights) * eighths // 8] for eighths in (4, 2, 1, 0) if weights}
    for heaviest in sorted(cuts):
        light = ({name for name, n in found.items() if n <= heaviest} for found in callbacks)
        yield list(map(_without, homes, light))


def _invite(space: Space, calls: _Calls, traffic: Traffic, key_of: Mapping[str, int]) -> None:
    """Give spare keys to what those in a space call, so that a chain of calls stays in it.

    A visitor's callbacks do not count: a hub would bring its other drivers, which none here calls.
    """
    callers = list(space.held.values())
    while callers:
        wanted = [
            (-n, callee)
            for name in callers
            for callee, n in calls[name].items()
            if name in space.homes or traffic.is_certain(name, callee)
        ]
        callers = []
        for _, name in sorted(wanted):
            if key_of[name] not in space.held:
                space.held[key_of[name]] = name
                callers.append(name)


def _pack(groups: Sequence[Group], parts: Sequence[Space], keys: Sequence[int]) -> dict[int, Space]:
    """Return the spaces by number. Space 0 takes each part that fits, the hottest first."""
    packer, numbers, rest = Packer(keys), [], []
    for found, part in zip(groups, parts, strict=True):
        if found.space is not None:
            numbers.append(found.space)
            packer.open(part)
        elif any(spaces & 1 for spaces in packer.fitting(part)):
            packer.add(0, part)
        else:
            rest.append(part)
    packer.pack(rest)
    unused = itertools.filterfalse(set(numbers).__contains__, itertools.count())
    return dict(zip(itertools.chain(numbers, unused), packer.finish(), strict=False))


def group(
    modules: Collection[str], traffic: Traffic, keys: Sequence[int], pins: Pins | None = None
) -> list[Residence]:
    """Return where each module runs, in order of space and key. Modules get only `keys`."""
    modules, pins = set(modules), pins or Pins()
    hottest = traffic.hottest(modules)
    calls: dict[str, dict[str, int]] = defaultdict(dict)
    for (caller, callee), weight in traffic.between_modules().items():
        if callee in modules:
            calls[caller][callee] = weight * (len(keys) + 1)
    groups = _groups(hottest, first_space.choose(hottest, traffic, pins, len(keys)), pins)
    homes = [_home(group, calls, _CHOICES * len(keys)) for group in groups]
    # A hot hub could not hold its many drivers, and they would crowd the other hot modules out.
    for index, home in enumerate(homes[: len(keys) + 1]):
        if len(home.wanted) == _CHOICES * len(keys):
            homes[index] = _without(home, _callbacks(home, traffic))
    # Where it costs no call, the hottest modules get keys that let them meet in space 0.
    meeting = Home((), dict.fromkeys(hottest[: len(keys)], 1))
    key_of = colouring.colour([*homes, meeting], keys, pins.keys)

    for attempt in _thinned(homes, traffic):
        spaces = _pack(groups, packing.needs(attempt, key_of, pins.keys), keys)
        if len(spaces) <= ENOUGH_SPACES:
            break

    key_of |= {name: key for space in spaces.values() for key, name in space.held.items()}
    for space in spaces.values():
        _invite(space, calls, traffic, key_of)
    return [
        Residence(number, name, key, name in spaces[number].homes)
        for number in sorted(spaces)
        for key, name in sorted(spaces[number].held.items())
    ]
