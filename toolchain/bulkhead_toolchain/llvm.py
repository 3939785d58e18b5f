"""Finds the LLVM installation that Bulkhead builds against and compiles kernels with."""

import functools
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy.errors import BulkheadError

from . import process

DEFAULT_MAJOR = 19


def packages(major: int = DEFAULT_MAJOR) -> list[str]:
    """Return the Debian packages that make up one usable LLVM."""
    return [f"clang-{major}", f"lld-{major}", f"llvm-{major}", f"llvm-{major}-dev"]


@dataclass(frozen=True)
class Llvm:
    """One LLVM installation."""

    version: str
    bindir: Path
    includedir: Path
    libdir: Path

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])

    def tool(self, name: str) -> Path:
        """Return a program of this installation, such as `clang` or `llvm-ar`."""
        path = self.bindir / name
        if not path.exists():
            raise BulkheadError(f"{path}: not installed. {_remedy(self.major)}")
        return path


def _remedy(major: int) -> str:
    return f"Run `bulkhead doctor --fix`, or `apt-get install {' '.join(packages(major))}`."


def find() -> Llvm:
    """Return the LLVM that `BULKHEAD_LLVM_CONFIG` names, or else LLVM 19 from the `PATH`."""
    chosen = os.environ.get("BULKHEAD_LLVM_CONFIG")
    for name in [chosen] if chosen else [f"llvm-config-{DEFAULT_MAJOR}", "llvm-config"]:
        if config := shutil.which(name):
            return _describe(config)
    if chosen:
        raise BulkheadError(f"{chosen}: not found. Set BULKHEAD_LLVM_CONFIG to an llvm-config.")
    raise BulkheadError(f"llvm-config-{DEFAULT_MAJOR}: not found. {_remedy(DEFAULT_MAJOR)}")


@functools.cache
def _describe(config: str) -> Llvm:
    answer = process.output([config, "--version", "--bindir", "--includedir", "--libdir"])
    if not re.fullmatch(r"\d+\..*\n(.+\n){3}", answer):
        raise BulkheadError(f"{config}: not an llvm-config. Set BULKHEAD_LLVM_CONFIG to one.")
    version, *folders = answer.splitlines()
    llvm = Llvm(version, *map(Path, folders))
    if llvm.major < DEFAULT_MAJOR:
        raise BulkheadError(
            f"{config}: LLVM {version} is older than {DEFAULT_MAJOR}. {_remedy(DEFAULT_MAJOR)}"
        )
    if not (llvm.includedir / "llvm/IR/Module.h").exists():
        raise BulkheadError(f"{llvm.includedir}: has no LLVM headers. {_remedy(llvm.major)}")
    return llvm
