"""What surrounds an ELF file on disk: compression, and a module's signature."""

import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError

LIMIT = 2048 * files.MIB
_SIGNATURE = b"~Module signature appended~\n"
#: `struct module_signature` comes before the marker, and ends with the signature's length.
_SIGNATURE_HEADER = 12


class _Codec(NamedTuple):
    magic: bytes
    reader: Callable[[io.BytesIO], Any]
    compress: Callable[[bytes], bytes]


_CODECS = {
    ".gz": _Codec(b"\x1f\x8b", gzip.open, lambda data: gzip.compress(data, mtime=0)),
    # The kernel's own decompressor knows no other check, and Kbuild gives it this dictionary.
    ".xz": _Codec(
        b"\xfd7zXZ\0",
        lzma.open,
        lambda data: lzma.compress(
            data, check=lzma.CHECK_CRC32, filters=[{"id": lzma.FILTER_LZMA2, "dict_size": 1 << 20}]
        ),
    ),
    ".zst": _Codec(b"\x28\xb5\x2f\xfd", lambda raw: zstandard.open(raw, "rb"), zstandard.compress),
}
MODULE_SUFFIXES = (".ko", *(f".ko{suffix}" for suffix in _CODECS))


@contextmanager
def named(path: Path) -> Iterator[None]:
    """Put a file's name before the errors about its content."""
    try:
        yield
    except BulkheadError as error:
        raise BulkheadError(f"{path}: {error}") from error


def read(path: Path) -> bytes:
    """Return a file's content, decompressed."""
    data = files.read_bytes(path, "an ELF file", LIMIT)
    for codec in _CODECS.values():
        if data.startswith(codec.magic):
            whole = io.BytesIO()
            try:
                with codec.reader(io.BytesIO(data)) as stream:
                    while whole.tell() <= LIMIT and (chunk := stream.read(files.MIB)):
                        whole.write(chunk)
            except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
                raise BulkheadError(
                    f"{path}: cannot be decompressed: {error}. Get an undamaged copy."
                ) from error
            if whole.tell() > LIMIT:
                raise BulkheadError(
                    f"{path}: unpacks to over {LIMIT // files.MIB} MiB, the limit for an ELF file."
                )
            return whole.getvalue()
    return data


def pack(data: bytes, path: Path) -> bytes:
    """Compress as the name of `path` asks."""
    return _CODECS[path.suffix].compress(data) if path.suffix in _CODECS else data


def unsigned(data: bytes) -> bytes:
    """Return a module without its signatures."""
    while data.endswith(_SIGNATURE):
        end = len(data) - len(_SIGNATURE)
        data = data[: max(end - _SIGNATURE_HEADER - int.from_bytes(data[end - 4 : end]), 0)]
    return data
