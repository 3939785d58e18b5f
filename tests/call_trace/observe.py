"""Boots a kernel under the plugin, runs the workload, and names the calls that crossed."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from bulkhead_kernel import vm
from bulkhead_toolchain import llvm, process

from .code_map import CodeMap

_HERE = Path(__file__).parent
_USB_KEYBOARD = ("-device", "qemu-xhci", "-device", "usb-kbd")


class Call(NamedTuple):
    source: str
    target: str
    #: Every symbol at the called address.
    symbols: tuple[str, ...]
    caller: str


class Observation(NamedTuple):
    calls: list[Call]
    #: The steps that the workload finished.
    steps: list[str]
    console: str


def _crossings(trace, code):
    entry_code = range(*(code.core_symbols[f"__entry_text_{end}"] for end in ("start", "end")))
    rows = [[int(word, 16) for word in line.split()] for line in trace.splitlines()]
    assert max(loads for loads, _, _ in rows) == len(code.loads) - 1, "a load is not on record"
    for loads, start, end in rows:
        # An interrupt or a fault came before the branch's target ran.
        if end in entry_code:
            continue
        caller, callee = code.find(start, loads), code.find(end, loads)
        if caller.compartment != callee.compartment:
            yield Call(caller.compartment, callee.compartment, callee.symbols, caller.function)


def observe(build, work):
    """Return what the kernel in `build` did. `work` is an empty folder."""
    plugin, trace, console = work / "trace.so", work / "trace", work / "console"
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-Wall", "-Werror"]
    compiler = llvm.find().tool("clang++")
    subprocess.run([compiler, *flags, _HERE / "TraceBranches.cpp", "-o", plugin], check=True)

    code = CodeMap(build)
    # `module_finalize` runs once for each load, before any of the module's code.
    symbols = code.core_symbols
    options = f"modules={symbols['_einittext']:x},load={symbols['module_finalize']:x},out={trace}"
    programs = [process.find(name) for name in ("ip", "nft", "mke2fs")]
    guest = vm.Guest(
        build,
        cpus=2,
        added=[_HERE / "workload.sh", _HERE.parent / "workloads", *programs],
        seconds=1800,
        console=console,
        kernel_arguments=["nokaslr"],
        qemu_arguments=["-plugin", f"{plugin},{options}", *_USB_KEYBOARD],
    )
    out, err = bytearray(), bytearray()
    status = vm.run(guest, ["sh", str(guest.added[0])], out.extend, err.extend)
    assert status == 0, err.decode()

    report = out.decode()
    code.record_loads(report)
    steps = [line.split()[1] for line in report.splitlines() if line.startswith("done ")]
    return Observation(sorted(set(_crossings(trace.read_text(), code))), steps, console.read_text())
