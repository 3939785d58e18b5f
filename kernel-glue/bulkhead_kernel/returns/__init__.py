"""Has clang guard returns with the monitor's shadow stack."""

import shlex
import shutil
import sys
from pathlib import Path

from bulkhead_policy.model import Returns
from bulkhead_toolchain import cache, llvm, native

#: Has a folder of patches for each version of Linux, and so has `core` in it.
FOLDER = Path(__file__).parent
PLUGIN_SOURCES, PLUGIN = FOLDER / "plugin", "bulkhead-returns.so"
#: The threshold that clang keeps for cold functions, unless it is given one for all.
_COLD = 45


def _assembler() -> Path:
    """Return a folder whose `as` is assembler.py. Its name changes when that does."""
    source, clang = FOLDER / "assembler.py", str(llvm.find().tool("clang"))
    # Any Python will do, and a virtual environment's would give each checkout a kernel of its own.
    python = str(Path(sys.executable).resolve())

    def fill(entry: Path) -> None:
        command = shlex.join([python, "-I", "-S", str(shutil.copy(source, entry)), clang])
        (entry / "as").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (entry / "as").chmod(0o755)

    return cache.folder("assemblers", cache.digest(source.read_bytes(), python, clang), fill)


def patches(returns: Returns | None) -> list[Path]:
    """Return the folders whose patches a kernel needs."""
    return [FOLDER, *[FOLDER / "core"] * returns.core] if returns else []


def choosing(returns: Returns) -> list[str]:
    """Return clang's flags that choose the functions. They follow any other plugin's."""
    plugin, settings = native.build(PLUGIN_SOURCES, PLUGIN), [f"-bulkhead-returns={returns.scope}"]
    if returns.inline is not None:
        cold = min(returns.inline, _COLD)
        settings += [f"-inline-threshold={returns.inline}", f"-inlinecold-threshold={cold}"]
    return [
        *(f"-fplugin={plugin}", f"-fpass-plugin={plugin}"),
        *(word for setting in settings for word in ("-mllvm", setting)),
    ]


def flags(returns: Returns) -> list[str]:
    """Return those, and the ones that guard the functions on x86."""
    return [
        *choosing(returns),
        "-fno-integrated-as",
        "-fbinutils-version=none",
        f"-B{_assembler()}",
    ]
