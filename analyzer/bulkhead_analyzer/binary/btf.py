"""Function types from BTF, spelled as the extractor spells those of the IR.

`v` is void, `i4` an integer of four bytes, `{name}` a struct, `*` a pointer to what follows, and
brackets hold a function's result and parameters. A module's BTF may continue the kernel's. It then
spells the kernel's types as `<t7>` and its strings as `<s7>`, which `Types.complete` fills in, so
that reading a module takes two numbers from the kernel and not all of its types.
"""

import functools
import re
import struct
from collections.abc import Collection

import xxhash

from .elf import string_at
from .errors import Unreadable

_HEADER = struct.Struct("<HBxIIIII")
_MAGIC = 0xEB9F
_INT, _PTR, _ARRAY, _STRUCT, _UNION, _ENUM, _FWD, _TYPEDEF, _VOLATILE, _CONST = range(1, 11)
_RESTRICT, _FUNC, _PROTO, _VAR, _DATASEC, _FLOAT, _DECL_TAG, _TYPE_TAG, _ENUM64 = range(11, 20)
_TRANSPARENT = (_TYPEDEF, _VOLATILE, _CONST, _RESTRICT, _TYPE_TAG)
# For each kind, the words of a record, and those that each of its members adds.
_WORDS = dict.fromkeys((_PTR, _FWD, _FUNC, _FLOAT, *_TRANSPARENT), (3, 0))
_WORDS |= {_INT: (4, 0), _VAR: (4, 0), _DECL_TAG: (4, 0), _ARRAY: (6, 0)}
_WORDS |= dict.fromkeys((_STRUCT, _UNION, _DATASEC, _ENUM64), (3, 3))
_WORDS |= dict.fromkeys((_ENUM, _PROTO), (3, 2))

_MOST_NESTING = 64
_LONGEST_SPELLING = 1 << 16
#: Stands for a type that cannot be spelled.
_UNSURE = "?"
_FOREIGN = re.compile(r"<([ts])(\d+)>")
_TOKEN = re.compile(r"\{[^}]*\}|i\d+|.")

#: How many types and bytes of strings the kernel's BTF has.
Extent = tuple[int, int]


class NeedsKernel(Exception):
    """The BTF continues the kernel's, and means nothing without it."""


class Types:
    """One BTF section."""

    def __init__(self, data: bytes, kernel: Extent | None = None) -> None:
        if len(data) < _HEADER.size or _HEADER.unpack_from(data)[:2] != (_MAGIC, 1):
            raise Unreadable("its BTF has no header")
        _, _, start, types, types_size, strings, strings_size = _HEADER.unpack_from(data)
        if start + max(types + types_size, strings + strings_size) > len(data) or types_size % 4:
            raise Unreadable("its BTF is cut short")
        self._strings = data[start + strings :][:strings_size]
        is_whole = self._strings.startswith(b"\0")
        if not is_whole and kernel is None:
            raise NeedsKernel
        self._base_types, self._base_strings = kernel if kernel and not is_whole else (0, 0)
        self._words = memoryview(data[start + types :][:types_size]).cast("I")
        self._starts: list[int] = []
        self._spellings = {0: "v"}
        self._index()

    def _index(self) -> None:
        words, at, end, add = self._words, 0, len(self._words), self._starts.append
        while at + 3 <= end:
            info = words[at + 1]
            sizes = _WORDS.get(info >> 24 & 31)
            if sizes is None:
                raise Unreadable(f"its BTF has a type of the unknown kind {info >> 24 & 31}")
            add(at)
            at += sizes[0] + sizes[1] * (info & 0xFFFF)
        if at != end:
            raise Unreadable("its BTF ends within a type")

    @property
    def extent(self) -> Extent:
        return len(self._starts), len(self._strings)

    def _of_kind(self, kind: int) -> list[int]:
        words = self._words
        return [at for at in self._starts if words[at + 1] >> 24 & 31 == kind]

    def _name(self, offset: int) -> str:
        if offset < self._base_strings:
            return f"<s{offset}>"
        return string_at(self._strings, offset - self._base_strings)

    def _spell(self, number: int, depth: int = 0) -> str:
        if known := self._spellings.get(number):
            return known
        if number <= self._base_types:
            return f"<t{number}>"
        if number > self._base_types + len(self._starts) or depth > _MOST_NESTING:
            raise Unreadable("its BTF refers to a type that does not exist, or nests too deeply")
        at = self._starts[number - self._base_types - 1]
        name, info, other = self._words[at : at + 3]
        kind = info >> 24 & 31
        if kind in _TRANSPARENT:
            text = self._spell(other, depth + 1)
        elif kind == _PTR:
            text = "*" + self._spell(other, depth + 1)
        elif kind == _PROTO:
            parts = (other, *self._words[at + 4 : at + 3 + 2 * (info & 0xFFFF) : 2])
            text = f"({''.join([self._spell(part, depth + 1) for part in parts])})"
        elif kind in (_STRUCT, _UNION, _FWD):
            text = f"{{{self._name(name)}}}"
        else:
            text = f"i{other}" if kind in (_INT, _ENUM, _ENUM64, _FLOAT) else _UNSURE
        self._spellings[number] = text = text if len(text) <= _LONGEST_SPELLING else _UNSURE
        return text

    def functions(self, wanted: Collection[str]) -> dict[str, str]:
        """Return the types of those of some functions that it describes."""
        named = ((self._name(self._words[at]), at) for at in self._of_kind(_FUNC))
        return {name: self._spell(self._words[at + 2]) for name, at in named if name in wanted}

    def pointed_to(self) -> set[str]:
        """Return the function types that it has pointers to."""
        found = (self._spell(self._words[at + 2]) for at in self._of_kind(_PTR))
        return {text for text in found if text.startswith(("(", "<t"))}

    def complete(self, spelling: str) -> str:
        """Fill in what a module's spelling leaves to these, the kernel's, types."""
        return _FOREIGN.sub(self._fill, spelling)

    def _fill(self, found: re.Match[str]) -> str:
        return (self._spell if found[1] == "t" else self._name)(int(found[2]))


def is_sure(spelling: str) -> bool:
    """Say whether a spelling is that of a function type, and has no gap."""
    return spelling.startswith("(") and _UNSURE not in spelling and "<" not in spelling


@functools.cache
def as_in_ir(spelling: str) -> tuple[str, str | None]:
    """Return a function type's `signature` and `shape`, as `facts.Function` has them.

    There is no shape where a struct goes by value, since that is up to the calling convention.
    """
    letters, depth, is_pointee = "", 0, False
    for token in _TOKEN.findall(spelling[1:-1]):
        if not depth and not is_pointee:
            letters += {"*": "p", "i8": "l"}.get(token, token[0])
        is_pointee = token == "*"
        depth += (token == "(") - (token == ")")
    # A `v` after the first stands for the dots of a variadic function.
    shape = None if "{" in letters else letters[:1] + letters[1:].replace("v", "")
    return f"{xxhash.xxh3_64_intdigest(spelling.encode()):X}", shape
