"""Lays out a kernel with the monitor as it goes onto a machine."""

import shutil
from pathlib import Path

from bulkhead_generators import blob
from bulkhead_policy import files, storage
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import llvm, process

from . import initramfs, signing
from .build import IMAGE

STAMP = ".bulkhead-install"


def release_of(build: Path) -> str:
    """Return the release of a kernel, which must have the monitor."""
    if not all((build / name).is_file() for name in (IMAGE, initramfs.BLOB, initramfs.CTL)):
        raise BulkheadError(
            f"{build}: is no kernel with a monitor. Give one from `bulkhead kernel build --policy`."
        )
    return initramfs.release(build)


def copy_kernel(build: Path, boot: Path) -> None:
    boot.mkdir(parents=True)
    for name, stem in ((IMAGE, "vmlinuz"), ("System.map", "System.map"), (".config", "config")):
        shutil.copyfile(build / name, boot / f"{stem}-{initramfs.release(build)}")


def copy_modules(build: Path, root: Path) -> None:
    """Fill `lib/modules` below `root`, without the debug information."""
    initramfs.install_modules(build, root)
    modules = sorted(root.rglob("*.ko"))
    for path in modules:
        process.output([llvm.find().tool("llvm-objcopy"), "--strip-debug", path.resolve()])
    signing.sign(build, modules)


def write_blob(build: Path, policy_path: Path | None, path: Path) -> None:
    """The policy is the one that the kernel was built with, or a later one for the same kernel."""
    built_with = (build / initramfs.BLOB).read_bytes()
    path.parent.mkdir(parents=True)
    if policy_path is None:
        path.write_bytes(built_with)
        return
    policy = storage.load_for("kernel", policy_path)
    if policy.fingerprint != blob.fingerprint(built_with):
        raise BulkheadError(
            f"{policy_path}: was made for another kernel than {build}. "
            "Give a policy of the same plain build."
        )
    path.write_bytes(blob.render(policy))
    signing.sign(build, [path])


def install(build: Path, output: Path, policy_path: Path | None = None) -> str:
    """Fill `output` with `boot` and `usr`, and return the kernel's release."""
    release = release_of(build)
    with files.replace_folder(output, STAMP) as draft:
        write_blob(build, policy_path, draft / "early" / initramfs.BOOT_BLOB)
        copy_kernel(build, draft / "boot")
        initramfs.archive(draft / "early", draft / f"boot/bulkhead-{release}.cpio")
        copy_modules(build, draft / "usr")
        (draft / "usr/sbin").mkdir()
        shutil.copy(build / initramfs.CTL, draft / "usr/sbin")
        (draft / STAMP).touch()
    return release
