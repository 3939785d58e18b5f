"""What the CPUs do between two markers, as QEMU sees it, and what the model charges for it.

Count.cpp counts instructions. A plugin sees no traps, so those come from QEMU's own log. Neither
knows anything of the kernel that runs.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from . import guest


class Price(NamedTuple):
    heading: str
    cycles: int


#: Guo et al. measured a write of PKRS and a load of CR3 on hardware. The others are assumed.
PRICES = {
    "instructions": Price("Instructions", 1),
    "pkrs_writes": Price("PKRS writes", 185),
    "pkru_writes": Price("PKRU writes", 26),
    "other_wrmsr": Price("Other WRMSR", 185),
    "rdmsr": Price("RDMSR", 100),
    "lsl": Price("LSL", 70),
    "invlpg": Price("INVLPG", 200),
    "cr3_loads": Price("CR3 loads", 300),
    "other_cr_loads": Price("Other CR loads", 300),
    # Their instructions and writes of rights are counted above.
    "shadow_checks": Price("Shadow checks", 0),
    "shadow_writes": Price("Shadow writes", 0),
    "system_calls": Price("System calls", 0),
    # Wang et al. measured 8.6 and 542 on hardware.
    "ac_writes": Price("stac and clac", 9),
    "vm_exits": Price("VM exits", 542),
    "page_faults": Price("Page faults", 1000),
    "key_traps": Price("Key traps", 1000),
    "other_exceptions": Price("Other exceptions", 1000),
    "interrupts": Price("Interrupts", 1000),
    "shootdowns": Price("Shootdowns", 2000),
}

_TRAP = re.compile(rb" *\d+: v=(\w+) e=(\w+) ")
_PAGE_FAULT, _BY_KEY, _FIRST_INTERRUPT = 14, 0x20, 32
#: The monitor's NMI, and the two IPIs with which Linux calls a function on other CPUs.
_SHOOTDOWNS = (2, 0xFB, 0xFC)


def _kind(vector: int, error_code: int) -> str:
    if vector in _SHOOTDOWNS:
        return "shootdowns"
    if vector == _PAGE_FAULT:
        return "key_traps" if error_code & _BY_KEY else "page_faults"
    return "other_exceptions" if vector < _FIRST_INTERRUPT else "interrupts"


def parse(log: Iterable[bytes]) -> list[Counter[str]]:
    """Return the events of each measured part. Markers come in pairs."""
    traps, marks = Counter[str](), []
    for line in log:
        if line.startswith(b"mark "):
            counts = re.findall(r"(\w+)=(\d+)", line.decode())
            marks.append(traps + Counter({name: int(count) for name, count in counts}))
        elif len(marks) % 2 and (trap := _TRAP.match(line)):
            traps[_kind(int(trap[1], 16), int(trap[2], 16))] += 1
    return [last - first for first, last in zip(marks[::2], marks[1::2], strict=False)]


@contextmanager
def counting(work: Path) -> Iterator[tuple[list[str], list[Counter[str]]]]:
    """Yield QEMU's arguments, and a list that afterwards holds the events of each measured part."""
    flags = ["-std=c++17", "-shared", "-fPIC"]
    plugin = guest.compile_("clang++", "Count.cpp", flags, work / "count.so")
    # QEMU logs every register at every trap, which in a guest that hangs would fill a disk.
    pipe = work / "traps"
    pipe.unlink(missing_ok=True)
    os.mkfifo(pipe)
    parts: list[Counter[str]] = []
    # While this end is open, the reader neither waits for QEMU to start nor ends before it has.
    with (
        pipe.open("r+b", buffering=0) as held,
        pipe.open("rb") as log,
        ThreadPoolExecutor() as pool,
    ):
        reader = pool.submit(parse, log)
        try:
            yield ["-plugin", str(plugin), "-d", "plugin,int", "-D", str(pipe)], parts
        finally:
            held.close()
        parts += reader.result()
