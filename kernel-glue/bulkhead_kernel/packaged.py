"""A distribution's kernel, as `dpkg-deb --extract` leaves it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bulkhead_policy import names
from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_toolchain import process


class Packaged(NamedTuple):
    folder: Path
    release: str

    @property
    def image(self) -> Path:
        return self.folder / f"boot/vmlinuz-{self.release}"

    @property
    def config(self) -> Path:
        return self.folder / f"boot/config-{self.release}"

    def install_modules(self, wanted: Sequence[str], root: Path) -> None:
        """Copy only these and what they need, since all would fill the guest's memory."""
        homes = (self.folder / prefix / "lib/modules" / self.release for prefix in ("", "usr"))
        known = {
            names.module_name(path.name.partition(".ko")[0]): path
            for home in homes
            for path in home.rglob("*.ko*")
        }
        target = root / "lib/modules" / self.release
        target.mkdir(parents=True, exist_ok=True)
        rest = list(wanted)
        for name in map(names.module_name, rest):
            if name not in known:
                raise BulkheadError(f"{self.folder}: has no module {name!r}.{closest(name, known)}")
            if not (target / known[name].name).exists():
                shutil.copy(known[name], target)
                needs = process.output([process.find("modinfo"), "-F", "depends", known[name]])
                rest += filter(None, needs.strip().split(","))
        process.output([process.find("depmod"), "--basedir", root, self.release])


def find(folder: Path) -> Packaged | None:
    """Return None for any other folder."""
    images = sorted(folder.glob("boot/vmlinuz-*"))
    if images[1:]:
        raise BulkheadError(f"{folder}: holds several kernels. Unpack one into an empty folder.")
    return Packaged(folder, images[0].name.removeprefix("vmlinuz-")) if images else None
