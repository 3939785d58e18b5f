"""`Module.symvers` and `modules.dep`, which say what exports what, and what needs what."""

import re
from collections.abc import Iterator
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE

from .source import module_name

MAX_BYTES = 64 * files.MIB
DEPENDENCIES = "modules.dep"
MODULE_SUFFIX = re.compile(r"(?i)\.ko(\.(xz|zst|gz))?$")

_CHECKSUM = re.compile(r"0x[0-9a-fA-F]+")


def module_of(path: str) -> str:
    """Return the name of the module in a file, or `core` for vmlinux."""
    stem = MODULE_SUFFIX.sub("", path.rpartition("/")[2])
    return CORE if stem == "vmlinux" else module_name(stem)


def _lines(path: Path, what: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(files.read_text(path, what, MAX_BYTES).splitlines(), 1)
    return ((n, line.strip()) for n, line in lines if line.strip() and not line.startswith("#"))


def exporters(path: Path) -> dict[str, str]:
    """Return the module that exports each symbol in a `Module.symvers`."""
    found = {}
    for number, line in _lines(path, "a Module.symvers"):
        words = line.split("\t") if "\t" in line else line.split()
        if len(words) < 3 or not _CHECKSUM.fullmatch(words[0]) or not module_of(words[2]):
            raise BulkheadError(
                f"{path}:{number}: not a checksum, a symbol and a module. "
                "Give the Module.symvers that the kernel's build wrote."
            )
        found[words[1]] = module_of(words[2])
    return found


def dependencies(path: Path) -> dict[Path, list[str]]:
    """Return each file in a `modules.dep`, with the names of the modules that it needs."""
    found = {}
    for number, line in _lines(path, "a modules.dep"):
        file, colon, needs = line.partition(":")
        if not colon or not MODULE_SUFFIX.search(file):
            raise BulkheadError(
                f"{path}:{number}: not a module, a colon and what it needs. Run `depmod` again."
            )
        found[path.parent / file] = [module_of(needed) for needed in needs.split()]
    return found
