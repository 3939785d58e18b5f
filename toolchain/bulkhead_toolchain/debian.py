"""The Debian packages that Bulkhead needs, as debian-packages.txt lists them."""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bulkhead_policy.errors import BulkheadError

from . import process

_LIST = Path(__file__).with_name("debian-packages.txt")
_INSTALLER = Path(__file__).with_name("install_packages.sh")


class Package(NamedTuple):
    purpose: str
    name: str
    #: A program or a path which shows that the need is met, on any distribution.
    sign: str | None = None


def packages(purpose: str) -> list[Package]:
    """Return the packages for one purpose, such as "vm"."""
    rows = map(str.split, _LIST.read_text().splitlines())
    return [Package(*row) for row in rows if row[:1] == [purpose]]


def missing(purpose: str) -> list[Package]:
    """Return the packages for `purpose` whose sign is not on this machine."""
    return [
        package
        for package in packages(purpose)
        if (sign := package.sign)
        and not (Path(sign).exists() if sign.startswith("/") else process.which(sign))
    ]


def install(purposes: Iterable[str]) -> None:
    """Install what is missing for these purposes. apt and sudo keep the terminal."""
    if subprocess.run(["/bin/sh", _INSTALLER, *purposes], check=False).returncode:
        raise BulkheadError(
            "The missing packages were not installed, for the reason above. "
            "`bulkhead doctor` lists them, to install by hand."
        )
