"""The names and C types of checked values: `arg0`, `arg1->len`, `be32(arg1+4)` and `ret`.

The sign is that of the C type. Without one it is guessed from the use, and the set of bit patterns
is the same either way.
"""

import re
from typing import NamedTuple

from bulkhead_policy import ranges
from bulkhead_policy.errors import closest
from bulkhead_policy.model import Operand
from bulkhead_policy.ranges import Ranges

from .. import facts
from ..facts import NONE
from ..layouts import Field, Layout
from ..program import Symbol
from .answers import Value

_INTEGERS = ("signed", "unsigned")
_POINTERS = ("pointer", "table")
_WIDTHS = (8, 16, 32, 64)
_MAX_ARGUMENT, _MAX_OFFSET = 254, 2**31 - 1

_PLAIN = re.compile(r"ret|arg([0-9]{1,9})(?:->([\w.]+)|\+(0x[0-9a-fA-F]{1,16}|[0-9]{1,19}))?")
_TYPED = re.compile(r"(be|le|u|s)(8|16|32|64)\((.*)\)")


class Typed(NamedTuple):
    """A value with its name and its sign."""

    name: str
    value: Value
    signed: bool

    @property
    def operand(self) -> Operand:
        argument, offset = (
            None if n == NONE else n for n in (self.value.argument, self.value.offset)
        )
        return Operand(argument, offset, self.value.swapped)

    def numbers(self, patterns: Ranges) -> Ranges:
        """Return what some bit patterns mean."""
        return as_signed(patterns, self.value.width) if self.signed else patterns


class Misfit(Exception):
    """A value's name does not fit the function. The message says why, and what to write."""


def as_signed(patterns: Ranges, width: int) -> Ranges:
    wrapped = [(low - (1 << width), high - (1 << width)) for low, high in patterns]
    return ranges.intersection([*wrapped, *patterns], (ranges.limits(width, True),))


def _declared(function: Symbol, argument: int) -> facts.Result | None:
    if not function.code or argument >= len(function.code.parameters):
        return None
    return function.code.result if argument == NONE else function.code.parameters[argument]


def _pointee(function: Symbol, argument: int) -> Layout | None:
    declared = _declared(function, argument)
    return function.unit.layout(declared.pointee) if function.unit and declared else None


def _is_integer(field: Field) -> bool:
    return field.kind in _INTEGERS and not field.bits and 8 * (field.size or 0) in _WIDTHS


def _field_at(layout: Layout | None, value: Value) -> Field | None:
    place = (value.offset, value.width // 8)
    leaves = layout.leaves if layout else ()
    return next((f for f in leaves if (f.offset, f.size) == place and _is_integer(f)), None)


def describe(function: Symbol, value: Value, seems_signed: bool) -> Typed | None:
    """Name a value, unless the function's declaration says that it is no integer or no pointer."""
    declared = _declared(function, value.argument)
    name = "ret" if value.argument == NONE else f"arg{value.argument}"
    if value.argument > _MAX_ARGUMENT or (function.code and not declared):
        return None
    if value.offset == NONE:
        if declared and (declared.kind not in _INTEGERS or 8 * declared.size != value.width):
            return None
        if value.swapped:
            return Typed(f"be{value.width}({name})", value, False)
        return Typed(name, value, declared.kind == "signed" if declared else seems_signed)
    if declared and declared.kind not in _POINTERS:
        return None
    if not value.swapped and (field := _field_at(_pointee(function, value.argument), value)):
        return Typed(f"{name}->{field.path}", value, field.kind == "signed")
    prefix = "be" if value.swapped else "s" if seems_signed else "u"
    return Typed(f"{prefix}{value.width}({name}+{value.offset})", value, prefix == "s")


def is_stray(function: Symbol, value: Value) -> bool:
    """Say whether some bytes are in or behind the struct of a parameter, and no field of it."""
    layout = _pointee(function, value.argument) if value.offset != NONE else None
    return layout is not None and _field_at(layout, value) is None


def _find_field(function: Symbol, argument: int, path: str) -> Field:
    layout = _pointee(function, argument)
    if layout is None:
        raise Misfit(
            f"arg{argument} of {function.name} points to no struct with known fields. "
            f"Give a width and an offset, as in u32(arg{argument}+4)."
        )
    field = layout.find(path)
    if field is None:
        hint = closest(path, (leaf.path or "" for leaf in layout.leaves))
        raise Misfit(f"{layout.name} has no field {path!r}.{hint}")
    if not _is_integer(field):
        raise Misfit(
            f"{layout.name}.{path} is not an integer of 8, 16, 32 or 64 bits. "
            f"Give a width and an offset, as in u8(arg{argument}+{field.offset})."
        )
    return field


def _require(function: Symbol, argument: int) -> facts.Result:
    if not function.code:
        raise Misfit(
            f"the types of {function.name} are not known. Add the IR that defines it to the inputs."
        )
    if declared := _declared(function, argument):
        return declared
    count = len(function.code.parameters)
    rest = f"its last is arg{count - 1}" if count else "it takes none"
    raise Misfit(f"{function.name} has no arg{argument}: {rest}.")


def parse(function: Symbol, text: str) -> Typed:
    """Return the value that a person means, under the name that a derived check would have."""
    typed = _TYPED.fullmatch(text)
    plain = _PLAIN.fullmatch(typed[3] if typed else text)
    if not plain or (plain[3] and not typed) or (typed and typed[1] + typed[2] == "be8"):
        raise Misfit(f"{text!r} is no value. Write it like arg0, arg1->len, be32(arg1+4) or ret.")
    argument, path, distance = int(plain[1] or NONE), plain[2], plain[3]
    whole = "ret" if argument == NONE else f"arg{argument}"
    # Raw bytes can be named without knowing any type.
    declared = _require(function, argument) if function.code or not distance else None
    if declared and (path or distance) and declared.kind not in _POINTERS:
        raise Misfit(f"{whole} of {function.name} is not a pointer to data. Write only {whole}.")
    if typed and distance:
        offset, width = int(distance, 16 if "x" in distance else 10), int(typed[2])
    elif path:
        field = _find_field(function, argument, path)
        offset, width = field.offset, 8 * (field.size or 0)
    elif declared and declared.kind in _INTEGERS and 8 * declared.size in _WIDTHS:
        offset, width = NONE, 8 * declared.size
    else:
        is_pointer = declared and declared.kind in _POINTERS and argument != NONE
        hint = f"Name what it points to, as in u32({whole}+0)" if is_pointer else "Name one that is"
        raise Misfit(f"{whole} of {function.name} is not an integer. {hint}.")
    if typed and int(typed[2]) != width:
        raise Misfit(f"{typed[3]} of {function.name} has {width} bits, not {typed[2]}.")
    prefix = typed[1] if typed else ""
    found = describe(function, Value(argument, offset, width, prefix == "be"), prefix == "s")
    if not found or offset > _MAX_OFFSET:
        raise Misfit(
            f"{text} is out of reach: the limits are arg{_MAX_ARGUMENT} and +{_MAX_OFFSET}."
        )
    if typed and prefix != "be" and found.signed != (prefix == "s"):
        return Typed(text, found.value, prefix == "s")
    return Typed(text, found.value, field.kind == "signed") if path and not typed else found
