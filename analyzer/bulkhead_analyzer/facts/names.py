"""The symbols and structs of one file."""

from typing import Literal

from msgspec import Raw, Struct

NONE = -1
RETURNED = -2

Linkage = Literal["undefined", "local", "weak", "global"]
#: `code` points to a function, and `table` to a struct that is mostly such pointers.
TypeKind = Literal["code", "table", "pointer", "array", "record", "signed", "unsigned", "other"]


class Row(Struct, array_like=True, gc=False):
    """Base of the rows, which are arrays in JSON."""


class Symbol(Row):
    name: str
    is_function: bool
    linkage: Linkage
    exported: bool
    alias_of: int
    line: int
    #: The first line that uses the function's address as a value.
    taken: int


class Member(Row):
    """A struct's member. Those of anonymous structs and unions are listed with their parent's."""

    name: str
    first_bit: int
    bits: int
    is_bit_field: bool
    kind: TypeKind
    #: The identity of the struct that it embeds, or else the name of the one that it points to.
    struct: str
    embeds: bool


class Layout(Row):
    #: Equal in all files that mean the same struct.
    identity: str
    name: str
    file: str
    size: int
    #: A list of `Member`, decoded on demand.
    members: Raw

    @property
    def is_opaque(self) -> bool:
        """The file has no debug info for it, and gives only its name and size."""
        return not self.file and len(self.members) == len("[]")


class Names(Struct, gc=False):
    source: str
    layout_digest: str
    symbols: list[Symbol]
    #: File, line and function.
    lines: list[tuple[str, int, str]]
    layouts: list[Layout]
