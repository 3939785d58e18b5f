"""Temporary folders, which outlive no command and say so when they are full."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError


def _wanted() -> Path:
    """Return where compilers put their files. Python looks for another place if that is full."""
    return Path(os.environ.get("TMPDIR") or "/tmp")


def unusable(error: OSError, place: Path | None = None) -> BulkheadError:
    """Describe a failure to write a temporary file."""
    otherwise = "set TMPDIR to another folder"
    return files.cannot_write(place or _wanted(), error, "temporary files", otherwise)


def _room(folder: Path) -> int:
    status = os.statvfs(folder)
    return 0 if status.f_files and not status.f_favail else status.f_bavail * status.f_frsize


def is_fuller(other: Path, error: OSError) -> bool:
    """Say whether a full disk that has no name is more likely that of TMPDIR than of `other`."""
    if error.errno != errno.ENOSPC or error.filename:
        return False
    try:
        return _wanted().stat().st_dev != other.stat().st_dev and _room(_wanted()) < _room(other)
    except OSError:
        return False


def check_room(place: Path) -> None:
    """Raise `OSError` if a folder is full. This is for programs that do not report it."""
    with tempfile.TemporaryFile(dir=place) as probe:
        probe.write(bytes(1 << 16))


@contextmanager
def folder(prefix: str = "bulkhead-") -> Iterator[Path]:
    """Yield a new folder. It is removed at the end, even if this process is killed."""
    try:
        parent = Path(tempfile.gettempdir())
    except OSError as error:
        raise BulkheadError(
            f"{_wanted()}: cannot write temporary files there, or in any usual place. "
            "Free some space, or set TMPDIR to another folder."
        ) from error
    with files.temporary(parent / f"{prefix}{uuid.uuid4().hex[:12]}") as path:
        try:
            path.mkdir(0o700)
            yield path
        except OSError as error:
            if files.is_within(files.plain(error), path):
                raise unusable(files.plain(error), parent) from error
            raise
