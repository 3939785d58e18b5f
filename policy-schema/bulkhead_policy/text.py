"""How the parts of a policy are spelt for a person, alike in the terminal and on a page."""

from collections.abc import Iterable
from typing import Any

import msgspec

from . import ranges
from .model import Evidence


def printable(text: str) -> str:
    """Escape control characters, so that a name from the input cannot drive a display."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def toml_value(value: object) -> str:
    """TOML reads JSON's values, but takes fewer characters unescaped."""
    text = msgspec.json.encode(value).decode()
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def dotted(name: str, field: str | None) -> str:
    """Name a field with its object, or the whole object."""
    return f"{name}.{field}" if field else name


def counted(number: int, noun: str) -> str:
    """Write `1 gate` or `1,200 gates`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 12) -> str:
    """Join names in their order, without repeats, and count those beyond the first `most`."""
    unique = list(dict.fromkeys(names))
    rest = f" and {len(unique) - most:,} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + rest


def cell(column: str, value: Any, separator: str = ",") -> str:
    """Write one value of a query's row."""
    if value is None or value == []:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if column == "ranges":
        return ranges.describe(value)
    if column in ("evidence", "registered"):
        return str(Evidence(**value))
    if column == "targets":
        return separator.join(target["function"] for target in value)
    return separator.join(map(str, value)) if isinstance(value, list) else str(value)
