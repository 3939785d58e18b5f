"""What each function calls, reads, writes and allocates."""

from enum import IntEnum

from .flows import Flows
from .names import NONE, Row, TypeKind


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
    is_to_bytes: bool
    #: It points to bytes or to `void`, and the next argument is their number.
    is_counted: bool

    @property
    def is_buffer(self) -> bool:
        return (self.is_to_bytes or self.is_counted) and not self.is_const


class Root(IntEnum):
    """Where a pointer comes from, and what `Place.reference` and `Place.detail` then are."""

    LOCAL = 0  # the local
    GLOBAL = 1  # the symbol
    ARGUMENT = 2  # the argument's index
    RESULT = 3  # the callee, and the allocation if it is one
    FIELD = 4  # loaded from a struct: its layout, and the field's offset
    GLOBAL_POINTER = 5  # loaded from a variable: its symbol, and the offset in it
    UNKNOWN = 6
    LOAD = 7  # loaded from other memory: that place
    CHOICE = 8  # one of several places: the index in `Facts.choices`
    SITE = 9  # the result of an indirect call: its site
    PAGE = 10  # the memory of a page: the place of its `struct page`
    ADDRESS = 11  # the `struct page` of some memory: that place


#: An unknown amount was added to `Place.offset`.
INDEXED = 1
#: That amount may lead anywhere in the struct, not only along one array.
SPREAD = 2
PERCPU = 4
#: That amount leads along an array in the struct.
WITHIN = 8
#: The root is a `void *` or an integer, which says nothing of what it is for.
VOID = 16
#: The root points to `const`, so only who provided the memory writes through it.
CONST = 32
#: For the place that a stored pointer leads to: the pointer is kept as one to `char`.
BYTES = 64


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
    #: The size of the array that the code names there. A struct and its first member have one
    #: address, as do a union's members.
    array: int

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
    #: A guess at how many of 100 calls of its function make it.
    chance: int
    #: Nothing uses its result.
    is_ignored: bool
    #: Its function may return its result.
    is_relayed: bool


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
    #: Each place that it takes for the start of a struct not declared there, and the layout.
    casts: list[tuple[int, int]]
    #: It is seen to return a negative errno, also as a pointer; and to return 0.
    gives_error: bool
    gives_zero: bool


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
    #: The struct that it or each of its elements is.
    layout: int
    size: int
    is_array: bool


class Allocation(Row):
    allocator: int
    line: int
    layout: int
    #: It is larger than the struct.
    has_room: bool


class Facts(Flows):
    functions: list[Function]
    globals: list[Global]
    places: list[Place]
    choices: list[list[int]]
    locals: list[Local]
    allocations: list[Allocation]
    #: The address of a place is stored in another, or is `RETURNED`, or is made an integer
    #: (`NONE`); and the function that does it, or `NONE` for an initialiser. Last comes the place
    #: that a load of the stored pointer would lead to.
    stores: list[tuple[int, int, int, int]]
    #: For a layout or a symbol, pairs of offset and size, flattened.
    type_reads: list[tuple[int, list[int]]]
    global_reads: list[tuple[int, list[int]]]
