"""Builds `bulkheadctl` on first use. It is static, so that it runs on any root file system."""

from pathlib import Path
from typing import get_args

from bulkhead_policy.model import Backend
from bulkhead_toolchain import cache, llvm, process

SOURCE = Path(__file__).with_name("ctl")
NAME = "bulkheadctl"

_FLAGS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-static", "-s")


def _compile(folder: Path) -> None:
    clang, source = llvm.find().tool("clang"), SOURCE / f"{NAME}.c"
    command: process.Command = [clang, *_FLAGS, source, "-o", folder / NAME]
    process.logged(command, folder / "build.log", f"Building {NAME}")


def _key() -> str:
    return cache.digest(cache.tree_digest(SOURCE), llvm.find().version, *_FLAGS)


def state() -> cache.State:
    """Say whether `build` would return at once, or why not."""
    return cache.state("native", _key(), NAME)


def build() -> Path:
    """Return the program."""
    return cache.folder("native", _key(), _compile, NAME) / NAME


def ask_cpu() -> tuple[bool, str]:
    """Return whether this CPU has the keys for any back end, and in words for which."""
    answers = [process.run([build(), "cpu", backend]) for backend in get_args(Backend)]
    return any(not answer.returncode for answer in answers), answers[0].stdout.strip()
