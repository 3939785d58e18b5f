"""Reads configuration fragments, and tells which of their options Kconfig did not take."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError

_SET = re.compile(r'(CONFIG_\w+)\s*=\s*+("(?:[^"\\]|\\.)*+"|[^\s#"]*+)\s*+(?:#.*)?')
_UNSET = re.compile(r"#\s*(CONFIG_\w+) is not set")


def read(fragments: Iterable[Path]) -> dict[str, str]:
    """Return the options of the fragments. A later setting replaces an earlier one."""
    options: dict[str, str] = {}
    for path in fragments:
        text = files.read_text(path, "a kernel configuration", 16 * files.MIB)
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if match := _SET.fullmatch(line):
                options[match[1]] = match[2].lower() if match[2] in ("Y", "M", "N") else match[2]
            elif match := _UNSET.fullmatch(line):
                options[match[1]] = "n"
            elif line and not line.startswith("#"):
                raise BulkheadError(
                    f"{path}:{number}: {line[:60]!r} is not an option. Write CONFIG_NAME=value."
                )
    return options


def render(options: Mapping[str, str]) -> str:
    """Write options as Kconfig reads them."""
    return "".join(
        f"# {name} is not set\n" if value == "n" else f"{name}={value}\n"
        for name, value in options.items()
    )


def dropped(wanted: Mapping[str, str], config: Path) -> list[str]:
    """Return the wanted options that the final `.config` does not have."""
    actual = read([config])
    return [f"{name}={value}" for name, value in wanted.items() if actual.get(name, "n") != value]
