"""Puts a kernel source tree where Kbuild can use it, without touching the user's own."""

import os
import shutil
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, process, progress


def _is_kernel(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("Kbuild", "Kconfig", "arch/x86"))


def unpack(tarball: Path, key: str) -> Path:
    """Return the cached tree from `tarball`, whose content has the digest `key`."""

    def fill(entry: Path) -> None:
        progress.log.info("Unpacking %s", tarball)
        (entry / "linux").mkdir()
        flags = ["--strip-components=1", "--no-same-owner"]
        result = process.run(["tar", "-xf", tarball.resolve(), "-C", entry / "linux", *flags])
        if result.returncode:
            raise BulkheadError(
                f"{tarball}: cannot unpack: {process.cause(result.stderr)}. "
                "Give a Linux source tarball or tree."
            )
        if not _is_kernel(entry / "linux"):
            raise BulkheadError(f"{tarball}: holds no Linux source. Give a Linux source tarball.")

    return cache.folder("sources", key, fill) / "linux"


def check_tree(tree: Path) -> None:
    """Refuse a folder that Kbuild could not build from with a separate output folder."""
    if not _is_kernel(tree):
        raise BulkheadError(
            f"{tree}: not a Linux source tree. Give the folder with `Kbuild` in it."
        )
    if (tree / ".config").exists() or (tree / "include/config").exists():
        raise BulkheadError(
            f"{tree}: has been configured in place, so Kbuild cannot build it elsewhere. "
            "Give a clean tree, or run `bulkhead analyze` on this one once it is built."
        )


def overlay(tree: Path, destination: Path) -> Path:
    """Mirror `tree` as links. They keep its timestamps, and hide spaces in its path from Kbuild."""
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(
        tree.resolve(),
        destination,
        symlinks=True,
        ignore=shutil.ignore_patterns(".git"),
        copy_function=os.symlink,
    )
    return destination
