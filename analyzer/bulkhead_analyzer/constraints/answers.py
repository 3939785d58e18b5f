"""What the extractor's solver says of one file.

Symbols and lines are indices into the file's facts. Values are bit patterns, so all ranges here are
unsigned.
"""

from typing import Literal

from msgspec import Struct

from bulkhead_policy.ranges import Ranges

#: Why a check is missing or too wide.
Shortfall = Literal["resources", "scattered", "skipped"]


class Row(Struct, array_like=True, frozen=True, gc=False):
    """Base of the rows, which are arrays in JSON."""


class Value(Row, frozen=True):
    """An integer that crosses: an argument, some bytes that one points to, or a result."""

    #: `NONE` for the result.
    argument: int
    #: From where the argument points, or `NONE` for the argument itself.
    offset: int
    width: int
    #: Its ranges hold once its bytes are swapped.
    swapped: bool = False


class Allowed(Row, frozen=True):
    """The values that may cross. For `caller`, those that this file sends, which may overlap."""

    origin: Literal["guard", "bound", "caller"]
    symbol: int
    value: Value
    seems_signed: bool | None
    ranges: Ranges
    errno: int | None
    exact: bool
    line: int


class Flaw(Row, frozen=True):
    """A finding in the function `symbol`, about its own input or the result of `callee`."""

    kind: Literal["index", "length", "overflow"]
    symbol: int
    callee: int
    value: Value
    seems_signed: bool
    capacity: int
    line: int


class Gap(Row, frozen=True):
    """What could not be decided in `symbol`, of its own value or the result of `callee`."""

    reason: Shortfall
    symbol: int
    callee: int
    value: Value | None
    line: int


class Answers(Struct, gc=False):
    allowed: list[Allowed] = []
    flaws: list[Flaw] = []
    gaps: list[Gap] = []
