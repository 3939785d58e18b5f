"""Unpacks modules and kernel images, whose format is told by their first bytes."""

import lzma
import zlib
from collections.abc import Callable

import zstandard

from bulkhead_policy.files import MIB

from .errors import Unreadable

#: Twice the size of a distribution's amdgpu.ko with all its debug info.
MAX_BYTES = 2048 * MIB
TOO_LARGE = f"it holds more than {MAX_BYTES // MIB} MiB, the limit for one module or kernel image"

# zstandard takes no limit on its output, which is at most 44,000 times its input.
_ZSTD_STEP = 4096


def _gzip(data: bytes) -> tuple[bytes, bool]:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    return stream.decompress(data, MAX_BYTES + 1), stream.eof


def _xz(data: bytes) -> tuple[bytes, bool]:
    stream = lzma.LZMADecompressor(memlimit=MAX_BYTES)
    return stream.decompress(data, MAX_BYTES + 1), stream.eof


def _zstd(data: bytes) -> tuple[bytes, bool]:
    stream, content = zstandard.ZstdDecompressor().decompressobj(), bytearray()
    for start in range(0, len(data), _ZSTD_STEP):
        content += stream.decompress(data[start : start + _ZSTD_STEP])
        if stream.eof or len(content) > MAX_BYTES:
            break
    return bytes(content), stream.eof


_FORMATS: dict[bytes, tuple[str, Callable[[bytes], tuple[bytes, bool]]]] = {
    b"\x1f\x8b": ("gzip", _gzip),
    b"\xfd7zXZ\0": ("xz", _xz),
    b"\x28\xb5\x2f\xfd": ("zstd", _zstd),
}


def unpack(data: bytes) -> bytes:
    """Return what `data` holds, which is `data` itself if it is not compressed."""
    for magic, (name, expand) in _FORMATS.items():
        if not data.startswith(magic):
            continue
        try:
            content, is_complete = expand(data)
        except (zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            raise Unreadable(f"its {name} stream is damaged: {error}") from error
        if len(content) > MAX_BYTES:
            raise Unreadable(TOO_LARGE)
        if not is_complete:
            raise Unreadable(f"its {name} stream ends early")
        return content
    return data
