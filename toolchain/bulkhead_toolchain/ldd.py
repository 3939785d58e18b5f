"""The shared libraries that a file needs."""

import re
from collections.abc import Collection
from pathlib import Path

from bulkhead_policy.errors import BulkheadError

from . import process

_ROW = re.compile(r"^\s+(?:(\S+) => |(?=\S*/))(.+?)(?: \(0x\w+\))?$", re.MULTILINE)


def libraries(path: Path, may_lack: Collection[str] = ()) -> dict[str, Path]:
    """Return them and the loader, by the names that the file asks for."""
    found = {}
    for name, place in _ROW.findall(process.run(["ldd", path.absolute()]).stdout):
        if place != "not found":
            found[name or Path(place).name] = Path(place)
        elif name not in may_lack:
            raise BulkheadError(f"{path}: needs {name}, which is not installed. Install it.")
    return found
