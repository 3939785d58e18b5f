"""Fits the sets of compartments that share objects into the keys that there are for them."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Mapping

from bulkhead_policy import keys
from bulkhead_policy.model import CORE, SharingClass

Members = frozenset[str]

#: Kept for classes however many modules there are. The rest of the keys are reused in each space.
_FEWEST_CLASSES = 3
#: Sets with few modules in common are different subsystems, and cost this much more to merge.
_STRANGERS = 10


def budget(modules: int, user_keys: int) -> int:
    """Return how many classes there may be beside some modules."""
    return max(_FEWEST_CLASSES, len(keys.assignable(user_keys)) - modules)


def _differ(first: Members, second: Members) -> bool:
    return 2 * len(first & second - {CORE}) < min(len(s - {CORE}) for s in (first, second))


def _cost(first: Members, second: Members, weights: Mapping[Members, int]) -> int:
    opened = weights[first] * len(second - first) + weights[second] * len(first - second)
    return opened * (_STRANGERS if _differ(first, second) else 1)


def _merge(weights: dict[Members, int], most: int) -> dict[Members, list[Members]]:
    """Return the sets that each class stands for. `weights` become those of the classes."""
    groups = {members: [members] for members in sorted(weights, key=sorted)}
    # A set that is merged again gets a new number, which outdates the pairs that it is in.
    numbered, live = list(groups), {members: n for n, members in enumerate(groups)}
    pairs = [(_cost(a, b, weights), live[a], live[b]) for a, b in itertools.combinations(groups, 2)]
    heapq.heapify(pairs)
    while len(groups) > most:
        _, *numbers = heapq.heappop(pairs)
        if any(live.get(numbered[n]) != n for n in numbers):
            continue
        first, second = (numbered[n] for n in numbers)
        joined, parts, weight = first | second, [], 0
        for old in dict.fromkeys([first, second, *([joined] if joined in groups else [])]):
            parts += groups.pop(old)
            weight += weights.pop(old)
            del live[old]
        weights[joined] = weight
        for other, number in live.items():
            heapq.heappush(pairs, (_cost(other, joined, weights), number, len(numbered)))
        groups[joined], live[joined] = parts, len(numbered)
        numbered.append(joined)
    return groups


def _smallest(classes: Iterable[Members], members: Members) -> Members | None:
    fitting = (known for known in classes if members <= known)
    return min(fitting, key=lambda known: (len(known), sorted(known)), default=None)


def merge(
    needed: Mapping[Members, int],
    most: int,
    optional: Mapping[Members, int] = {},
    measured: Collection[Members] = (),
    user_keys: int = 0,
) -> dict[Members, SharingClass]:
    """Give each set of writers a class, given the weight of what each set shares.

    While there are too many, the two are merged that open the least weight to compartments that
    do not write it. An optional set gets a key that is left, or else joins the smallest class that
    has all of its writers, or else gets none. If it is also `measured`, its writers then join the
    class where that opens least. So a profile merges no classes, and moves no object to another
    key than the one that the kernel was built with.
    """
    weights = dict(needed)
    groups, left = _merge(weights, most), []
    for members in sorted(
        optional.keys() - needed.keys(), key=lambda m: (-optional[m], -len(m), sorted(m))
    ):
        if len(groups) < most and members not in groups:
            groups[members], weights[members] = [members], optional[members]
        elif fitting := _smallest(groups, members):
            groups[fitting].append(members)
        else:
            left.append(members)
    order = sorted(groups, key=lambda m: (-weights[m], sorted(m)))
    grown = {members: members for members in order}
    for members in sorted(left, key=lambda m: m not in measured):
        costs = {
            first: weights[first]
            * len(members - now)
            * (_STRANGERS if _differ(now, members) else 1)
            for first, now in grown.items()
        }
        best = min(order, key=lambda first: (costs[first], len(grown[first])))
        if members in measured or not costs[best]:
            grown[best] |= members
            groups[best].append(members)
    found: dict[Members, SharingClass] = {}
    for index, first in enumerate(order):
        key, names = keys.assignable(user_keys)[-1 - index], tuple(sorted(grown[first]))
        found |= dict.fromkeys(groups[first], SharingClass(f"class{index}", key, names))
    return found
