"""Lowers a program's policy to what plugin/Groups.cpp compiles in."""

from collections import defaultdict
from typing import Any

import msgspec

from bulkhead_policy import allocators
from bulkhead_policy.model import Grouped, Policy
from bulkhead_toolchain import cache

#: The section in which each compiled file says what it has of a policy, a line for each thing.
NOTES = ".bulkhead"
_BITS = {"read": 1, "write": 2}

_Rows = dict[tuple[str, str | None], dict[str, Any]]


def built_in(policy: Policy) -> list[Grouped]:
    """Return the objects that the compiler has to place."""
    return [row for row in policy.groups if row.kind in ("global", "allocation")]


def note(row: Grouped) -> str:
    return f"{row.kind} {row.name}" + (f" in {row.file}" if row.file else "")


def _by_name(rows: _Rows) -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for (name, file), row in rows.items():
        found[name].append(row | {"file": file})
    return found


def _with(rights: int, index: int, right: str) -> int:
    """Each group has two bits, which hold its higher right."""
    bits = max(rights >> 2 * index & 3, _BITS[right])
    return rights & ~(3 << 2 * index) | bits << 2 * index


def lower(policy: Policy) -> dict[str, Any]:
    """Return the plan. Its digest changes only with what it compiles in."""
    outsides = {row.group: row.outside for row in built_in(policy)}
    indices = {name: index for index, name in enumerate(outsides)}
    functions: _Rows = defaultdict(lambda: {"own": 0, "calls": {}})
    for row in policy.openings:
        entry = functions[row.function, row.file]
        table, key = (entry["calls"], row.via) if row.via else (entry, "own")
        table[key] = _with(table.get(key, 0), indices[row.group], row.right)
    for callback in policy.callbacks:
        functions.setdefault((callback.function, callback.file), {"own": 0, "calls": {}})
    placed: dict[str, _Rows] = {"global": {}, "allocation": {}}
    for each in built_in(policy):
        placed[each.kind][each.name, each.file] = {"group": indices[each.group], "note": note(each)}
    plan = {
        "functions": _by_name(functions),
        "globals": _by_name(placed["global"]),
        "sites": _by_name(placed["allocation"]),
        "allocators": allocators.ROUTINES,
        "has_shadow": policy.returns is not None,
    }
    groups = "".join(f"{outside[0]}{name}\n" for name, outside in outsides.items())
    digest = cache.digest(msgspec.json.encode([plan, policy.returns]), groups)
    return plan | {"digest": digest, "text": f"{digest}\n{groups}"}
