"""What the extractor says of one file.

Rows refer to each other by their index in the file's tables. `NONE` stands for no index, and
for a size that is not fixed. Offsets and sizes are in bytes.
"""

from enum import IntEnum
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


class Result(Row):
    kind: TypeKind
    size: int
    pointee: int
    is_const: bool


class Parameter(Result):
    #: The function itself stores or returns the pointer.
    captured: bool
    #: The function itself reads pointers from what it points to.
    opened: bool


class Root(IntEnum):
    """Where a pointer comes from, and what `Place.reference` and `Place.detail` then are."""

    LOCAL = 0  # the local
    GLOBAL = 1  # the symbol
    ARGUMENT = 2  # the argument's index
    RESULT = 3  # the callee, and the allocation if it is one
    FIELD = 4  # loaded from a struct: its layout, and the field's offset
    GLOBAL_POINTER = 5  # loaded from a variable: its symbol, and the offset in it
    UNKNOWN = 6


#: An unknown amount was added to `Place.offset`.
INDEXED = 1
#: That amount may lead anywhere in the struct, not only along one array.
SPREAD = 2
PERCPU = 4


class Place(Row):
    """What a pointer points to."""

    root: int
    reference: int
    detail: int
    #: From the root, with unknown array indices taken as 0.
    offset: int
    #: The outermost struct known to hold the position, and the offset in it (or else in `host`).
    layout: int
    layout_offset: int
    #: A struct that the position lies behind, as `netdev_priv()` lies behind `net_device`.
    host: int
    flags: int

    @property
    def is_allocation(self) -> bool:
        return self.root == Root.RESULT and self.detail != NONE

    @property
    def struct(self) -> int:
        """The layout that `layout_offset` counts from."""
        return self.host if self.layout == NONE else self.layout


class Call(Row):
    #: Unique in the file.
    number: int
    callee: int
    #: Set for an indirect call. A static call has both.
    site: int
    line: int
    #: The function cannot return after it.
    doomed: bool
    #: Pairs of an argument's index and a place that it may point to, flattened.
    passes: list[int]


class Write(Row):
    #: Unique in the file.
    number: int
    place: int
    size: int
    #: The bits that may change, or 0 for all.
    mask: int
    line: int
    #: `memcpy` or `memset`.
    is_block: bool
    #: Made by assembly that was not understood.
    guessed: bool


class Function(Row):
    symbol: int
    #: A hash of the C type, and a coarser spelling of the IR type.
    signature: str
    shape: str
    result: Result
    parameters: list[Parameter]
    calls: list[Call]
    writes: list[Write]


class Global(Row):
    symbol: int
    #: The struct that the variable or each of its elements is, or points to.
    layout: int
    pointee: int
    is_array: bool
    size: int
    constant: bool
    percpu: bool
    #: The kernel finds it by its section, as it does a module's parameters.
    collected: bool
    #: The symbols in its initialiser.
    mentions: list[int]


class Local(Row):
    name: str
    line: int
    layout: int
    size: int


class Allocation(Row):
    allocator: int
    line: int
    layout: int


class Node(Row):
    """Something that holds pointers to functions or to tables.

    `function` and `table` are the address of the symbol `reference`. `parameter`, `argument` and
    `result` belong to that symbol, `site-argument` and `site-result` to an indirect call, and
    `static` to a static call's trampoline. `load` and `store` are memory: at `position` in the
    variable `reference` if there is one, and else any with that `chain`. As sources, `other` is a
    value of a type that is not followed, and `any` one from memory of unknown type. As
    destinations, `cast` and `scattered` are the same two.
    """

    kind: Literal[
        "function", "table", "parameter", "argument", "result", "site-argument", "site-result",
        "static", "load", "store", "local", "other", "any", "cast", "scattered",
    ]  # fmt: skip
    reference: int
    position: int
    #: Pairs of a layout and a member's offset, outermost first, flattened.
    chain: list[int]
    #: The nodes that hold the table which this is loaded from, where they are all known.
    tables: list[int]


class Site(Row):
    """An indirect call."""

    line: int
    signature: str
    shape: str
    nodes: list[int]
    #: A bit for each argument that may be of a type that is not followed.
    loose: int
    in_union: bool


class Facts(Struct, gc=False):
    source: str
    layout_digest: str
    symbols: list[Symbol]
    #: File, line and function.
    lines: list[tuple[str, int, str]]
    layouts: list[Layout]
    functions: list[Function]
    globals: list[Global]
    places: list[Place]
    locals: list[Local]
    allocations: list[Allocation]
    #: The address of a place is stored in another, or is `RETURNED`, or is made an integer
    #: (`NONE`); and the function that does it, or `NONE` for an initialiser.
    stores: list[tuple[int, int, int]]
    #: For a layout or a symbol, pairs of offset and size, flattened.
    type_reads: list[tuple[int, list[int]]]
    global_reads: list[tuple[int, list[int]]]
    nodes: list[Node]
    #: Pairs of a source node and a destination node, flattened.
    edges: list[int]
    sites: list[Site]
    #: For a callee, a bit for each argument that may be of a type that is not followed.
    loose_arguments: list[tuple[int, int]]
    #: The layouts of tables whose pointers are stored in memory of unknown type.
    untraceable: list[int]


class ObjectSymbol(Row):
    name: str
    is_function: bool
    linkage: Linkage
    exported: bool
    called: bool
    alias_of: int
    #: The rest is known only for a module without IR.
    taken: bool = False
    #: The first function or variable that holds its address.
    holder: str = ""
    #: Its type, as `binary.btf` spells it.
    spelling: str = ""
    #: For an export, the symbols whose addresses it holds or hands out.
    gives: tuple[int, ...] = ()
    #: Which of several static functions with this name it is, from 1.
    namesake: int = 0
    #: If false, it has no symbol, and is called by its section and offset.
    is_named: bool = True
    #: Where its address was followed to, and whether that registers it for an interrupt.
    use: str = ""
    is_handler: bool = False


class ObjectFacts(Struct, gc=False):
    """What an ELF file says."""

    #: These three are from a module's `.modinfo`.
    name: str
    release: str
    depends: list[str]
    symbols: list[ObjectSymbol]
    #: The rest is known only for a module without IR, or for the kernel's image.
    calls_pointers: bool = False
    #: The names that it may pass to `symbol_get()`.
    looked_up: tuple[str, ...] = ()
    #: Empty if its types were read.
    why_untyped: str = ""
    #: The function types that it has pointers to.
    pointed_to: tuple[str, ...] = ()
    #: The tool that recovered its control flow, or else why the chosen one could not.
    recovered_by: Literal["angr", "ghidra"] | None = None
    why_unrecovered: str = ""
    #: The image's own types.
    btf: bytes = b""
