"""Runs the rewriter within a kernel's build.

It comes after objtool and the last link, which make tables and hits of their own, and before the
bzImage and its list of relocations are made. Modules are signed last, as they are copied out.
"""

from collections.abc import Sequence
from pathlib import Path

import bulkhead_rewriter
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Backend
from bulkhead_policy.text import counted
from bulkhead_rewriter import elf, profiles
from bulkhead_rewriter.program import Program
from bulkhead_toolchain import cache, progress

from .kbuild import Kbuild

PROFILES = {"pks": "pks", "pku": "pku-kernel"}
#: In a folder of modules, it shows that they have been rewritten.
_STAMP = ".bulkhead-rewritten"


def digest() -> str:
    """Stand for what the rewriter looks for."""
    return cache.tree_digest(Path(bulkhead_rewriter.__file__).parent, "*.toml")


def _rewrite(path: Path, backend: Backend, kernel: Program | None = None) -> None:
    from bulkhead_rewriter.rewrite import rewrite_file

    if left := rewrite_file(path, path, profiles.load(PROFILES[backend]), kernel=kernel).left:
        hit = left[0].hit
        raise BulkheadError(
            f"{path}: {counted(len(left), 'stray instruction')} cannot be removed, such as "
            f"{hit.instruction} in {hit.symbol}: {left[0].reason}. "
            "Change that code or the configuration."
        )


def _rewrite_modules(kbuild: Kbuild, backend: Backend, paths: Sequence[Path]) -> None:
    kernel = Program(elf.Elf((kbuild.objects / "vmlinux").read_bytes()))
    with progress.step("Rewriting modules", len(paths)) as advance:
        for path in paths:
            _rewrite(path, backend, kernel)
            advance()


def make_all(kbuild: Kbuild, backend: Backend) -> None:
    """Build the kernel, its modules and its image, all without stray instructions."""
    kbuild.make("Compiling Linux", "vmlinux", *["modules"] * (kbuild.only is None))
    progress.log.info("Rewriting vmlinux")
    _rewrite(kbuild.objects / "vmlinux", backend)
    # With BTF, a newer vmlinux makes Kbuild touch the modules again, so they come last.
    kbuild.make_with_modules("Packing Linux", "bzImage")
    _rewrite_modules(kbuild, backend, kbuild.built_modules())


def modules(kbuild: Kbuild, backend: Backend, folders: Sequence[Path]) -> list[Path]:
    """Build out-of-tree modules, and return their folders in the cache."""
    built = list(map(kbuild.module, folders))
    for folder in built:
        if not (folder / _STAMP).exists():
            _rewrite_modules(kbuild, backend, sorted(folder.rglob("*.ko")))
            (folder / _STAMP).touch()
    return built
