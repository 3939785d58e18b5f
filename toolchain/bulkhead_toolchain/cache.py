"""The cache outside the checkout. Entries are named by content, so none ever goes stale."""

import hashlib
import os
import shutil
import struct
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError

from . import progress, scratch

State = Literal["absent", "damaged", "ready"]

#: Holds the digests of the entry's programs, if it has any.
_COMPLETE = ".complete"
#: The magic number, and the offset, entry size and number of the section headers.
_ELF_HEADER = struct.Struct("<4s36xQ10xHH2x")


def root() -> Path:
    """Return the cache folder: `BULKHEAD_CACHE`, or `bulkhead` in the user's cache folder."""
    return Path(
        os.environ.get("BULKHEAD_CACHE") or platformdirs.user_cache_dir("bulkhead")
    ).resolve()


def digest(*parts: str | bytes) -> str:
    """Hash a sequence of values so that no two sequences collide by concatenation."""
    state = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Hash a file's content."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def tree_digest(folder: Path, pattern: str = "*") -> str:
    """Hash the names and contents of the files below `folder` that match `pattern`."""
    paths = sorted(path for path in folder.rglob(pattern) if path.is_file())
    return digest(*(f"{path.relative_to(folder)} {file_digest(path)}" for path in paths))


def _unusable(path: Path, error: OSError) -> BulkheadError:
    return files.cannot_write(path, error, "the cache", "set BULKHEAD_CACHE to another folder")


@contextmanager
def _writing(place: Path) -> Iterator[None]:
    """Explain the failures that are the cache's, and let all others pass."""
    try:
        yield
    except OSError as error:
        cause = files.plain(error)
        if not place.is_relative_to(root()) or not files.is_within(cause, root()):
            raise
        if scratch.is_fuller(root(), cause):
            raise scratch.unusable(cause) from error
        raise _unusable(place, cause) from error


@contextmanager
def lock(entry: Path) -> Iterator[None]:
    """Make other processes wait while this one fills `entry`."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(entry.parent, error) from error
    with _writing(entry), FileLock(entry.with_name(entry.name + ".lock")):
        yield


def _looks_whole(program: Path) -> bool:
    """An ELF file ends with its section headers. A library need not be executable."""
    with program.open("rb") as stream:
        header = stream.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size)
    magic, offset, size, count = _ELF_HEADER.unpack(header)
    status = program.stat()
    can_run = bool(status.st_mode & 0o100) or program.name.startswith("lib")
    return bool(magic == b"\x7fELF" and offset + size * count <= status.st_size) and can_run


def _seal(entry: Path, programs: tuple[str, ...]) -> bytes:
    return " ".join(file_digest(entry / name) for name in programs).encode()


def state(kind: str, key: str, *programs: str) -> State:
    """Say whether an entry is there, and whether these ELF files in it are as they were made."""
    entry = root() / kind / key
    if not is_complete(kind, key):
        return "absent"
    try:
        if all(_looks_whole(entry / name) for name in programs):
            seal = (entry / _COMPLETE).read_bytes()
            # An entry from an earlier Bulkhead has no digests.
            if not seal or seal == _seal(entry, programs):
                return "ready"
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
        pass
    return "damaged"


def is_complete(kind: str, key: str) -> bool:
    """Say whether an entry was filled to the end."""
    return (root() / kind / key / _COMPLETE).exists()


def folder(kind: str, key: str, fill: Callable[[Path], None], *programs: str) -> Path:
    """Return the cached folder for `key`, calling `fill` on it first unless its `state` is ready.

    It is filled where it stays, because build systems record absolute paths.
    """
    entry = root() / kind / key
    if state(kind, key, *programs) == "ready":
        return entry
    with lock(entry):
        if (found := state(kind, key, *programs)) != "ready":
            if found == "damaged":
                progress.log.warning("%s is damaged, and is made again", entry)
                (entry / _COMPLETE).unlink()
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            fill(entry)
            (entry / _COMPLETE).write_bytes(_seal(entry, programs))
    return entry


class Store:
    """Files by key in one folder. Each appears whole, so processes can share it unlocked."""

    def __init__(self, base: Path) -> None:
        self.base = base

    def path(self, key: str) -> Path:
        """Return where the entry for `key` is, or would be."""
        return self.base / key[:2] / key

    def make(self, key: str, produce: Callable[[Path], object]) -> Path:
        """Return the entry for `key`; if it is missing, `produce` writes it to the given path."""
        entry = self.path(key)
        if entry.exists():
            return entry
        draft = entry.with_name(f"{key}.{uuid.uuid4().hex[:12]}.tmp")
        with _writing(entry.parent):
            entry.parent.mkdir(parents=True, exist_ok=True)
            try:
                produce(draft)
                draft.replace(entry)
            finally:
                draft.unlink(missing_ok=True)
        return entry


def stored(content: bytes) -> Path:
    """Return a file with some content, whose name changes when that does."""
    return Store(root() / "plans").make(digest(content), lambda draft: draft.write_bytes(content))
