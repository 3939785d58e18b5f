"""An arm64 machine under QEMU: Debian 12's kernel, and Debian 13's programs, which sign returns."""

from collections.abc import Sequence
from pathlib import Path

import debian_files
from bulkhead_kernel import vm
from bulkhead_programs import dkms

WITHOUT_PAC, WITH_PAC = "cortex-a72", "max,pauth-impdef=on"
PACKAGES = ("busybox-static", "coreutils", "libstdc++6", "memcached")


def kernel() -> Path:
    """Return it with its headers' release, which is the newest that apt offers."""
    name = next(debian_files.kernel().glob("boot/vmlinuz-*")).name.replace("vmlinuz", "linux-image")
    return debian_files.installed(
        "bookworm", "arm64", name.replace("cloud-amd64", "arm64"), alone=True
    )


def root(*more: str) -> Path:
    return debian_files.installed("trixie", "arm64", *PACKAGES, *more)


def module() -> Path:
    return debian_files.module(kernel(), dkms.SOURCES / "pac")


def compiler(name: str = "clang-19") -> list[str]:
    """Return the words of one that builds for Debian 13."""
    sysroot = debian_files.installed(
        "trixie", "arm64", "libstdc++-14-dev", "libevent-dev", "libssl-dev"
    )
    return [
        name,
        "--target=aarch64-linux-gnu",
        f"--sysroot={sysroot}",
        f"--gcc-toolchain={sysroot}/usr",
        "-fuse-ld=lld",
        "-Qunused-arguments",
    ]


def machine(cpu: str, added: Sequence[Path], cpus: int = 2, more: Sequence[str] = ()) -> vm.Guest:
    return vm.Guest(
        kernel(), cpus, [*added, module()], 900, cpu=cpu, arch="arm64", roots=[root(*more)]
    )
