"""Adds the monitor to a mirror of a kernel tree. The tree itself is not changed."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from bulkhead_generators import gate_plan
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Backend, Policy, Returns
from bulkhead_toolchain import cache, process, scratch

from . import requirements, returns
from .returns.assembler import VOUCHER

SOURCES = Path(__file__).with_name("monitor")
PATCHES = Path(__file__).with_name("patches")
_OPTIONS = {
    # Its tables lead to a frame's locals, at no cost to the code that runs.
    "CONFIG_UNWINDER_FRAME_POINTER": "n",
    "CONFIG_UNWINDER_GUESS": "n",
    "CONFIG_UNWINDER_ORC": "y",
    "CONFIG_BULKHEAD": "y",
}
_FOR_PKU = {"CONFIG_BULKHEAD_PKU": "y", "CONFIG_MITIGATION_PAGE_TABLE_ISOLATION": "y"}
_BETWEEN_STATEMENTS = re.compile(rb"|#.*[^\\]|[^*/].*[;{}]|[{}]")


def options(backend: Backend) -> dict[str, str]:
    """Return what the monitor adds to a configuration."""
    return _OPTIONS | (_FOR_PKU if backend == "pku" else {})


def digest() -> str:
    """Stand for the monitor's sources and patches."""
    folders = map(
        cache.tree_digest, (SOURCES, PATCHES, requirements.VERSIONS, requirements.BACKENDS)
    )
    shadows = cache.tree_digest(returns.FOLDER, "*.patch")
    return cache.digest(*folders, shadows, Path(__file__).read_bytes())


def _allocator_rows(known: gate_plan.Knowledge) -> str:
    """The compiler's list of allocators, for the monitor to find their calls in a binary module."""
    rows = known.allocators.items()
    return "".join(f'{{ "{name}", {r.memory}, {r.size}, {r.flags} }},\n' for name, r in rows)


def choices(user_keys: int = 0, guarded: Returns | None = None) -> str:
    """Return the header that has what a policy has chosen for its kernel."""
    values = {
        "USER_KEYS": user_keys,
        "RETURN_SCOPE": f'"{guarded.scope if guarded else "none"}"',
        "GUARDS_MODULES": int(guarded is not None),
        "GUARDS_CORE": int(guarded is not None and guarded.core),
        "GUARDS_GATES": int(guarded is not None and guarded.scope == "all"),
        "VOUCHER": VOUCHER,
    }
    return "".join(f"#define BULKHEAD_{name} {value}\n" for name, value in values.items())


def keep_line_numbers(original: Path, patched: Path) -> None:
    """A policy knows an allocation by its line, so each line of the original keeps its number."""
    formats = ("--old-line-format=", "--new-line-format=0 ", "--unchanged-line-format=%dn ")
    numbers = process.run([process.find("diff"), *formats, original, patched]).stdout.split()
    lines, last, current = [], b"", 0
    for number, line in zip(map(int, numbers), patched.read_bytes().splitlines(True), strict=True):
        current += 1
        if number and number != current and _BETWEEN_STATEMENTS.fullmatch(last):
            lines.append(b"#line %d\n" % number)
            current = number
        # The branch that holds the last directive may not be compiled.
        if line.startswith((b"#else", b"#elif", b"#endif")):
            current = -len(numbers)
        lines.append(line)
        last = line.strip()
    patched.write_bytes(b"".join(lines))


def _patch(tree: Path, port: Path, chosen: Iterable[Path], folder: Path) -> None:
    """Of two patches with one name, the version's comes second. The `chosen` folders' come last."""
    common = sorted([*PATCHES.glob("*.patch"), *port.glob("*.patch")], key=lambda p: p.name)
    last = (patch for each in chosen for patch in sorted((each / port.name).glob("*.patch")))
    for patch in (*common, *last):
        for name in re.findall(r"^\+\+\+ b/(.*)", patch.read_text(), re.MULTILINE):
            if not (folder / name).exists() and (tree / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(tree / name, folder / name)
        flags = ["-p1", "--batch", "--forward", "--fuzz=0", "--no-backup-if-mismatch"]
        if process.run([process.find("patch"), *flags, "-i", patch], cwd=folder).returncode:
            raise BulkheadError(
                f"{tree}: the monitor's {patch.name} does not apply. "
                f"Use the source of Debian 12's linux-source-{port.name}."
            )
    for patched in folder.rglob("*.c"):
        keep_line_numbers(tree / patched.relative_to(folder), patched)


def install(tree: Path, mirror: Path, policy: Policy, known: gate_plan.Knowledge) -> None:
    """Put the monitor's files and the patched ones into `mirror`, an overlay of `tree`."""
    kept, port = mirror.with_name("monitor"), requirements.version_folder(tree)
    keys = requirements.BACKENDS / policy.backend
    with scratch.folder() as folder:
        _patch(tree, port, [keys, *returns.patches(policy.returns)], folder)
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        own = folder / "security/bulkhead"
        shutil.copytree(port, own / "linux", ignore=shutil.ignore_patterns("*.patch"))
        shutil.copytree(keys, own / "keys", ignore=shutil.ignore_patterns("*.patch"))
        (own / "choices.h").write_text(choices(policy.user_keys, policy.returns))
        for header in (own / "keys").glob("linux.h"):
            header.rename(folder / "arch/x86/include/asm/bulkhead/keys.h")
        octets = ", ".join(map(str, bytes.fromhex(policy.fingerprint)))
        (own / "fingerprint.h").write_text(f"#define BULKHEAD_FINGERPRINT {{ {octets} }}\n")
        (own / "allocators.h").write_text(_allocator_rows(known))
        paths = filter(Path.is_file, folder.rglob("*"))
        contents = {path.relative_to(folder): path.read_bytes() for path in paths}
    for name, content in contents.items():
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
