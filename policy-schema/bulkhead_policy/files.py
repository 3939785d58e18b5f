"""Reading with size limits, and writing so that an output appears whole or not at all."""

import errno
import io
import os
import shutil
import stat
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import streams
from .errors import BulkheadError

StrPath = str | os.PathLike[str]
MIB = 1 << 20

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A child that is being killed may still add a file.
_REMOVE = '[ ! -e "$1" ] || rm -rf "$1" || { sleep 1; chmod -R u+rwx "$1"; rm -rf "$1"; }'


def _read_up_to(stream: io.BufferedReader, most: int) -> bytes:
    """A single read would reserve all that it may return."""
    data = io.BytesIO()
    while chunk := stream.read(min(MIB, most - data.tell())):
        data.write(chunk)
    return data.getvalue()


def read_bytes(path: StrPath, what: str, limit: int) -> bytes:
    """Read the file that holds `what` ("a policy"), refusing more than `limit` bytes."""
    try:
        # A socket, as standard input may be, cannot be opened again.
        number = streams.descriptor(path) if Path(path).is_socket() else None
        with open(path if number is None else os.dup(number), "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if size:
                data = b"" if size > limit else stream.read(size)
            else:
                # Pipes and devices report no size, so the read itself is bounded.
                data = _read_up_to(stream, limit + 1)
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


def plain(error: OSError) -> OSError:
    """`shutil.copytree` raises a list of texts. Return the first as an error with a number."""
    if not isinstance(error, shutil.Error) or not isinstance(error.args[0], list):
        return error
    origin, copy, text = error.args[0][0]
    number = next((n for n in errno.errorcode if text.startswith(f"[Errno {n}]")), None)
    return OSError(
        number, os.strerror(number) if number else text, copy if number in _NO_ROOM else origin
    )


def is_within(error: OSError, folder: Path) -> bool:
    """Say whether an error shows that `folder` cannot be written.

    A failed `write` names no file, so the folder is taken for the one that was being filled.
    """
    # Of a copy's two files, the second is the one that is written.
    name = error.filename2 or error.filename
    if not isinstance(name, str | os.PathLike):
        return error.errno in _NO_ROOM
    is_refusal = error.errno in (*_NO_ROOM, errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO)
    is_blocked = error.errno in (errno.EEXIST, errno.ENOTDIR)
    path = Path(os.path.abspath(name))
    is_related = path.is_relative_to(folder) or folder.is_relative_to(path)
    return (is_refusal or is_blocked) and is_related


def cannot_write(
    path: StrPath, error: OSError, what: str = "", otherwise: str = "choose another path"
) -> BulkheadError:
    """Describe a failure to write `what` ("the cache") at `path`."""
    remedies = dict.fromkeys(_NO_ROOM, "Free some space") | {errno.EFBIG: "Raise `ulimit -f`"}
    remedy = remedies.get(error.errno or 0, "Make it writable")
    return BulkheadError(
        f"{path}: cannot write{what and ' '}{what}: {error.strerror or error}. "
        f"{remedy}, or {otherwise}."
    )


@contextmanager
def finally_run(script: str, *arguments: StrPath) -> Iterator[int]:
    """Run a shell script when the block ends, or when this process does, even by SIGKILL.

    Yields the shell's process group. It is a new one, which the terminal's signals do not reach.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; read line; {script}", "sh", *arguments],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        process_group=0,
    ) as shell:
        try:
            yield shell.pid
        finally:
            # Closing the pipe would not do if this process has forked.
            shell.communicate(b"\n")


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Remove whatever is at `path` when the block ends, or when this process is killed."""
    with ExitStack() as stack:
        # The work can go on where no process can be started.
        with suppress(OSError):
            stack.enter_context(finally_run(_REMOVE, path.absolute()))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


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
        with temporary(_sibling(target)) as draft:
            with draft.open("xb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error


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
        with temporary(draft):
            draft.mkdir(parents=True)
            yield draft
            if target.exists():
                target.rename(old)
            draft.rename(target)
    except OSError as error:
        if any(is_within(plain(error), folder) for folder in (draft, old, target)):
            raise cannot_write(path, plain(error)) from error
        raise
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        with temporary(old):
            shutil.rmtree(old, ignore_errors=True)
