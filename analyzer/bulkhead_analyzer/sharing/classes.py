"""Fits the sets of compartments that share objects into the keys that there are for them."""

import itertools
from collections.abc import Mapping

from bulkhead_policy import keys
from bulkhead_policy.model import CORE, SharingClass

Members = frozenset[str]

#: Kept for classes however many modules there are. The rest of the keys are reused in each space.
_FEWEST_CLASSES = 3
#: Sets with few modules in common are different subsystems, and cost this much more to merge.
_STRANGERS = 10


def budget(modules: int) -> int:
    """Return how many classes there may be beside some modules."""
    return max(_FEWEST_CLASSES, len(keys.ASSIGNABLE) - modules)


def merge(weights: Mapping[Members, int], most: int) -> dict[Members, SharingClass]:
    """Give each set of writers a class, given the weight of what each set shares.

    While there are too many, the two are merged that open the least weight to compartments that
    do not write it.
    """
    groups = {members: [members] for members in sorted(weights, key=sorted)}
    objects = dict(weights)

    def cost(pair: tuple[Members, Members]) -> int:
        first, second = pair
        opened = objects[first] * len(second - first) + objects[second] * len(first - second)
        common, fewest = len(first & second - {CORE}), min(len(s - {CORE}) for s in pair)
        return opened * (1 if 2 * common >= fewest else _STRANGERS)

    while len(groups) > most:
        first, second = min(itertools.combinations(groups, 2), key=cost)
        parts, count = (
            groups.pop(first) + groups.pop(second),
            objects.pop(first) + objects.pop(second),
        )
        groups.setdefault(first | second, []).extend(parts)
        objects[first | second] = objects.get(first | second, 0) + count
    found: dict[Members, SharingClass] = {}
    for index, members in enumerate(sorted(groups, key=lambda m: (-objects[m], sorted(m)))):
        made = SharingClass(f"class{index}", keys.ASSIGNABLE[-1 - index], tuple(sorted(members)))
        found |= dict.fromkeys(groups[members], made)
    return found
