"""Reads which modules a machine has loaded: `lsmod`'s output, /proc/modules, or just names."""

import re

from . import files, names
from .errors import BulkheadError

_MAX_BYTES = 4 * files.MIB
_REMEDY = "Save the output of `lsmod`, or write one module's name on each line."
#: With the commas and quotes of a spreadsheet.
_WORD = re.compile(r"[^\s,;|\"'\ufeff]+")
#: The two kinds of comment that modules-load.d has, and a shell's prompt with its command.
_COMMENT = re.compile(r"^\s*;\s.*|^(\[.*\]|[^\s:~/]*[:~/]\S* ?)?[$#](\s.*)?$|#.*")
_SIZE = re.compile(r"\d[\d.]*[kKM]?")
_NAME = re.compile(r"(?:\S*/)?([\w-]+)(?:\.ko(?:\.\w+)?)?")


def _is_header(words: list[str]) -> bool:
    return [word.lower() for word in words[:2]] in (["module"], ["module", "size"])


def _typed_names(words: list[str]) -> list[str]:
    """A table's row goes on with a size, and a line of /etc/modules with parameters."""
    is_row = len(words) > 1 and (_SIZE.fullmatch(words[1]) or "=" in words[1])
    return words[:1] if is_row else words


def load(path: files.StrPath) -> set[str]:
    """Return the modules as `lsmod` spells them."""
    lines = files.read_text(path, "a list of modules", _MAX_BYTES).splitlines()
    rows = [_WORD.findall(_COMMENT.sub("", line)) for line in lines]
    header = next((number for number, words in enumerate(rows, 1) if _is_header(words)), 0)
    modules: set[str] = set()
    for number, words in enumerate(rows, 1):
        found = [_NAME.fullmatch(word) for word in _typed_names(words)]
        # A title may stand above the header.
        if _is_header(words) or (number < header and (len(found) > 1 or not all(found))):
            continue
        if not all(found):
            line = lines[number - 1].strip()
            remedy = "Give a profile with --crossings." if line.startswith("{") else _REMEDY
            raise BulkheadError(f"{path}:{number}: {line[:60]!r} is no module's name. {remedy}")
        modules.update(names.module_name(match[1]) for match in found if match)
    if not modules:
        raise BulkheadError(f"{path}: names no module. {_REMEDY}")
    return modules
