"""What the two benchmarks have in common: their programs, their guest and their command line."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bulkhead_kernel import initramfs, vm
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import llvm, process

HERE = Path(__file__).resolve().parent

_TOOLS = [Path("/usr/sbin", name) for name in ("ip", "nft", "mke2fs")]


def compile_(compiler: str, source: str, flags: Sequence[str], product: Path) -> Path:
    """Build one of the C or C++ files in this folder."""
    strict = ("-O2", "-Wall", "-Wextra", "-Werror")
    process.output([llvm.find().tool(compiler), *strict, HERE / source, *flags, "-o", product])
    return product


def has_monitor(build: Path) -> bool:
    return (build / initramfs.BLOB).is_file()


def prepare(guest: vm.Guest, script: str, work: Path) -> tuple[vm.Guest, list[str]]:
    """Return a guest and a command for a script of this folder, which is given the workload."""
    workload = compile_("clang", "workload.c", ["-static"], work / "workload")
    guest = replace(guest, added=[*guest.added, HERE / script, workload, *_TOOLS], seconds=1800)
    return guest, ["sh", str(HERE / script), str(workload)]


def run(
    guest: vm.Guest,
    script: str,
    arguments: Sequence[str],
    work: Path,
    first: str = "true",
    last: str = "true",
) -> str:
    """Run such a script between two shell commands, and return the output. A denial is an error."""
    guest, command = prepare(guest, script, work)
    guest = replace(guest, audit_log=work / "log" if has_monitor(guest.build) else None)
    out, errors = bytearray(), bytearray()
    # The output waits in a file, so that no work of the serial port is counted.
    steps = f'{first} && "$@" >/run/output && cat /run/output && {last}'
    status = vm.run(
        guest, ["sh", "-c", steps, "sh", *command, *arguments], out.extend, errors.extend
    )
    if guest.audit_log and (log := guest.audit_log.read_text()):
        raise BulkheadError(f"{guest.build}: the monitor denied the workload:\n{log}")
    if status:
        raise BulkheadError(f"{guest.build}: {script} failed:\n{errors.decode(errors='replace')}")
    return out.decode()


def main(benchmark: Callable[[Path, Path, Path], bool], usage: str | None) -> None:
    """Call a benchmark with two kernels and a scratch folder. Exits 1 if it misses a target."""
    try:
        if len(sys.argv) != 3:
            raise BulkheadError(usage)
        plain, enforcing = map(Path, sys.argv[1:])
        if has_monitor(plain) or not has_monitor(enforcing):
            raise BulkheadError("Give a plain kernel's folder, and then one built with --policy.")
        with tempfile.TemporaryDirectory(prefix="bulkhead-") as work:
            sys.exit(not benchmark(plain, enforcing, Path(work)))
    except BulkheadError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
