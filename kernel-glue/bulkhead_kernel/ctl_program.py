"""Builds `bulkheadctl` on first use. It is static, so that it runs on any root file system."""

from pathlib import Path

from bulkhead_toolchain import cache, llvm, process

SOURCE = Path(__file__).with_name("ctl")
NAME = "bulkheadctl"

_FLAGS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-static", "-s")


def build() -> Path:
    """Return the program."""
    toolchain = llvm.find()

    def fill(entry: Path) -> None:
        clang, source = toolchain.tool("clang"), SOURCE / f"{NAME}.c"
        command: process.Command = [clang, *_FLAGS, source, "-o", entry / NAME]
        process.logged(command, entry / "build.log", f"Building {NAME}")

    key = cache.digest(cache.tree_digest(SOURCE), toolchain.version, *_FLAGS)
    return cache.folder("native", key, fill) / NAME
