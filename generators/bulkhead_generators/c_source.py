"""The monitor's tables as one C file that compiles on its own and inside a kernel."""

import re
from enum import IntEnum
from typing import Any

from bulkhead_policy.model import Policy

from . import layout, templating
from .lowering import lower

_DECLARATIONS = {
    "u32": "uint32_t ",
    "u64": "uint64_t ",
    "string": "const char *",
    "slice": "struct bulkhead_slice ",
}


def _escape(text: str) -> str:
    """Spell text so that it stays text in a string literal, and in a comment between spaces."""
    # `?` could start a trigraph, and `*` could end a comment. An octal escape has a fixed length.
    unsafe = rb'[^ -~]|["\\?*]'
    return re.sub(unsafe, lambda byte: b"\\%03o" % byte[0][0], text.encode()).decode()


def _snake(name: str) -> str:
    return re.sub(r"\B([A-Z])", r"_\1", name).lower()


def _constant(member: IntEnum) -> str:
    return f"bulkhead_{_snake(type(member).__name__)}_{member.name}".upper()


def _value(value: Any, column: layout.Column, tables: layout.Tables) -> str:
    if column.encoding == "string":
        return "NULL" if value is None else f'"{_escape(value)}"'
    if column.encoding == "slice":
        return f"{{ {value.first}, {value.length} }}"
    if column.encoding == "u64":
        if column.name in ("size", "count") and value == layout.UNBOUNDED:
            return "BULKHEAD_UNBOUNDED"
        return f"{value}" if value < 2**31 else f"{value:#x}ULL"
    if isinstance(value, IntEnum):
        return _constant(value)
    if value == layout.NONE:
        return "BULKHEAD_NONE"
    if column.refers_to:
        return f"{value} /* {_escape(getattr(tables, column.refers_to)[value].name)} */"
    return f"{value:d}"


def render(policy: Policy) -> bytes:
    """Return the C file of a valid policy."""
    tables = lower(policy)

    def initializer(record: tuple[Any, ...], table: str) -> str:
        cells = zip(record, layout.columns(table), strict=True)
        return ", ".join(f".{c.name} = {_value(value, c, tables)}" for value, c in cells)

    # Jinja's own escaping is for HTML. A policy's names reach the file only through `_escape`.
    environment = templating.environment()
    environment.filters |= {"initializer": initializer, "snake": _snake, "constant": _constant}
    text = environment.get_template("tables.c.j2").render(
        layout=layout,
        tables=vars(tables),
        structs={name: _snake(record.__name__) for name, record in layout.RECORDS.items()},
        declarations=_DECLARATIONS,
        fingerprint=bytes.fromhex(policy.fingerprint),
    )
    return text.encode()
