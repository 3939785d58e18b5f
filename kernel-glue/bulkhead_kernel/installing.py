"""Lays out a kernel with the monitor as it goes onto a machine."""

import shutil
from pathlib import Path

from bulkhead_generators import blob
from bulkhead_policy import files, storage
from bulkhead_policy.errors import BulkheadError

from . import initramfs, signing
from .build import IMAGE

STAMP = ".bulkhead-install"


def _write_blob(build: Path, policy_path: Path | None, path: Path) -> None:
    built_with = (build / initramfs.BLOB).read_bytes()
    path.parent.mkdir(parents=True)
    if policy_path is None:
        path.write_bytes(built_with)
        return
    policy = storage.load(policy_path)
    if policy.fingerprint != blob.fingerprint(built_with):
        raise BulkheadError(
            f"{policy_path}: was made for another kernel than {build}. "
            "Give a policy of the same plain build."
        )
    path.write_bytes(blob.render(policy))
    signing.sign(build, [path])


def install(build: Path, output: Path, policy_path: Path | None = None) -> str:
    """Fill `output` with `boot` and `usr`, and return the kernel's release.

    The policy is the one that the kernel was built with, or a later one for the same kernel.
    """
    if not all((build / name).is_file() for name in (IMAGE, initramfs.BLOB, initramfs.CTL)):
        raise BulkheadError(
            f"{build}: is no kernel with a monitor. Give one from `bulkhead kernel build --policy`."
        )
    release = initramfs.release(build)
    with files.replace_folder(output, STAMP) as draft:
        boot, early = draft / "boot", draft / "early"
        _write_blob(build, policy_path, early / initramfs.BOOT_BLOB)
        boot.mkdir()
        initramfs.archive(early, boot / f"bulkhead-{release}.cpio")
        for name, stem in ((IMAGE, "vmlinuz"), ("System.map", "System.map"), (".config", "config")):
            shutil.copyfile(build / name, boot / f"{stem}-{release}")
        initramfs.install_modules(build, draft / "usr")
        (draft / "usr/sbin").mkdir()
        shutil.copy(build / initramfs.CTL, draft / "usr/sbin")
        (draft / STAMP).touch()
    return release
