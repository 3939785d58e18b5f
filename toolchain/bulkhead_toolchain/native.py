"""Builds a CMake project against the user's LLVM on first use, and caches the result.

The wheel carries sources, not binaries, because a pass must match the clang that loads it.
"""

import os
import shutil
from pathlib import Path

from . import cache, llvm, process, progress


def key(source: Path) -> str:
    """Return what stands for the product of `source`, whether or not it is built."""
    toolchain = llvm.find()
    return cache.digest(cache.tree_digest(source), toolchain.version, str(toolchain.libdir))


def state(source: Path, product: str) -> cache.State:
    """Say whether `build` would return at once, or why not."""
    return cache.state("native", key(source), product)


def build(source: Path, product: str) -> Path:
    """Return the file `product` of the CMake project in `source`."""
    toolchain = llvm.find()

    def fill(entry: Path) -> None:
        work, what = entry / "work", f"Building {product}"
        progress.log.info("%s against LLVM %s (once)", what, toolchain.version)
        # Under `make demo`, the outer make's flags would reach the one that CMake starts.
        env = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
        configure: process.Command = [
            *("cmake", "-S", source, "-B", work),
            f"-DCMAKE_CXX_COMPILER={toolchain.tool('clang++')}",
            f"-DLLVM_INCLUDE_DIR={toolchain.includedir}",
            f"-DLLVM_LIBRARY_DIR={toolchain.libdir}",
        ]
        compile_ = ["cmake", "--build", str(work), "--parallel", str(process.default_jobs())]
        with progress.step(what) as advance:
            for command in (configure, compile_):
                process.logged(
                    command, entry / "build.log", what, env=env, on_line=lambda _: advance()
                )
        (work / product).rename(entry / product)
        shutil.rmtree(work)

    return cache.folder("native", key(source), fill, product) / product
