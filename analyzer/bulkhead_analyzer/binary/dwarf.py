"""Turns DWARF into BTF with pahole, so that one reader serves both."""

import tempfile
from pathlib import Path

from bulkhead_toolchain import process

from .errors import Unreadable


def to_btf(module: bytes) -> bytes:
    """Return the BTF for a module's debug info."""
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as scratch:
        Path(scratch, "module.ko").write_bytes(module)
        options = ["--btf_encode_detached=types", "--skip_encoding_btf_vars", "-F", "dwarf"]
        result = process.run([process.find("pahole"), *options, "module.ko"], cwd=Path(scratch))
        if result.returncode or not Path(scratch, "types").exists():
            raise Unreadable("pahole cannot convert its DWARF")
        return Path(scratch, "types").read_bytes()
