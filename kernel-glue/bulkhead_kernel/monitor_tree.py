"""Adds the monitor to a mirror of a kernel tree. The tree itself is not changed."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from bulkhead_generators import gate_plan
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy
from bulkhead_toolchain import cache, process

SOURCES = Path(__file__).with_name("monitor")
PATCHES = Path(__file__).with_name("patches")
OPTIONS = {
    # Its tables lead to a frame's locals, at no cost to the code that runs.
    "CONFIG_UNWINDER_FRAME_POINTER": "n",
    "CONFIG_UNWINDER_GUESS": "n",
    "CONFIG_UNWINDER_ORC": "y",
    # A cache can have a class's key only if it holds one kind of object.
    "CONFIG_SLAB_MERGE_DEFAULT": "n",
    "CONFIG_BULKHEAD": "y",
}
_FINGERPRINT = "security/bulkhead/fingerprint.h"


def digest() -> str:
    """Stand for the monitor's sources and patches."""
    return cache.digest(cache.tree_digest(SOURCES), cache.tree_digest(PATCHES))


def unmet(options: Mapping[str, str]) -> list[str]:
    """Return the settings that the monitor's Kconfig depends on, and that `options` lacks."""
    text = (SOURCES / "security/bulkhead/Kconfig").read_text()
    terms = re.findall(r"(!?)(\w+)", " ".join(re.findall(r"depends on (.*)", text)))
    wanted = {f"CONFIG_{name}": "n" if negated else "y" for negated, name in terms}
    return [f"{name}={value}" for name, value in wanted.items() if options.get(name, "n") != value]


def _allocator_rows(policy: Policy) -> str:
    """The compiler's list of allocators, for the monitor to find their calls in a binary module."""
    rows = gate_plan.known(policy).allocators.items()
    return "".join(f'{{ "{name}", {r.memory}, {r.size}, {r.flags} }},\n' for name, r in rows)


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


def install(tree: Path, mirror: Path, policy: Policy) -> None:
    """Put the monitor's files and the patched ones into `mirror`, an overlay of `tree`."""
    kept = mirror.with_name("monitor")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _patch(tree, folder)
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        octets = ", ".join(map(str, bytes.fromhex(policy.fingerprint)))
        (folder / _FINGERPRINT).write_text(f"#define BULKHEAD_FINGERPRINT {{ {octets} }}\n")
        (folder / _FINGERPRINT).with_name("allocators.h").write_text(_allocator_rows(policy))
        for path in (path for path in folder.rglob("*") if path.is_file()):
            name, content = path.relative_to(folder), path.read_bytes()
            # A file that has not changed keeps its time, so that make leaves it alone.
            if not (kept / name).exists() or (kept / name).read_bytes() != content:
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (kept / name).write_bytes(content)
            (mirror / name).parent.mkdir(parents=True, exist_ok=True)
            (mirror / name).unlink(missing_ok=True)
            (mirror / name).symlink_to(kept / name)


def touch(mirror: Path, names: Iterable[str]) -> None:
    """Have make compile some files again. Each link becomes a copy, so the tree keeps its times."""
    for path in (mirror / name for name in names):
        # An out-of-tree module's files are not here, and a policy's names are not to be trusted.
        if path.is_file() and path.parent.resolve().is_relative_to(mirror.resolve()):
            content = path.read_bytes()
            path.unlink()
            path.write_bytes(content)
