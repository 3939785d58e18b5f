"""Reading with size limits, and writing so that an output appears whole or not at all."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import streams
from .errors import BulkheadError

StrPath = str | os.PathLike[str]
MIB = 1 << 20


def read_bytes(path: StrPath, what: str, limit: int) -> bytes:
    """Read the file that holds `what` ("a policy"), refusing more than `limit` bytes."""
    try:
        # A socket, as standard input may be, cannot be opened again.
        number = streams.descriptor(path) if Path(path).is_socket() else None
        with open(path if number is None else os.dup(number), "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            # Pipes and devices report no size, so the read itself is bounded too.
            data = b"" if size > limit else stream.read(size or limit + 1)
    except OSError as error:
        raise BulkheadError(f"{path}: {error.strerror}. Give the path of {what}.") from error
    if max(size, len(data)) > limit:
        raise BulkheadError(f"{path}: larger than {limit // MIB} MiB, the limit for {what}.")
    return data


def read_text(path: StrPath, what: str, limit: int) -> str:
    """Read a UTF-8 file that a person may have typed: a BOM and CRLF make no difference."""
    try:
        return read_bytes(path, what, limit).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise BulkheadError(
            f"{path}: not UTF-8 text (byte {error.start}). Give {what} saved as UTF-8."
        ) from error


def _cannot_write(path: StrPath, error: OSError) -> BulkheadError:
    return BulkheadError(
        f"{path}: cannot write: {error.strerror or error}. Free some space or choose another path."
    )


def _sibling(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:12]}.tmp")


def check_writable(path: StrPath) -> None:
    """Refuse an output path that cannot work, before any long work is spent on it."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.stat(path)
    except OSError as error:
        raise BulkheadError(f"{path}: {error.strerror}. Choose another path.") from error
    target = Path(path).resolve()
    if target.is_dir():
        raise BulkheadError(f"{path}: is a folder. Give the name of a file to write.")
    if streams.is_stream(path):
        try:
            streams.check(path)
        except OSError as error:
            raise BulkheadError(
                f"{path}: is not open for writing. Redirect it, or choose another path."
            ) from error
        return
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise BulkheadError(f"{path}: {folder} is not a folder. Choose another path.")
    if not target.exists() and not os.access(folder, os.W_OK):
        raise BulkheadError(f"{path}: cannot write in {folder}. Choose another path.")


def check_distinct(path: StrPath, inputs: Iterable[StrPath | None]) -> None:
    """Refuse an output path that would overwrite one of the inputs."""
    if os.path.isfile(path) and any(
        given and os.path.exists(given) and os.path.samefile(given, path) for given in inputs
    ):
        raise BulkheadError(f"{path}: is also an input. Choose another path for the output.")


def write_bytes(path: StrPath, data: bytes | bytearray) -> None:
    """Replace `path` with `data`. On any failure or interrupt, the old file stays intact.

    A stream, such as `/dev/stdout`, is added to.
    """
    check_writable(path)
    try:
        if streams.is_stream(path):
            streams.append(path, data)
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _sibling(target)
        try:
            with draft.open("xb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error


def check_replaceable(path: StrPath, marker: str) -> None:
    """Refuse to replace a folder unless it is empty or holds `marker`, which shows it is ours."""
    target = Path(path)
    if target.exists() and not target.is_dir():
        raise BulkheadError(f"{path}: is a file. Give a folder to write.")
    if target.exists() and not (target / marker).exists() and any(target.iterdir()):
        raise BulkheadError(
            f"{path}: holds files that this command did not write. Give a new or empty folder."
        )


@contextmanager
def replace_folder(path: StrPath, marker: str) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block ends normally."""
    check_replaceable(path, marker)
    target = Path(path).resolve()
    draft, old = _sibling(target), _sibling(target)
    try:
        draft.mkdir(parents=True)
        yield draft
        if target.exists():
            target.rename(old)
        draft.rename(target)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)
