"""Starts Python so that it can load SVF, whose wheel needs a newer glibc than Debian 12 has.

Such a machine gets a private copy of glibc and libstdc++ from conda-forge, and the worker alone
is started through that copy's loader.
"""

import asyncio
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, progress

_NEEDED_GLIBC = (2, 38)
_PACKAGES = ("sysroot_linux-64=2.39", "libstdcxx>=14")
_KIND, _KEY = "svf", cache.digest(*_PACKAGES)


def _is_needed() -> bool:
    version = tuple(map(int, platform.libc_ver()[1].split(".")[:2]))
    return version < _NEEDED_GLIBC


def is_installed() -> bool:
    """Say whether `command` would return at once."""
    return not _is_needed() or cache.is_complete(_KIND, _KEY)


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


def install() -> Path:
    """Return the folder of the private libraries, fetching them first if they are missing."""
    return cache.folder(_KIND, _KEY, _fill) / "root"


def command() -> list[str]:
    """Return the words that start Python."""
    if not _is_needed():
        return [sys.executable]
    root = install()
    glibc = root / "x86_64-conda-linux-gnu/sysroot/lib64"
    # The copy's loader does not know where the system keeps the libraries that Python needs.
    system = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", f"{sys.base_prefix}/lib")
    path = os.pathsep.join([str(glibc), str(root / "lib"), *system])
    return [str(glibc / "ld-linux-x86-64.so.2"), "--library-path", path, sys.executable]
