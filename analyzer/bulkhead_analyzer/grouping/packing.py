"""Puts homes together into few spaces. Two fit if no key would stand for two modules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .colouring import Home

#: How many of the spaces that could take a home are compared. It keeps the time linear.
_CANDIDATES = 32


@dataclass(eq=False)
class Space:
    """A space, or the part of one that a home needs."""

    #: The module under each key.
    held: dict[int, str] = field(default_factory=dict)
    #: Modules that run nowhere else, and so can take whichever keys are left at the end.
    unkeyed: list[str] = field(default_factory=list)
    homes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.held) + len(self.unkeyed)


def needs(homes: Sequence[Home], key_of: Mapping[str, int], fixed: Iterable[str]) -> list[Space]:
    """Return what each home gets: its members, and under each other key what it wants most."""
    parts = [Space(homes=list(home.members)) for home in homes]
    for home, part in zip(homes, parts, strict=True):
        for name in (*home.required, *home.wanted):
            part.held.setdefault(key_of[name], name)
    uses = Counter(name for part in parts for name in part.held.values())
    uses.update(iter(fixed))
    for part in parts:
        part.unkeyed = [name for name in part.homes if uses[name] == 1]
        part.held = {key: name for key, name in part.held.items() if name not in part.unkeyed}
    return parts


def _highest_bits(mask: int) -> Iterator[int]:
    for _ in range(_CANDIDATES):
        if mask:
            yield (index := mask.bit_length() - 1)
            mask ^= 1 << index


class Packer:
    """Keeps sets of spaces as the bits of integers, so that finding those that fit is quick."""

    def __init__(self, keys: Sequence[int]) -> None:
        self.spaces: list[Space] = []
        self._keys = keys
        self._lacking = dict.fromkeys(keys, 0)
        self._holding: dict[str, int] = defaultdict(int)
        #: The spaces with at least 0, 1, 2... keys to spare.
        self._spare = [0] * (len(keys) + 1)

    def open(self, part: Space) -> None:
        """Start a space."""
        bit = 1 << len(self.spaces)
        self._lacking = {key: mask | bit for key, mask in self._lacking.items()}
        self._spare = [mask | bit for mask in self._spare]
        self.spaces.append(Space())
        self.add(len(self.spaces) - 1, part)

    def add(self, index: int, part: Space) -> None:
        """Put a part into a space that it fits."""
        space, bit = self.spaces[index], 1 << index
        space.held |= part.held
        space.unkeyed += part.unkeyed
        space.homes += part.homes
        for key, name in part.held.items():
            self._lacking[key] &= ~bit
            self._holding[name] |= bit
        for count in range(len(self._keys) - len(space) + 1, len(self._spare)):
            self._spare[count] &= ~bit

    def fitting(self, part: Space) -> list[int]:
        """Return the spaces that a part fits, as a set for each number of keys that it adds."""
        # After each module, the spaces that lack exactly 0, 1, 2... of those so far.
        short = [self._spare[0]]
        for key, name in part.held.items():
            has, free = self._holding[name], self._lacking[key]
            pairs = zip([*short, 0], [0, *short], strict=True)
            short = [same & has | fewer & free for same, fewer in pairs]
        return [mask & self._spare[n + len(part.unkeyed)] for n, mask in enumerate(short)]

    def pack(self, parts: Sequence[Space]) -> None:
        """Put each part where it adds least. Like parts follow each other, the largest first."""
        users = Counter(name for part in parts for name in part.held.values())

        def order(part: Space) -> tuple[object, ...]:
            hubs = sorted((-users[name], name) for name in part.held.values())
            return -len(part), -len(part.held), hubs, part.homes

        for part in sorted(parts, key=order):
            if found := next(filter(None, self.fitting(part)), 0):
                self.add(max(_highest_bits(found), key=lambda n: len(self.spaces[n])), part)
            else:
                self.open(part)

    def finish(self) -> list[Space]:
        """Give out the keys that are left."""
        for space in self.spaces:
            left = [key for key in self._keys if key not in space.held]
            space.held |= zip(left, sorted(space.unkeyed), strict=False)
            space.unkeyed = []
        return self.spaces
