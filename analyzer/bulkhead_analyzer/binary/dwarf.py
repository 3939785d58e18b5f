"""Turns DWARF into BTF with pahole, so that one reader serves both."""

from bulkhead_toolchain import process, scratch

from .errors import Unreadable


def to_btf(module: bytes) -> bytes:
    """Return the BTF for a module's debug info."""
    with scratch.folder() as folder:
        (folder / "module.ko").write_bytes(module)
        options = ["--btf_encode_detached=types", "--skip_encoding_btf_vars", "-F", "dwarf"]
        result = process.run([process.find("pahole"), *options, "module.ko"], cwd=folder)
        if result.returncode or not (folder / "types").exists():
            scratch.check_room(folder)
            raise Unreadable("pahole cannot convert its DWARF")
        return (folder / "types").read_bytes()
