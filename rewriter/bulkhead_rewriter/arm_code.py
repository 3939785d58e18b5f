"""Tells the instructions of an arm64 section from the data among them."""

from bisect import bisect_right
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from . import areas, elf
from .areas import Area

_NOP, _BR = 0xD503201F, 0xD61F0000
#: `paciasp` and `pacibsp`, each with the check that belongs to it.
_PAIRS = {0xD503233F: 0xD50323BF, 0xD503237F: 0xD50323FF}
#: How soon after signing a function has saved the address, or checked it.
_PROLOGUE = 64


def _field(word: int, low: int, bits: int) -> int:
    return (word >> low & (1 << bits) - 1 ^ 1 << bits - 1) - (1 << bits - 1)


def _ends_run(word: int) -> bool:
    return word >> 26 == 5 or word & 0xFFBF0000 == _BR


def _branch_distance(word: int) -> int | None:
    if word & 0x7C000000 == 0x14000000:
        return _field(word, 0, 26)
    if word >> 24 == 0x54 or word & 0x7E000000 == 0x34000000:
        return _field(word, 5, 19)
    return _field(word, 5, 14) if word & 0x7E000000 == 0x36000000 else None


class Code:
    """The assembler's mapping symbols decide. Without them, code is what has unwinding data or a
    function's symbol, less the data that it refers to. Places are counted in words."""

    def __init__(self, area: Area, words: NDArray[np.uint32]) -> None:
        self._area, self._words, self._data_in = area, words, cache(self._find_data)
        named = [
            (label, area.file.symbol_name(label.name) if label.name else "")
            for label in area.labels
        ]
        self._marks = [
            (label.offset // 4, name[1] == "x") for label, name in named if name[:2] in ("$x", "$d")
        ]
        self._names = [(label, name) for label, name in named if label.is_function and name]

    def function(self, offset: int) -> str | None:
        index = bisect_right(self._names, offset, key=lambda pair: pair[0].offset)
        label, name = self._names[index - 1] if index else (None, None)
        return name if label and (offset < label.offset + label.size or not label.size) else None

    @cached_property
    def _functions(self) -> list[tuple[int, int]]:
        area, base = self._area, self._area.section.address
        extents = [
            (label.offset, label.size) for label in area.labels if label.kind == elf.STT_FUNC
        ]
        extents += [
            (start - base, size) for start, size in areas.frames(area.file) if area.file.is_linked
        ]
        inside = (
            (start, size)
            for start, size in extents
            if 0 <= start < start + size <= area.section.size
        )
        found = sorted({(start // 4, (start + size) // 4) for start, size in inside})
        return [(0, 0), *found, (len(self._words), 0)]

    def _find_data(self, start: int, end: int) -> set[int]:
        """A load reads its literal. An `adr` that no jump follows leads to a table, if nothing runs
        into that. The table goes on up to the next target of a branch."""
        words, data, tables, entered = (
            self._words[start:end].tolist(),
            set[int](),
            [],
            {end - start},
        )
        for at, word in enumerate(words):
            target = at + _field(word, 5, 19)
            if word & 0x3B000000 == 0x18000000:
                data.update(
                    range(target, target + {1: 2, 2: 4 if word >> 26 & 1 else 1}.get(word >> 30, 1))
                )
            elif (distance := _branch_distance(word)) is not None:
                entered.add(at + distance)
            elif word & 0x9F000000 == 0x10000000 and 0 < target < len(words):
                tables += [target] * all(w & 0xFFFFFC1F != _BR for w in words[at + 1 : at + 5])
        for table in sorted(tables):
            earlier = (words[at] for at in reversed(range(table)) if at not in data)
            if _ends_run(next((word for word in earlier if word not in (0, _NOP)), 0)):
                data.update(range(table, min(place for place in entered if place >= table)))
        return {start + place for place in data}

    def _starts_function(self, place: int) -> bool:
        following = self._words[place + 1 : place + _PROLOGUE].tolist()
        for word, after in pairwise(following):
            if word >> 25 & 15 == 0:
                break
            is_store = word & 0x3E400000 in (0x28000000, 0x38000000) and 30 in (
                word & 31,
                word >> 10 & 31,
            )
            if is_store or (word == _PAIRS[int(self._words[place])] and _ends_run(after)):
                return True
        return False

    @cached_property
    def _signatures(self) -> list[int]:
        return [int(place) for place in np.flatnonzero(np.isin(self._words, list(_PAIRS)))]

    def has(self, place: int) -> bool:
        if index := bisect_right(self._marks, place, key=lambda mark: mark[0]):
            return self._marks[index - 1][1]
        extents = self._functions
        index = bisect_right(extents, place, key=lambda extent: extent[0])
        (start, end), (following, _) = extents[index - 1 : index + 1]
        if place < end:
            return place not in self._data_in(start, end)
        # Between those, it has to follow what a compiler would have begun a function with.
        index = bisect_right(self._signatures, place)
        first, data = self._signatures[index - 1] if index else -1, self._data_in(start, following)
        while index > 1 and first != place and first in data:
            first = self._signatures[(index := index - 1) - 1]
        return first >= end and place not in data and self._starts_function(first)
