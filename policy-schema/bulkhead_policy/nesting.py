"""The writes that reach an object through the structs that lie in it."""

import math
from collections import defaultdict
from collections.abc import Iterator

from .model import Part, Placement, Policy, Write

#: Parts that lie deeper count as a whole.
_DEEPEST = 12

_Key = tuple[str, str | None]
#: The first bit, and the one after the last.
Span = tuple[int, float]


def span(write: Write) -> Span:
    """Return the bits that a write covers in its own object."""
    if write.bits:
        return 8 * write.offset + write.bits[0], 8 * write.offset + sum(write.bits)
    return 8 * write.offset, math.inf if write.size is None else 8 * (write.offset + write.size)


class Nesting:
    """Follows the `parts` of a policy's objects, which may form cycles."""

    def __init__(self, policy: Policy) -> None:
        self._objects = {(row.object, row.file): row for row in policy.objects}
        self._writes: dict[_Key, list[Write]] = defaultdict(list)
        for write in policy.writes:
            self._writes[write.object, write.file].append(write)

    def _inside(self, part: Part) -> list[Placement]:
        """Return a part's struct, and all that lie in it at any depth."""
        found = [(part.object, part.file)]
        for key in found:
            inner = dict.fromkeys((p.object, p.file) for p in self._objects[key].parts)
            found += [other for other in inner if other not in found]
        return [self._objects[key] for key in found]

    def _all_writes(self, part: Part) -> list[Write]:
        return [write for row in self._inside(part) for write in self._writes[row.object, row.file]]

    def writers(self, part: Part) -> set[str]:
        """Return the compartments that write anything in a part."""
        return {write.compartment for write in self._all_writes(part)}

    def writes(self, host: Placement, path: tuple[_Key, ...] = ()) -> Iterator[tuple[Write, Span]]:
        """Yield the writes to the parts of `host`, each with the bits of `host` that it reaches."""
        for part in host.parts:
            key, start = (part.object, part.file), 8 * part.offset
            inner = self._objects[key]
            if part.count == 1 and key not in path and len(path) < _DEEPEST:
                own = ((write, span(write)) for write in self._writes[key])
                for write, (low, high) in (*own, *self.writes(inner, (*path, key))):
                    yield write, (start + low, start + high)
            elif part.count != 0:
                # An array counts as a whole, as a field's name does not say which element is meant.
                length = 8 * part.count * inner.size if part.count and inner.size else math.inf
                yield from ((write, (start, start + length)) for write in self._all_writes(part))
