"""Builds and starts the worker, against an SVF whose wheel needs a newer glibc than Debian 12 has.

Such a machine gets a private copy of glibc and libstdc++ from conda-forge, and the worker alone
is started through that copy's loader.
"""

import functools
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, process, progress

SOURCE = Path(__file__).with_name("worker")

_PROGRAM = "bulkhead-points-to"
# GCC built SVF, and clang has other names for the static variables in its headers.
_COMPILER = ("g++", "-std=c++17", "-O2")
_NEEDED_GLIBC = (2, 38)
_PACKAGES = ("sysroot_linux-64=2.39", "libstdcxx>=14")
_KIND, _KEY = "svf", cache.digest(*_PACKAGES)
_GLIBC, _GCC = "root/x86_64-conda-linux-gnu/sysroot/lib64", "root/lib"
_LOADER = f"{_GLIBC}/ld-linux-x86-64.so.2"
#: What the worker loads of those packages.
_LOADED = (
    *(_LOADER, f"{_GLIBC}/libc.so.6", f"{_GLIBC}/libm.so.6"),
    *(f"{_GCC}/libstdc++.so.6", f"{_GCC}/libgcc_s.so.1"),
)


def _is_needed() -> bool:
    version = tuple(map(int, platform.libc_ver()[1].split(".")[:2]))
    return version < _NEEDED_GLIBC


def _svf() -> tuple[Path, str]:
    """Return the folder of SVF's headers and libraries, and its version."""
    try:
        package = metadata.distribution("pysvf")
    except metadata.PackageNotFoundError:
        raise BulkheadError(
            "pysvf is not installed, and exists only for Linux on x86-64. "
            "Install Bulkhead again there, or use --no-svf."
        ) from None
    return Path(str(package.locate_file("pysvf/SVF/Release-build"))), package.version


@functools.cache
def version() -> str:
    """Return what stands for the worker, whether or not it is built."""
    with suppress(BulkheadError):
        return cache.digest(cache.tree_digest(SOURCE), _svf()[1], *_COMPILER)
    return "missing"


def state() -> cache.State:
    """Say whether `command` would return at once, or why not."""
    worker = cache.state(_KIND, version(), _PROGRAM)
    return cache.state(_KIND, _KEY, *_LOADED) if worker == "ready" and _is_needed() else worker


def _build(folder: Path) -> None:
    svf, what = _svf()[0], f"Building {_PROGRAM}"
    progress.log.info("%s against SVF (once)", what)
    compile_: process.Command = [
        *(*_COMPILER, "-isystem", svf / "include"),
        *sorted(SOURCE.glob("*.cpp")),
        # What SVF needs of a newer glibc is found only when the worker starts.
        *("-L", svf / "lib", "-lSvfCore", "-Wl,--allow-shlib-undefined", "-o", folder / _PROGRAM),
    ]
    process.logged(compile_, folder / "build.log", what)


async def _download(folder: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=folder / "index")
    records = await rattler.solve(
        ["conda-forge"],
        _PACKAGES,
        gateway=gateway,
        platforms=["linux-64", "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, folder / "root", cache_dir=folder / "packages", show_progress=False
    )


def _fill(folder: Path) -> None:
    import asyncio

    progress.log.info("Installing SVF's runtime from conda-forge (once)")
    try:
        # A notebook's thread already runs an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _download(folder)).result()
    except Exception as error:  # py-rattler's errors have no common base.
        raise BulkheadError(
            f"{folder}: cannot install SVF's runtime: {' '.join(str(error).split())}. "
            "Run `bulkhead doctor --fix` where conda-forge can be reached, or use --no-svf."
        ) from error
    for downloads in ("index", "packages"):
        shutil.rmtree(folder / downloads)


def command() -> list[str]:
    """Return the words that start the worker, setting it up first if need be."""
    libraries = _svf()[0] / "lib"
    program = str(cache.folder(_KIND, version(), _build, _PROGRAM) / _PROGRAM)
    if not _is_needed():
        return ["env", f"LD_LIBRARY_PATH={libraries}", program]
    entry = cache.folder(_KIND, _KEY, _fill, *_LOADED)
    path = os.pathsep.join(map(str, [entry / _GLIBC, entry / _GCC, libraries]))
    return [str(entry / _LOADER), "--library-path", path, program]
