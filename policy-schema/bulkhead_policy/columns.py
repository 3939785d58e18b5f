"""Records as flat columns, for data frames."""

from collections.abc import Sequence
from typing import Any

import msgspec

from .model import Evidence, Measures, Operand, Pair, Part, Record, Site, Target

#: These parts of a record become a column for each of their own fields.
_SPREAD: dict[str, type[Record]] = {"measures": Measures, "operand": Operand}


def _flat(value: Any) -> Any:
    """Return a value that can be hashed, so that a frame can group by it."""
    match value:
        case Evidence():
            return str(value)
        case Site():
            return str(value.evidence)
        case Target():
            return value.function
        case Part():
            return value.object, value.offset, value.count
        case Pair():
            return value.source, value.target, value.checks
        case tuple():
            return tuple(map(_flat, value))
    return value


def of(kind: type[Record], records: Sequence[Record]) -> dict[str, list[Any]]:
    """Return the columns of records of one kind. They are all there even if no record is."""
    table: dict[str, list[Any]] = {}
    for field in msgspec.structs.fields(kind):
        values = [getattr(record, field.name) for record in records]
        if field.name in _SPREAD:
            table |= of(_SPREAD[field.name], values)
        else:
            table[field.encode_name] = [_flat(value) for value in values]
    return table
