"""The extractor's questions about one file.

Symbols and lines are indices into the file's facts. A `Root` is an index into `Script.roots`.
Values are bit patterns, so all ranges here are unsigned.
"""

from msgspec import Struct

Root = int


class Row(Struct, array_like=True, frozen=True, gc=False):
    """Base of the rows, which are arrays in JSON."""


class Script(Row, frozen=True):
    """Formulas in SMT-LIB over the variables `v0`, `v1` and so on."""

    #: Of each variable, in bits; 0 for a Boolean.
    widths: tuple[int, ...]
    #: Nested `let` terms, all still open, that name the parts of the formulas.
    bindings: str
    roots: tuple[str, ...]


class Value(Row, frozen=True):
    """An integer that crosses: an argument, some bytes that one points to, or a result."""

    #: `NONE` for the result.
    argument: int
    #: From where the argument points, or `NONE` for the argument itself.
    offset: int
    width: int
    #: Its ranges hold once its bytes are swapped.
    swapped: bool = False


class Access(Row, frozen=True):
    """An access to an array of known size."""

    #: The access is made, and leaves the array.
    overruns: Root
    #: The index comes only from across the boundary, and no test of it is beyond the analysis.
    is_plain: bool
    capacity: int
    is_length: bool
    line: int


class Overflow(Row, frozen=True):
    """A comparison of a sum or a product."""

    #: The function accepts the input, and would not if the input did not make the arithmetic wrap.
    defeated: Root
    line: int


class Input(Row, frozen=True):
    """A value that a function receives, and what the function does with it."""

    function: int
    value: Value
    #: For a result, the function that returned it.
    callee: int
    #: For a value that is no argument and no field, and so has no declared type.
    seems_signed: bool
    #: It may decide whether the function fails.
    guarded: bool
    #: Where it is first tested, other than for flags.
    line: int
    variable: Root
    #: The variables that it is compared with or added to.
    partners: tuple[Root, ...]
    #: The function returns, and not with an error.
    accepts: Root
    #: The function has an effect or traps.
    observed: Root
    #: For each errno, the condition under which it is returned.
    errors: tuple[tuple[int, Root], ...]
    accesses: tuple[Access, ...]
    overflows: tuple[Overflow, ...]
    script: Script


class Formula(Row, frozen=True):
    """A computed value, and the condition under which it is sent."""

    value: Root
    reached: Root
    variables: tuple[Root, ...]
    script: Script


class Send(Row, frozen=True):
    """All that a file passes for one value of a function, or that its own function returns."""

    symbol: int
    value: Value
    line: int
    ranges: tuple[tuple[int, int], ...]
    #: It can have each value of `ranges`.
    exact: bool
    #: The values that only the solver can bound.
    formulas: tuple[Formula, ...]


class Problems(Struct, gc=False):
    inputs: list[Input]
    sends: list[Send]
    #: The functions that could not be executed.
    skipped: list[int]
