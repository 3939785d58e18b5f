"""Which part of an object a write covers."""

import re

from .model import Placement, Write

#: Stands for the field of a write to bytes that no member names, such as a struct's tail.
UNNAMED = "(unnamed bytes)"


def part(write: Write, placed: Placement) -> str | None:
    """Return the field written, `UNNAMED`, or None if the write covers the whole object."""
    is_whole = write.offset == 0 and write.size in (None, placed.size)
    return write.field or (None if is_whole else UNNAMED)


def enclosing(field: str | None) -> list[str | None]:
    """Return a field and all that hold it: `a.b`, `a`, and None for the whole object."""
    steps = list(re.finditer(r"[.\[]|\Z", field)) if field else []
    return [*(step.string[: step.start()] for step in reversed(steps)), None]


def overlap(first: str | None, second: str | None) -> bool:
    """Say whether one of two fields holds the other."""
    return first in enclosing(second) or second in enclosing(first)
