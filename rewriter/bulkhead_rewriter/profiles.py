"""The byte patterns of privileged instructions, and the search for them at every offset."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec

from bulkhead_policy.errors import BulkheadError

#: No instruction is longer, so no byte that is further away bears on a match.
REACH = 15
PREFIXES = frozenset(bytes.fromhex("26 2e 36 3e 64 65 66 67 f0 f2 f3")) | set(range(0x40, 0x50))


class Pattern(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One encoding. profiles.toml explains the fields."""

    name: str
    bytes: str
    memory: bool = False
    prefix: int | None = None
    mnemonics: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.bytes.split())

    def values(self) -> list[list[int]]:
        """Return what each byte may be."""
        result = [
            [int(word, 16)]
            if len(word) == 2
            else [value for value in range(256) if re.fullmatch(word, f"{value:08b}")]
            for word in self.bytes.split()
        ]
        if self.memory:
            result[-1] = [value for value in result[-1] if value < 0xC0]
        return result


def _has_prefix(data: bytes | bytearray, offset: int, prefix: int) -> bool:
    for byte in reversed(data[max(offset - REACH, 0) : offset]):
        if byte == prefix or byte not in PREFIXES:
            return byte == prefix
    return False


def _expression(first: int, patterns: Sequence[Pattern]) -> re.Pattern[bytes]:
    # A literal first byte makes the search fast, and the look-ahead lets matches overlap.
    tails = (
        b"".join(b"[%s]" % re.escape(bytes(values)) for values in pattern.values()[1:])
        for pattern in patterns
    )
    return re.compile(re.escape(bytes([first])) + b"(?=(%s))" % b")|(".join(tails))


class Profile(msgspec.Struct, dict=True, forbid_unknown_fields=True):
    """The instructions that one kind of isolation depends on."""

    patterns: list[Pattern]
    kaslr: bool = False
    harmless: bool = False
    includes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        groups = defaultdict(list)
        for pattern in self.patterns:
            groups[pattern.values()[0][0]].append(pattern)
        self._searches = [(_expression(*group), group[1]) for group in groups.items()]

    def find(
        self, data: bytes | bytearray, start: int = 0, stop: int | None = None
    ) -> list[tuple[int, Pattern]]:
        """Return each match that begins in `data[start:stop]`, by its offset in `data`."""
        stop = len(data) if stop is None else stop
        found = []
        for expression, patterns in self._searches:
            for match in expression.finditer(data, start, stop + REACH):
                offset, pattern = match.start(), patterns[(match.lastindex or 1) - 1]
                if offset < stop and (
                    pattern.prefix is None or _has_prefix(data, offset, pattern.prefix)
                ):
                    found.append((offset, pattern))
        return sorted(found, key=lambda pair: pair[0])


@cache
def load(name: str) -> Profile:
    """Return the profile of that name."""
    text = Path(__file__).with_name("profiles.toml").read_bytes()
    known = msgspec.toml.decode(text, type=dict[str, Profile])
    if name not in known:
        raise BulkheadError(f"{name!r} is not a profile. Give --profile {', '.join(known)} or pac.")
    own = known[name]
    included = [pattern for other in own.includes for pattern in known[other].patterns]
    return Profile([*included, *own.patterns], own.kaslr, own.harmless)
