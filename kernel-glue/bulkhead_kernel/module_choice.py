"""Finds where a kernel's tree builds the modules of some names.

Building only those leaves the configuration whole, and with it every struct and symbol version.
"""

import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from bulkhead_policy import names
from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.text import listed

_RULE = re.compile(r"^[ \t]*obj-(\S+?)\s*[+:]?=(.*)", re.MULTILINE)
_NO_MODULES = ("Documentation", "scripts", "tools", "usr")


def _makefiles(tree: Path) -> Iterator[Path]:
    for path in (*tree.rglob("Makefile"), *tree.rglob("Kbuild")):
        top, second = (*path.relative_to(tree).parts, "")[:2]
        if top not in _NO_MODULES and (top != "arch" or second == "x86"):
            yield path


def _objects(tree: Path, options: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    """Yield each object that a configuration asks for, with `m` or `y`."""
    for makefile in _makefiles(tree):
        text = makefile.read_text(errors="replace").replace("\\\n", " ")
        for condition, rest in _RULE.findall(text):
            option = re.search(r"CONFIG_\w+", condition)
            setting = options.get(option[0], "n") if option else condition
            for word in re.findall(r"(?<!\S)[\w./-]+\.o\b", rest) if setting in "my" else ():
                yield makefile.parent.relative_to(tree) / word, setting


def paths(tree: Path, options: Mapping[str, str], wanted: Set[str]) -> list[str]:
    """Return the `.ko` of each wanted module. One that the configuration builds in has none."""
    found: dict[str, dict[str, Path]] = {}
    for path, setting in sorted(_objects(tree, options)):
        found.setdefault(names.module_name(path.stem), {})[setting] = path
    if unknown := sorted(wanted - found.keys()):
        raise BulkheadError(
            f"--only names {listed(unknown)}, which this configuration does not build."
            f"{closest(unknown[0], found)} Give an out-of-tree module with --module."
        )
    return sorted(str(found[name]["m"].with_suffix(".ko")) for name in wanted if "m" in found[name])
