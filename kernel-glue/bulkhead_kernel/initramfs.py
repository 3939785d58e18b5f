"""Packs a guest's root file system: busybox, the built modules, added files and one command."""

import os
import shlex
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import ldd, process

from . import packaged

_INIT = Path(__file__).with_name("guest_init.sh")
#: The guest mounts over these, or keeps its own start-up files there.
_RESERVED = ("/dev", "/proc", "/sys", "/init", "/.bulkhead")

#: What `kernel build --policy` adds to a Kbuild folder.
BLOB = "bulkhead/policy.blob"
CTL = "bulkhead/bulkheadctl"
#: Where the monitor looks in an initramfs.
BOOT_BLOB = "etc/bulkhead/policy.blob"


@dataclass(frozen=True)
class Monitor:
    """What the guest does with its kernel's monitor."""

    #: The mode to load the policy in, or None to load nothing.
    mode: str | None
    send_log: bool


def _libraries(path: Path, beside: Collection[str]) -> list[Path]:
    with path.open("rb") as stream:
        if stream.read(4) != b"\x7fELF":
            return []
    return [place for place in ldd.libraries(path, beside).values() if place.is_absolute()]


def _copy(
    path: Path, root: Path, guest_path: Path | None = None, beside: Collection[str] = ()
) -> None:
    """Copy a file with its libraries. Links are followed, so the guest holds none that dangle."""
    for origin, place in [
        (path, guest_path or path),
        *((lib, lib) for lib in _libraries(path, beside)),
    ]:
        copy = root / os.path.abspath(place).lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        # An earlier copy may be read-only.
        copy.unlink(missing_ok=True)
        shutil.copy(origin, copy)


def _add(given: Path, root: Path) -> None:
    path = Path(os.path.abspath(given))
    if any(path.is_relative_to(name) or Path(name).is_relative_to(path) for name in _RESERVED):
        raise BulkheadError(
            f"{given}: the guest needs that path itself. Add a copy from elsewhere."
        )
    if root.is_relative_to(path):
        raise BulkheadError(f"{given}: holds the guest's own files. Add a folder below it.")
    if path.is_dir():
        (root / path.relative_to("/")).mkdir(parents=True, exist_ok=True)
        entries = sorted(path.rglob("*"))
        names = {entry.name for entry in entries}
        for entry in entries:
            if entry.is_dir():
                (root / entry.relative_to("/")).mkdir(exist_ok=True)
            elif entry.is_file():
                _copy(entry, root, beside=names)
    elif path.is_file():
        _copy(path, root)
    else:
        raise BulkheadError(f"{given}: no such file or folder. Give --add the path of one.")


def _unpack(given: Path, root: Path) -> None:
    """Links become relative, so that nothing written through one can leave the root."""
    if not given.is_dir():
        raise BulkheadError(f"{given}: is no folder. Give --root one with unpacked packages.")
    for entry in sorted(given.rglob("*")):
        inside = Path("/", entry.relative_to(given))
        copy = root / inside.relative_to("/")
        if any(inside.is_relative_to(name) for name in _RESERVED) or copy.is_symlink():
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if entry.is_symlink() and not copy.exists():
            target = os.path.normpath(inside.parent / entry.readlink()).lstrip("/")
            copy.symlink_to(os.path.relpath(root.resolve() / target, copy.parent.resolve()))
        elif entry.is_file() and not entry.is_symlink():
            copy.unlink(missing_ok=True)
            shutil.copy(entry, copy)


def release(build: Path) -> str:
    """Return what `uname -r` prints on the kernel in a Kbuild folder."""
    return (build / "include/config/kernel.release").read_text().strip()


def install_modules(build: Path, root: Path) -> None:
    """Fill `lib/modules` below `root`."""
    folder = root / "lib/modules" / release(build)
    folder.mkdir(parents=True, exist_ok=True)
    order = []
    for module in sorted(build.rglob("*.ko")):
        name = module.relative_to(build)
        # Tools that make an initramfs look for drivers where Kbuild installs them.
        name = name if name.parts[0] == "extra" else "kernel" / name
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module, folder / name)
        order.append(f"{name}\n")
    (folder / "modules.order").write_text("".join(order))
    for listing in build.glob("modules.builtin*"):
        shutil.copyfile(listing, folder / listing.name)
    process.output([process.find("depmod"), "--basedir", root, release(build)])


def _install_monitor(build: Path, monitor: Monitor, root: Path) -> None:
    _copy(build / CTL, root, Path("/usr/sbin/bulkheadctl"))
    _copy(build / BLOB, root, Path("/", BOOT_BLOB))
    if monitor.mode:
        (root / ".bulkhead/mode").write_text(monitor.mode)
    if monitor.send_log:
        (root / ".bulkhead/log").touch()


def _command_script(command: Sequence[str], added: Iterable[Path]) -> str:
    # Busybox's shell prefers its own applets, so an added program is called by its path.
    programs = {p.name: os.path.abspath(p) for p in added if p.is_file() and os.access(p, os.X_OK)}
    words = shlex.join([programs.get(command[0], command[0]), *command[1:]])
    # In the host's folder, a relative path means to the guest what it means to the user.
    folder = shlex.quote(os.getcwd())
    return f"cd {folder} 2>/dev/null\nexec {words}\n"


def archive(root: Path, path: Path) -> None:
    """Turn a folder into an initramfs. The folder is removed."""
    script = 'find . -print0 | cpio --null --create --format=newc --owner=0:0 --quiet >"$1"'
    process.output(["sh", "-c", script, "sh", path.resolve()], cwd=root)
    shutil.rmtree(root)


def pack(
    build: Path,
    added: Sequence[Path],
    command: Sequence[str],
    monitor: Monitor | None,
    work: Path,
    modules: Sequence[str] = (),
    roots: Sequence[Path] = (),
    busybox: Path | None = None,
) -> Path:
    """Return an initramfs, made in the empty folder `work`, that runs `command` and reboots."""
    root, packed = work / "root", work / "initramfs"
    for path in roots:
        _unpack(path, root)
    for path in added:
        _add(path, root)
    _copy(busybox or process.find("busybox"), root, Path("/.bulkhead/busybox"))
    if package := packaged.find(build):
        package.install_modules(modules, root)
    else:
        install_modules(build, root)
    if monitor:
        _install_monitor(build, monitor, root)
    (root / ".bulkhead/command").write_bytes(os.fsencode(_command_script(command, added)))
    shutil.copyfile(_INIT, root / "init")
    (root / "init").chmod(0o755)
    archive(root, packed)
    return packed
