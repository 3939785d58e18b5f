"""What a tool that recovers control flow says of a `linked.Image`."""

from typing import Literal

from msgspec import Struct

from bulkhead_policy.errors import BulkheadError

Tool = Literal["angr", "ghidra"]


class Use(Struct, frozen=True, order=True):
    """Something that code does with an address, by which it may leave the module."""

    address: int
    #: `lost` is any use that was not followed.
    kind: Literal["passed", "stored", "lost"]
    #: The argument's index, or the offset in the memory written.
    position: int = 0
    #: The import that it is passed to.
    callee: str = ""


class Recovered(Struct):
    #: Each instruction that makes a value of an address in code: its start, its end, that address.
    references: list[tuple[int, int, int]]
    #: Where jumps through tables go.
    labels: list[int]
    #: What becomes of the addresses in `references`; None if the tool does not follow them.
    uses: list[Use] | None = None


class Failed(BulkheadError):
    """The tool gave no answer for one module. The message gives the cause."""
