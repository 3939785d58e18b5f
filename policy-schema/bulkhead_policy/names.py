"""Turns names as people type them into the names that a policy uses."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from .errors import BulkheadError, closest
from .model import Compartment, Policy

#: What a compiler, or our pass, adds to the name of a function's copy or of a static that repeats.
_SUFFIX = re.compile(r"(?<=\w)(?:\.(?:gated|constprop|isra|part|cold|llvm|specialized|\d+))+$")


def stem(name: str) -> str:
    """Return a name as the source has it: `f.constprop.0` is `f`, and `count.12` is `count`."""
    return _SUFFIX.sub("", name)


def module_name(typed: str) -> str:
    """Spell a module as `lsmod` does: `nf-tables.ko` is `nf_tables`."""
    return re.sub(r"\.ko$", "", typed.strip()).replace("-", "_")


def module_pattern(typed: str) -> str:
    """Spell a glob pattern of modules likewise. The dash of a range, as in `[0-9]`, stays."""
    parts = re.split(r"(\[[^][]*\])", re.sub(r"\.ko$", "", typed.strip()))
    return "".join(part if n % 2 else part.replace("-", "_") for n, part in enumerate(parts))


def find_object(typed: str, known: Collection[str]) -> str | None:
    """Find an object, with or without the `struct` or `union` before its name."""
    name = " ".join(typed.split())
    spellings = (name, f"struct {name}", f"union {name}")
    return next((spelling for spelling in spellings if spelling in known), None)


def matches(pattern: str | None, name: str) -> bool:
    """Say whether a part of a rule covers a name. A part that is left out covers all."""
    return pattern is None or pattern == name or fnmatchcase(name, pattern)


def is_about(pattern: str | None, compartment: Compartment) -> bool:
    """Say whether a rule names a compartment, or one of its modules."""
    return any(matches(pattern, name) for name in (compartment.name, *compartment.modules))


def compartments(policy: Policy) -> dict[str, str]:
    """Return the compartment that each name stands for: its own, or a module's in it."""
    known = {module: row.name for row in policy.compartments for module in row.modules}
    return known | {row.name: row.name for row in policy.compartments}


def compartment(policy: Policy, typed: str) -> str:
    """Return the compartment with this name, or the one that holds the module with this name."""
    known = compartments(policy)
    if found := known.get(typed) or known.get(module_name(typed)):
        return found
    hint = closest(module_name(typed), known) or " `bulkhead query POLICY compartments` lists them."
    raise BulkheadError(f"The policy has no compartment {typed!r}.{hint}")


def subject(typed: str, known: Collection[str], what: str) -> str:
    """Return the one of `known` that was meant. `what` says what they are, such as "object"."""
    if found := find_object(typed, known):
        return found
    hint = closest(typed, known) or closest(f"struct {typed}", known)
    raise BulkheadError(f"The policy has no {what} {typed!r}.{hint}")
