"""Reads targets.toml."""

import re
import tomllib
from fnmatch import translate
from functools import cache
from pathlib import Path

import msgspec

from .row import Kind


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Some objects or functions of one worth."""

    weight: int
    names: tuple[str, ...]
    #: Follows "which".
    what: str
    kind: Kind = "callee"
    fields: tuple[str, ...] = ("*",)

    def is_decisive(self, field: str) -> bool:
        return bool(_pattern(self.fields).match(field.partition(".")[0]))


@cache
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)))


_KNOWN = msgspec.convert(
    tomllib.loads(Path(__file__).with_suffix(".toml").read_text()), dict[str, list[Target]]
)
#: For the objects that a rule protects, or that hold a protected one.
PROTECTED = Target(65, (), "is protected", "protected")


def of_object(name: str) -> Target | None:
    return next((target for target in _KNOWN["objects"] if name in target.names), None)


@cache
def of_callee(name: str) -> Target | None:
    return next((row for row in _KNOWN["callees"] if _pattern(row.names).match(name)), None)
