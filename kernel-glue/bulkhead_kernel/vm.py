"""Boots a built kernel in QEMU, runs one command in it, and passes on the output and status.

The guest is emulated in software and reaches no network or file of the host.
"""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process

from . import initramfs, kconfig
from .build import IMAGE

Sink = Callable[[bytes], object]

#: What guest_init.sh needs of the kernel.
_OPTIONS = "64BIT BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT PROC_FS DEVTMPFS TTY SERIAL_8250"
#: Files for ttyS0 to ttyS3.
_PORTS = ("console", "stdout", "stderr", "status")
_BASE_MEMORY_MIB = 512
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Guest:
    """A machine to boot."""

    #: A Kbuild output folder.
    build: Path
    cpus: int = 1
    #: Files, programs and folders that appear at the same path in the guest.
    added: Sequence[Path] = ()
    seconds: int = 300
    #: Where to save the kernel's log.
    console: Path | None = None
    kernel_arguments: Sequence[str] = ()
    qemu_arguments: Sequence[str] = ()


def _check(guest: Guest) -> None:
    if not (guest.build / IMAGE).is_file():
        raise BulkheadError(
            f"{guest.build}: has no {IMAGE}. Give a folder that `bulkhead kernel build` wrote."
        )
    wanted = {f"CONFIG_{name}": "y" for name in _OPTIONS.split()}
    if guest.cpus > 1:
        wanted["CONFIG_SMP"] = "y"
    if missing := kconfig.dropped(wanted, guest.build / ".config"):
        raise BulkheadError(
            f"{guest.build}: this kernel cannot run the guest. Build it with {', '.join(missing)}."
        )
    if guest.console:
        files.check_writable(guest.console)


def _qemu_command(guest: Guest, archive: Path) -> process.Command:
    # The archive and its unpacked files are in memory together, and tmpfs may take only half.
    memory = _BASE_MEMORY_MIB + 3 * archive.stat().st_size // files.MIB
    boot = ["console=ttyS0", "8250.nr_uarts=4", "panic=-1", *guest.kernel_arguments]
    command: list[str | Path] = [
        process.find("qemu-system-x86_64"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        # With a thread for each CPU, even a stock kernel oopses when a static key flips.
        *("-accel", "tcg,thread=single", "-cpu", "max", "-smp", str(guest.cpus)),
        *("-m", str(memory), "-kernel", (guest.build / IMAGE).resolve(), "-initrd", archive.name),
        *("-append", " ".join(boot)),
    ]
    for port in _PORTS:
        command += ["-serial", f"file:{port}"]
    # Two cards on a hub of their own carry real traffic, none of which can leave.
    for card in ("a", "b"):
        command += ["-netdev", f"hubport,id={card},hubid=0"]
        command += ["-device", f"e1000,netdev={card},romfile="]
    return [*command, *guest.qemu_arguments]


@contextmanager
def _started(command: process.Command, work: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (work / "qemu.log").open("wb") as log,
        subprocess.Popen(
            command, cwd=work, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as qemu,
    ):
        try:
            yield qemu
        finally:
            qemu.kill()
            qemu.wait()


def _relay(qemu: subprocess.Popen[bytes], sinks: dict[Path, Sink], seconds: int) -> bool:
    """Pass on what arrives in the files while QEMU runs. Return whether it ended in time."""
    deadline = time.monotonic() + seconds
    with ExitStack() as stack:
        streams = [(stack.enter_context(path.open("rb")), sink) for path, sink in sinks.items()]
        while qemu.returncode is None and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                qemu.wait(_POLL_SECONDS)
            for stream, sink in streams:
                if data := stream.read():
                    sink(data)
    return qemu.returncode is not None


def _why_stopped(guest: Guest, console: str) -> str:
    first = re.search(r"(BUG: |general protection fault|Kernel panic).*", console)
    cause = first[0].strip().rstrip(".") if first else "it was shut down or reset"
    remedy = f"The kernel's log is {guest.console}" if guest.console else "--console saves its log"
    return f"the guest stopped before the command ended: {cause}. {remedy}."


def run(guest: Guest, command: Sequence[str], stdout: Sink, stderr: Sink) -> int:
    """Run `command` as the guest's root, and return its exit status."""
    _check(guest)
    with tempfile.TemporaryDirectory(prefix="bulkhead-vm-") as folder:
        work = Path(folder)
        archive = initramfs.pack(guest.build, guest.added, command, work)
        for port in _PORTS:
            (work / port).touch()
        with _started(_qemu_command(guest, archive), work) as qemu:
            ended = _relay(qemu, {work / "stdout": stdout, work / "stderr": stderr}, guest.seconds)
        console = (work / "console").read_text(errors="replace")
        if guest.console:
            files.write_bytes(guest.console, console.encode())
        if status := re.fullmatch(rb"(\d{1,3})\n", (work / "status").read_bytes()):
            return int(status[1])
        if not ended:
            cause = f"the guest was stopped after {guest.seconds} s. Raise --timeout."
        elif qemu.returncode:
            cause = f"QEMU failed: {process.cause((work / 'qemu.log').read_text(errors='replace'))}"
        else:
            cause = _why_stopped(guest, console)
        raise BulkheadError(f"{guest.build}: {cause}")
