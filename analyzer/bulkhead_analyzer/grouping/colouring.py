"""Gives each module a key, so that what one home space should hold has different keys.

Of the modules that a home wants under one key, it gets the heaviest and loses the others. The
search lessens the lost weight. It counts work and not time, so its result is always the same.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

#: The search looks at this many keys of homes, and at a few more for each module that one wants.
_WORK, _WORK_PER_WISH = 100_000, 300
#: How many modules may give way to one that was moved.
_LONGEST_CHAIN = 6


@dataclass(frozen=True)
class Home:
    """What one space has to hold, and what it should."""

    #: The modules that are at home in it. No other `Home` has them.
    members: tuple[str, ...]
    #: The weight of their calls to each other module, heaviest first.
    wanted: Mapping[str, int]
    #: Others that it has to hold. Their keys are fixed.
    visitors: tuple[str, ...] = ()

    @property
    def required(self) -> tuple[str, ...]:
        return *self.members, *self.visitors


#: The modules that one home wants under one key, with their weights.
_Cell = dict[str, int]


class _Search:
    def __init__(self, homes: Sequence[Home], keys: Sequence[int]) -> None:
        self.keys = keys
        self.key_of: dict[str, int] = {}
        self.work = 0
        self._uses = dict.fromkeys(keys, 0)
        self._random = random.Random(0)
        self.wishes: dict[str, list[tuple[dict[int, _Cell], int]]] = defaultdict(list)
        # To lose a member costs more than everything else together, so no move that is kept does.
        essential = sum(sum(home.wanted.values()) for home in homes) + 1
        for home in homes:
            cells: dict[int, _Cell] = {key: {} for key in keys}
            for name, weight in {**home.wanted, **dict.fromkeys(home.required, essential)}.items():
                self.wishes[name].append((cells, weight))

    def pick(self, count: int) -> int:
        # Of a generator's methods, only this one is the same in every version of Python.
        return int(self._random.random() * count)

    def put(self, name: str, key: int) -> None:
        old = self.key_of.get(name)
        for cells, weight in self.wishes[name]:
            if old is not None:
                del cells[old][name]
            cells[key][name] = weight
        if old is not None:
            self._uses[old] -= len(self.wishes[name])
        self._uses[key] += len(self.wishes[name])
        self.key_of[name] = key

    def loss(self, name: str, key: int) -> int:
        """Return how much more is lost with a module under a key than without the module."""
        total = 0
        self.work += len(self.wishes[name])
        for cells, weight in self.wishes[name]:
            if (cell := cells[key]) and (rivals := [w for n, w in cell.items() if n != name]):
                total += min(weight, max(rivals))
        return total

    def best(self, name: str) -> tuple[int, int]:
        """Return the least loss, and its key. Keys that are evenly used pack into few spaces."""
        loss, _, key = min((self.loss(name, key), self._uses[key], key) for key in self.keys)
        return loss, key

    def rivals(self, name: str) -> list[str]:
        key = self.key_of[name]
        self.work += len(self.wishes[name])
        found = (other for cells, _ in self.wishes[name] for other in cells[key] if other != name)
        return list(dict.fromkeys(found))

    def force(self, name: str, key: int, fixed: Mapping[str, int]) -> None:
        """Move a module and let its rivals give way, then keep the best part of that chain."""
        moves: list[tuple[str, int]] = []
        change = least = kept = 0
        waiting, seen = [name], {name}
        for mover in waiting:
            old = self.key_of[mover]
            loss, new = (self.loss(name, key), key) if mover == name else self.best(mover)
            if new == old:
                continue
            change += loss - self.loss(mover, old)
            self.put(mover, new)
            moves.append((mover, old))
            if change <= least:
                least, kept = change, len(moves)
            rivals = [r for r in self.rivals(mover) if r not in seen and r not in fixed]
            waiting += rivals[: _LONGEST_CHAIN - len(waiting)]
            seen.update(rivals)
        for mover, old in reversed(moves[kept:]):
            self.put(mover, old)


def colour(homes: Sequence[Home], keys: Sequence[int], fixed: Mapping[str, int]) -> dict[str, int]:
    """Return each module's key. The members of a home get different ones, if `fixed` lets them."""
    search = _Search(homes, keys)
    for name, key in fixed.items():
        search.put(name, key)
    together = {name for home in homes if home.required[1:] for name in home.members}
    demand = {name: sum(weight for _, weight in rows) for name, rows in search.wishes.items()}
    free = sorted(demand.keys() - fixed.keys(), key=lambda n: (n not in together, -demand[n], n))
    for name in free:
        search.put(name, search.best(name)[1])
    limit = search.work + _WORK + _WORK_PER_WISH * sum(len(home.wanted) for home in homes)
    while search.work < limit and (losing := [name for name in free if search.rivals(name)]):
        for name in losing:
            # A hub is dear to move, and so is tried less often.
            if search.work < limit and search.pick(len(search.wishes[name])) < len(keys):
                search.force(name, keys[search.pick(len(keys))], fixed)
    return search.key_of
