"""Counts the key faults for one operation of each driver in the sample of tests/drivers."""

from pathlib import Path

from bulkhead_kernel import vm

from . import guest

_PROGRAMS = (
    "/usr/bin/dd",
    "/usr/bin/mksquashfs",
    "/usr/sbin/dmsetup",
    "/usr/sbin/mkfs.exfat",
    "/usr/sbin/xtables-legacy-multi",
    *(f"/usr/lib/x86_64-linux-gnu/{name}" for name in ("xtables", "libm.so.6", "libgcc_s.so.1")),
)
_DISK = (
    *("-blockdev", "null-co,node-name=disk,read-zeroes=on"),
    *("-device", "virtio-blk-pci,drive=disk,disable-legacy=on"),
)


def count(build: Path, work: Path) -> dict[str, float]:
    """Return the mean for each operation, from its first run under the kernel's own policy."""
    machine = vm.Guest(build, added=[*map(Path, _PROGRAMS)], qemu_arguments=_DISK)
    rows = (
        line.split(" ", 2) for line in guest.run(machine, "key_faults.sh", [], work).splitlines()
    )
    return {name: int(faults) / int(repeats) for faults, repeats, name in rows}
