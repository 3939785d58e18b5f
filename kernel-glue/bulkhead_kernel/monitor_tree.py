"""Adds the monitor to a mirror of a kernel tree. The tree itself is not changed."""

import re
import shutil
import tempfile
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, process

SOURCES = Path(__file__).with_name("monitor")
PATCHES = Path(__file__).with_name("patches")
#: Frame pointers lead from one stack to the next, and to a frame's locals.
OPTIONS = {"CONFIG_UNWINDER_ORC": "n", "CONFIG_UNWINDER_FRAME_POINTER": "y", "CONFIG_BULKHEAD": "y"}
_FINGERPRINT = "security/bulkhead/fingerprint.h"


def digest() -> str:
    """Stand for the monitor's sources and patches."""
    return cache.digest(cache.tree_digest(SOURCES), cache.tree_digest(PATCHES))


def _patch(tree: Path, folder: Path) -> None:
    for patch in sorted(PATCHES.glob("*.patch")):
        for name in re.findall(r"^\+\+\+ b/(.*)", patch.read_text(), re.MULTILINE):
            if not (folder / name).exists() and (tree / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(tree / name, folder / name)
        flags = ["-p1", "--batch", "--forward", "--fuzz=0", "--no-backup-if-mismatch"]
        if process.run([process.find("patch"), *flags, "-i", patch], cwd=folder).returncode:
            raise BulkheadError(
                f"{tree}: the monitor's {patch.name} does not apply. The monitor is for Linux 6.1."
            )


def install(tree: Path, mirror: Path, fingerprint: str) -> None:
    """Put the monitor's files and the patched ones into `mirror`, an overlay of `tree`."""
    kept = mirror.with_name("monitor")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _patch(tree, folder)
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        octets = ", ".join(map(str, bytes.fromhex(fingerprint)))
        (folder / _FINGERPRINT).write_text(f"#define BULKHEAD_FINGERPRINT {{ {octets} }}\n")
        for path in (path for path in folder.rglob("*") if path.is_file()):
            name, content = path.relative_to(folder), path.read_bytes()
            # A file that has not changed keeps its time, so that make leaves it alone.
            if not (kept / name).exists() or (kept / name).read_bytes() != content:
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (kept / name).write_bytes(content)
            (mirror / name).parent.mkdir(parents=True, exist_ok=True)
            (mirror / name).unlink(missing_ok=True)
            (mirror / name).symlink_to(kept / name)
