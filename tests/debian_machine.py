"""A Debian 12 machine on a disk image, which boots through GRUB and runs one script at a time."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from bulkhead_toolchain import cache

PACKAGES = "systemd-sysv udev dbus grub-pc initramfs-tools zstd kmod e2fsprogs bpftrace linux-perf"
#: Of the one partition, in sectors.
START = 2048
SIZE = 4 << 30

# `idle` lets systemd finish starting. Each boot finds its script in /job.tar.
FILES = {
    "etc/fstab": "LABEL=root / ext4 errors=remount-ro 0 1\n",
    "etc/hostname": "debian\n",
    "etc/default/grub.d/serial.cfg": (
        'GRUB_TIMEOUT=0\nGRUB_TERMINAL=serial\nGRUB_CMDLINE_LINUX_DEFAULT=""\n'
        'GRUB_CMDLINE_LINUX="console=ttyS0 panic=-1 systemd.default_timeout_start_sec=900"\n'
    ),
    "etc/systemd/system/job.service": """
[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/sh -c 'rm -rf /job; mkdir /job; cd /job; tar xf /job.tar; \\
    sh -ex script >/dev/ttyS1 2>&1; echo "status $$?" >/dev/ttyS1; systemctl --force poweroff'
[Install]
WantedBy=multi-user.target
""",
}


def stock_release():
    """Return the release of Debian's own build of the source that is installed."""
    version = subprocess.check_output(["dpkg-query", "-Wf", "${Version}", "linux-source-6.12"])
    return f"{version.decode().partition('-')[0]}+deb12-amd64"


def _bootstrap(folder):
    root, added = folder / "root", folder / "added"
    for name, text in FILES.items():
        (added / name).parent.mkdir(parents=True, exist_ok=True)
        (added / name).write_text(text)
    apt = Path("/etc/apt")
    sources = [p for name in ("*.list", "*.d/*.list", "*.d/*.sources") for p in apt.glob(name)]
    command = [
        *("mmdebstrap", "--variant=apt"),
        f"--include={PACKAGES} linux-image-{stock_release()}",
        # A proxy, for one.
        *(
            f"--aptopt={path}"
            for path in apt.glob("apt.conf.d/*")
            if "Acquire::" in path.read_text()
        ),
        f"--customize-hook=sync-in {added} /",
        '--customize-hook=chroot "$1" systemctl enable job.service',
        """--customize-hook=chroot "$1" sh -c 'cd /root && apt-get download hello'""",
        *("bookworm", root, *sources),
    ]
    subprocess.run(command, check=True)
    disk = folder / "disk"
    disk.touch()
    os.truncate(disk, SIZE)
    subprocess.run(["sfdisk", "-q", disk], input=f"{START},,L,*".encode(), check=True)
    options = ["-q", "-t", "ext4", "-L", "root", "-E", f"offset={START * 512}", "-d", root]
    subprocess.run(["mke2fs", *options, disk, f"{SIZE // 1024 - START // 2}k"], check=True)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root / f"boot/{name}-{stock_release()}", folder / name)
    shutil.copytree(root / "lib/modules" / stock_release() / "kernel", folder / "modules")
    shutil.rmtree(root)
    direct = ["-kernel", folder / "vmlinuz", "-initrd", folder / "initrd.img"]
    direct += ["-append", "root=LABEL=root console=ttyS0 panic=-1"]
    Machine(disk).run("grub-install /dev/vda; update-grub", qemu=direct)


def image():
    """Return a folder with `disk`, and with the stock kernel's `vmlinuz` and `modules`."""
    key = cache.digest(PACKAGES, stock_release(), *FILES.values())
    return cache.folder("debian-machine", key, _bootstrap)


class Machine:
    """It is emulated in software, and has no network."""

    def __init__(self, disk):
        self.disk = disk
        self.console, self._output = disk.with_name("console"), disk.with_name("output")

    def _put(self, script, files):
        archive, path = self.disk.with_name("job.tar"), self.disk.with_name("script")
        path.write_text(script)
        with tarfile.open(archive, "w") as packed:
            for file in (path, *files):
                packed.add(file, file.name)
        partition = f"{self.disk.name}?offset={START * 512}"
        subprocess.run(["e2fsck", "-p", partition], cwd=self.disk.parent, check=False)
        subprocess.run(
            ["debugfs", "-w", "-f", "-", partition],
            input=b"rm job.tar\nwrite job.tar job.tar\n",
            cwd=self.disk.parent,
            capture_output=True,
            check=True,
        )

    def run(self, script, files=(), device="virtio-blk-pci", qemu=()):
        """Boot, run a script beside some files as root, power off, and return its output."""
        self._put(f"test $(systemctl is-system-running --wait) = running\n{script}\n", files)
        command = [
            *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"),
            *("-display", "none", "-accel", "tcg,thread=single", "-cpu", "max", "-smp", "2"),
            *("-m", "2048", "-drive", f"file={self.disk},format=raw,if=none,id=disk,cache=unsafe"),
            *("-device", f"{device},drive=disk,serial=1"),
            *("-serial", f"file:{self.console}", "-serial", f"file:{self._output}", *qemu),
        ]
        subprocess.run(command, check=True, timeout=1800, stdin=subprocess.DEVNULL)
        output = self._output.read_text(errors="replace")
        assert output.endswith("status 0\n"), output + self.console.read_text()[-5000:]
        return re.sub(r"(?m)^\+ .*\n", "", output)
