"""Boots a built kernel in QEMU, runs one command in it, and passes on the output and status.

The guest is emulated in software and reaches no network or file of the host.
"""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from bulkhead_policy import files, streams
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import limits, process, scratch

from . import initramfs, kconfig, packaged
from .build import IMAGE

Sink = Callable[[bytes], object]

MODES = ("audit", "enforce", "off")

#: What guest_init.sh needs of the kernel.
_OPTIONS = "64BIT BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT PROC_FS DEVTMPFS TTY SERIAL_8250"
#: Files for ttyS0 to ttyS3.
_PORTS = ("console", "stdout", "stderr", "report")
_BASE_MEMORY_MIB = 512
_POLL_SECONDS = 0.05
#: guest_init.sh describes the report.
_STARTED = b"started\n"
_REPORT = re.compile(
    rb"(?:started\n(?:status (?P<status>\d{1,3})\n)?)?"
    rb"(?:failed (?P<failure>.*)\n|log (?P<size>\d{1,18})\n(?P<log>(?s:.*)))?"
)


@dataclass(frozen=True)
class Guest:
    """A machine to boot."""

    #: A Kbuild output folder, or an unpacked package of a kernel.
    build: Path
    cpus: int = 1
    #: Files, programs and folders that appear at the same path in the guest.
    added: Sequence[Path] = ()
    seconds: int = 300
    #: Where to save the kernel's log.
    console: Path | None = None
    kernel_arguments: Sequence[str] = ()
    qemu_arguments: Sequence[str] = ()
    #: One of `MODES`. The default is `enforce` for a kernel with a monitor, and otherwise `off`.
    mode: str | None = None
    #: Where to save the monitor's log.
    audit_log: Path | None = None
    #: QEMU's CPU model and features, such as "max,-pks".
    cpu: str = "max"
    arch: Literal["x86-64", "arm64"] = "x86-64"
    #: Folders whose files the guest gets at its root, such as a distribution's unpacked packages.
    roots: Sequence[Path] = ()
    #: At most this many NMIs arrive each second while the command runs. Linux takes them on CPU 0.
    nmis_per_second: int = 0
    #: Those of a package that the guest gets. It gets all of a build's.
    modules: Sequence[str] = ()

    @property
    def image(self) -> Path:
        return found.image if (found := packaged.find(self.build)) else self.build / IMAGE

    @property
    def config(self) -> Path:
        return found.config if (found := packaged.find(self.build)) else self.build / ".config"


class _Report(NamedTuple):
    """What the guest said of its run. A part is None unless it arrived whole."""

    status: int | None = None
    failure: str | None = None
    log: bytes | None = None


class _NmiStorm:
    """Raises NMIs through QEMU's machine protocol, on its standard input."""

    def __init__(self, pipe: int, per_second: int, report: Path) -> None:
        self.interval = 1 / per_second
        self._pipe, self._report, self._due = pipe, report, 0.0
        # A QEMU that stops reading must not hold up the output.
        os.set_blocking(pipe, False)
        self._send("qmp_capabilities")

    def _send(self, command: str) -> None:
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(self._pipe, b'{"execute": "%s"}\n' % command.encode())

    def tick(self) -> None:
        """Raise one NMI if one is due. A CPU would merge several that came together."""
        now = time.monotonic()
        if now >= self._due and self._command_is_running():
            self._due = max(self._due + self.interval, now + self.interval / 2)
            self._send("inject-nmi")

    def _command_is_running(self) -> bool:
        with self._report.open("rb") as stream:
            return stream.read(len(_STARTED) + 1) == _STARTED


def _monitor(guest: Guest) -> initramfs.Monitor | None:
    if guest.mode not in (None, *MODES):
        raise BulkheadError(f"{guest.mode!r} is not a mode. Give --mode audit, enforce or off.")
    if not (guest.build / initramfs.BLOB).is_file():
        if guest.mode in (None, "off") and not guest.audit_log:
            return None
        option = "--audit-log" if guest.audit_log else f"--mode {guest.mode}"
        raise BulkheadError(
            f"{guest.build}: this kernel has no monitor, which {option} needs. "
            "Build it with `bulkhead kernel build --policy`."
        )
    if not (guest.build / initramfs.CTL).is_file():
        raise BulkheadError(
            f"{guest.build}: has no {initramfs.CTL}. Run `bulkhead kernel build --policy` again."
        )
    mode = None if guest.mode == "off" else guest.mode or "enforce"
    return initramfs.Monitor(mode, send_log=guest.audit_log is not None)


def _check(guest: Guest) -> None:
    if not guest.image.is_file():
        raise BulkheadError(
            f"{guest.build}: has no {IMAGE}. Give a folder that `bulkhead kernel build` wrote, "
            "or an unpacked package of a kernel."
        )
    is_arm = kconfig.read([guest.config]).get("CONFIG_ARM64") == "y"
    if is_arm != (guest.arch == "arm64"):
        right = "arm64" if is_arm else "x86-64"
        raise BulkheadError(f"{guest.build}: is no kernel for {guest.arch}. Give --arch {right}.")
    wanted = {f"CONFIG_{name}": "y" for name in _OPTIONS.split()}
    if guest.cpus > 1:
        wanted["CONFIG_SMP"] = "y"
    if missing := kconfig.dropped(wanted, guest.config):
        raise BulkheadError(
            f"{guest.build}: this kernel cannot run the guest. Build it with {', '.join(missing)}."
        )
    outputs = [path for path in (guest.console, guest.audit_log) if path]
    for path in outputs:
        files.check_writable(path)
    is_one = len({path.resolve() for path in outputs}) < len(outputs)
    if is_one and not all(map(streams.is_stream, outputs)):
        raise BulkheadError(f"{guest.audit_log}: is also the --console file. Choose another path.")


def _busybox(guest: Guest) -> Path:
    if guest.arch != "arm64":
        return process.find("busybox")
    places = (
        root / name
        for root in (guest.build, *guest.roots)
        for name in ("bin/busybox", "usr/bin/busybox")
    )
    if found := next(filter(Path.is_file, places), None):
        return found
    raise BulkheadError(
        f"{guest.build}: has no bin/busybox. Unpack arm64's busybox-static there too."
    )


def _qemu_command(guest: Guest, archive: Path) -> process.Command:
    # The archive and its unpacked files are in memory together, and tmpfs may take only half.
    memory = _BASE_MEMORY_MIB + 3 * archive.stat().st_size // files.MIB
    boot = ["console=ttyS0", "8250.nr_uarts=4", "panic=-1", *guest.kernel_arguments]
    # Without ACPI, Linux learns of one CPU in each socket.
    has_acpi = kconfig.read([guest.config]).get("CONFIG_ACPI") == "y"
    cpus = f"{guest.cpus}" if has_acpi else f"{guest.cpus},sockets={guest.cpus}"
    is_arm = guest.arch == "arm64"
    command: list[str | Path] = [
        process.find("qemu-system-aarch64" if is_arm else "qemu-system-x86_64"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        # With a thread for each CPU, even a stock kernel oopses when a static key flips.
        *("-accel", "tcg,thread=single", "-cpu", guest.cpu, "-smp", cpus),
        *("-m", str(memory), "-kernel", guest.image.resolve(), "-initrd", archive.name),
        *("-append", " ".join(boot)),
    ]
    for port in _PORTS:
        command += (
            ["-chardev", f"file,id={port},path={port}"] if is_arm else ["-serial", f"file:{port}"]
        )
    if is_arm:
        # That board has one port of its own, of another kind.
        ports = ",".join(f"chardev{number}={port}" for number, port in enumerate(_PORTS, 1))
        command += ["-machine", "virt", "-device", f"pci-serial-4x,{ports}"]
    # Two cards on a hub of their own carry real traffic, none of which can leave.
    for card in ("a", "b"):
        command += ["-netdev", f"hubport,id={card},hubid=0"]
        command += ["-device", f"e1000,netdev={card},romfile="]
    if guest.nmis_per_second:
        command += ["-qmp", "stdio"]
    return [*command, *guest.qemu_arguments]


@contextmanager
def _started(command: process.Command, work: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (work / "qemu.log").open("wb") as log,
        process.started(
            command, cwd=work, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=log
        ) as qemu,
    ):
        yield qemu


def _relay(
    qemu: subprocess.Popen[bytes], sinks: dict[Path, Sink], seconds: int, storm: _NmiStorm | None
) -> bool:
    """Pass on what arrives in the files while QEMU runs. Return whether it ended in time."""
    is_late = threading.Event()

    def stop() -> None:
        if qemu.poll() is None:
            is_late.set()
            qemu.kill()

    pause = min(_POLL_SECONDS, storm.interval) if storm else _POLL_SECONDS
    with ExitStack() as stack:
        # A sink may block for any time.
        timer = threading.Timer(seconds, stop)
        stack.callback(timer.cancel)
        timer.start()
        streams = [(stack.enter_context(path.open("rb")), sink) for path, sink in sinks.items()]
        has_ended = False
        while not has_ended:
            with suppress(subprocess.TimeoutExpired):
                qemu.wait(pause)
            has_ended = qemu.returncode is not None
            if storm:
                storm.tick()
            for stream, sink in streams:
                if data := stream.read():
                    sink(data)
    return not is_late.is_set()


def _read_report(path: Path) -> _Report:
    found = _REPORT.match(path.read_bytes())
    if not found:
        return _Report()
    status, failure, size, log = found.groups()
    return _Report(
        status=int(status) if status else None,
        failure=None if failure is None else failure.decode(errors="replace") or "bulkheadctl died",
        log=log if size and int(size) == len(log) else None,
    )


def _why_stopped(guest: Guest, console: str, before: str) -> str:
    first = re.search(r"(BUG: |general protection fault|Kernel panic).*", console)
    cause = first[0].strip().rstrip(".") if first else "it was shut down or reset"
    remedy = f"The kernel's log is {guest.console}" if guest.console else "--console saves its log"
    return f"the guest stopped before {before}: {cause}. {remedy}."


def run(guest: Guest, command: Sequence[str], stdout: Sink, stderr: Sink) -> int:
    """Run `command` as the guest's root, and return its exit status."""
    _check(guest)
    monitor = _monitor(guest)
    with scratch.folder("bulkhead-vm-") as work:
        archive = initramfs.pack(
            guest.build,
            guest.added,
            command,
            monitor,
            work,
            guest.modules,
            guest.roots,
            _busybox(guest),
        )
        for port in _PORTS:
            (work / port).touch()
        with _started(_qemu_command(guest, archive), work) as qemu:
            storm = None
            if guest.nmis_per_second and qemu.stdin:
                storm = _NmiStorm(qemu.stdin.fileno(), guest.nmis_per_second, work / "report")
            sinks = {work / "stdout": stdout, work / "stderr": stderr}
            ended = _relay(qemu, sinks, guest.seconds, storm)
        # QEMU silently drops the output that it has no room for.
        scratch.check_room(work)
        console = (work / "console").read_text(errors="replace")
        if guest.console:
            files.write_bytes(guest.console, console.encode())
        report = _read_report(work / "report")
        if guest.audit_log and report.log is not None:
            files.write_bytes(guest.audit_log, report.log)
        if report.status is not None and (report.log is not None or not guest.audit_log):
            return report.status
        if report.failure:
            cause = report.failure
        elif not ended:
            cause = f"the guest was stopped after {guest.seconds} s. Raise --timeout."
        elif why := process.killed(qemu.returncode):
            cause = f"QEMU {why}"
        elif qemu.returncode:
            said = process.cause((work / "qemu.log").read_text(errors="replace"))
            cause = f"QEMU failed: {said.rstrip('.')}.{limits.advice()}"
        else:
            before = "the command ended" if report.status is None else "it had sent the audit log"
            cause = _why_stopped(guest, console, before)
        raise BulkheadError(f"{guest.build}: {cause}")
