"""The cache outside the checkout. Entries are named by content, so none ever goes stale."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from bulkhead_policy.errors import BulkheadError

_COMPLETE = ".complete"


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
    files = sorted(path for path in folder.rglob(pattern) if path.is_file())
    return digest(*(f"{path.relative_to(folder)} {file_digest(path)}" for path in files))


def unusable(path: Path, error: OSError) -> BulkheadError:
    """Describe a failure to write a cache entry."""
    return BulkheadError(
        f"{path}: cannot write the cache: {error.strerror or error}. "
        "Free some space, or set BULKHEAD_CACHE to another folder."
    )


def lock(entry: Path) -> FileLock:
    """Return the lock that makes other processes wait while one fills `entry`."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unusable(entry.parent, error) from error
    return FileLock(entry.with_name(entry.name + ".lock"))


def is_complete(kind: str, key: str) -> bool:
    """Say whether `folder` would return at once."""
    return (root() / kind / key / _COMPLETE).exists()


def folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """Return the cached folder for `key`, calling `fill` on it first if it is not complete.

    It is filled where it stays, because build systems record absolute paths.
    """
    entry = root() / kind / key
    if is_complete(kind, key):
        return entry
    with lock(entry):
        if not is_complete(kind, key):
            shutil.rmtree(entry, ignore_errors=True)
            try:
                entry.mkdir()
                fill(entry)
                (entry / _COMPLETE).touch()
            except OSError as error:
                raise unusable(entry, error) from error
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
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            try:
                produce(draft)
                draft.replace(entry)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise unusable(entry.parent, error) from error
        return entry


def stored(content: bytes) -> Path:
    """Return a file with some content, whose name changes when that does."""
    return Store(root() / "plans").make(digest(content), lambda draft: draft.write_bytes(content))
