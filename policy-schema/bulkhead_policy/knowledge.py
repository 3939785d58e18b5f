"""Loads knowledge.toml, the one place for what is known of Linux beyond its IR."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from .model import Allocator

DATA: dict[str, Any] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
ANY_FILE: str = DATA["objects"]["any_file"]
LARGEST_LOCAL: int = DATA["objects"]["largest_local"]
_ALLOCATORS: dict[str, dict[str, Any]] = DATA["allocators"]


def allocators(added: Iterable[Allocator] = ()) -> list[Allocator]:
    """Return the built-in allocators with some more, by name."""
    rows = ({f"{name}_noprof": row for name, row in _ALLOCATORS.items()} | _ALLOCATORS).items()
    built_in = (msgspec.convert(row | {"function": name}, Allocator) for name, row in rows)
    known = {row.function: row for row in (*built_in, *added)}
    return [known[name] for name in sorted(known)]
