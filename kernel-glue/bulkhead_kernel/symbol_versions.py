"""Gives a kernel the symbol versions of the GCC build that its configuration came from.

The distribution's own binary modules then load, if their structs really are the same.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from bulkhead_toolchain import cache

_SCRIPT = Path(__file__).with_name("gcc_versions.sh")
#: Kconfig sets these by trying the tools. None changes where a member lies.
OF_THE_TOOLS = re.compile(
    r"CONFIG_((CC|GCC|CLANG|AS|LD|LLD|PAHOLE|RUSTC)_|USE_X86_SEG_SUPPORT$|FTRACE_MCOUNT_USE_)"
)


def variables(given: Mapping[str, str], actual: Mapping[str, str]) -> list[str]:
    """Return what make needs for that. `actual` is what Kconfig has made of the `given` options."""
    if given.get("CONFIG_CC_IS_GCC") != "y" or actual.get("CONFIG_MODVERSIONS") != "y":
        return []
    lines = ["#include <linux/kconfig.h>"]
    for name in sorted(filter(OF_THE_TOOLS.match, {*given, *actual})):
        value = given.get(name, "n")
        lines.append(f"#undef {name}")
        if value == "y" or value.isdigit():
            lines.append(f"#define {name} {value.replace('y', '1')}")
    header = cache.stored("\n".join([*lines, ""]).encode())
    return [f"CPP=sh {cache.stored(_SCRIPT.read_bytes())} {header} $(CC) -E"]
