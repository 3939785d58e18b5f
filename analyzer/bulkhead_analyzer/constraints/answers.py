"""What the solver says of one file. Indices and ranges are as in `problems`."""

from typing import Literal

from msgspec import Struct

from bulkhead_policy.ranges import Ranges

from .problems import Row, Value

#: Why a check is missing or too wide.
Shortfall = Literal["resources", "scattered", "unproven", "skipped"]


class Allowed(Row, frozen=True):
    """The values that may cross. For `caller`, those that this file sends."""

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
    reason: Shortfall
    symbol: int
    value: Value | None
    line: int


class Answers(Struct, gc=False):
    allowed: list[Allowed] = []
    flaws: list[Flaw] = []
    gaps: list[Gap] = []
