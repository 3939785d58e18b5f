"""Counts what enforcement adds to each operation: `python -m enforcement.cost PLAIN ENFORCING`.

Prints the tables of docs/cost.md. Exits 1 if a limit is exceeded.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_kernel import vm
from run import table

from . import guest

#: The most rights-changing calls and key faults for one operation.
LIMITS = {"ping": (35, 2), "fetch": (265, 10)}

#: The paper's measured overheads, which come from protecting page tables.
MOST_OVERHEAD = {"fork": 0.27, "fault": 0.4}

# In cycles. The first three are from Guo et al.'s hardware, and the others are assumed.
PKRS_WRITE, GATE, SPACE_SWITCH, INSTRUCTION, EXCEPTION = 185, 224, 300, 1, 1000

#: The same for both kernels, though their root file systems differ in size.
_MEMORY_MIB = 768
_DONE = re.compile(r"^(\w+): (\d+) times, (\d+) page faults, .*\n", re.MULTILINE)
_SEPARATOR = "counted\n"
#: The guest's clock follows its instructions, so the host's speed changes no count.
_STEADY_CLOCK = ("-icount", "shift=0,sleep=off")


@dataclass(frozen=True)
class Counts:
    """The mean for one operation."""

    instructions: float
    pkrs_writes: float
    calls: float
    faults: float
    switches: float
    page_faults: float
    #: The calls and faults that the monitor counted, by function and by object.
    detail: dict[str, float]

    @property
    def cycles(self) -> float:
        return (
            INSTRUCTION * self.instructions
            + PKRS_WRITE * self.pkrs_writes
            + SPACE_SWITCH * self.switches
            + EXCEPTION * (self.faults + self.page_faults)
        )


@dataclass(frozen=True)
class Measurement:
    #: Each process that ran an operation.
    runs: dict[str, list[Counts]]
    #: All memory that is neither free, nor a process's, nor in the page cache.
    kernel_kib: int
    output: str

    @property
    def operations(self) -> dict[str, Counts]:
        """The median run of each operation."""
        return {
            name: sorted(runs, key=lambda run: run.cycles)[len(runs) // 2]
            for name, runs in self.runs.items()
        }


def _totals(stats: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for row in map(json.loads, stats.splitlines()):
        if row["kind"] == "compartment":
            found.update(calls=row["calls"], faults=row["faults"], switches=row["switches"])
        elif row["kind"] == "call":
            found[f"{row['source']} calls {row['function']}"] += row["count"]
        elif row["kind"] == "fault":
            found[f"{row['compartment']} faults on {row['object']}"] += row["count"]
    return found


def _counts(
    repeats: int, page_faults: int, first: list[int], last: list[int], stats: str
) -> Counts:
    kernel, user, writes = ((b - a) / repeats for a, b in zip(first, last, strict=True))
    before, after, _ = map(_totals, stats.split(_SEPARATOR))
    each = {name: count / repeats for name, count in (after - before).most_common()}
    calls, faults, switches = (each.pop(name, 0) for name in ("calls", "faults", "switches"))
    return Counts(kernel + user, writes, calls, faults, switches, page_faults / repeats, each)


def measure(
    build: Path,
    work: Path,
    first: str = "true",
    added: Sequence[Path] = (),
    mode: str | None = None,
) -> Measurement:
    """Run the workload on one CPU, under `enforce` if the kernel has a monitor.

    The shell command `first` runs before it, and may use the files `added`.
    """
    flags = ["-std=c++17", "-shared", "-fPIC"]
    plugin, counted = guest.compile_("clang++", "Count.cpp", flags, work / "count.so"), work / "out"
    arguments = ["-plugin", f"{plugin},out={counted}", "-m", str(_MEMORY_MIB), *_STEADY_CLOCK]
    machine = vm.Guest(build, added=added, qemu_arguments=arguments, mode=mode)
    # The serial port must have sent it all before the counting starts.
    command = "bulkheadctl stats && " * guest.has_monitor(build) + f"echo {_SEPARATOR}sleep 3"
    output = guest.run(machine, "cost.sh", ["1", command], work, first)
    marks = [list(map(int, line.split())) for line in counted.read_text().splitlines()]
    *parts, last_line = _DONE.split(output)
    rows = zip(*(parts[n::4] for n in (1, 2, 3)), marks[::2], marks[1::2], parts[::4], strict=True)
    runs = defaultdict(list)
    for name, n, faults, *rest in rows:
        runs[name].append(_counts(int(n), int(faults), *rest))
    return Measurement(dict(runs), 1024 * _MEMORY_MIB - int(last_line.split()[-2]), output)


def exceeded(measured: Measurement) -> list[str]:
    """Describe each operation that is over a limit, with what it does most."""
    found = []
    for name, (calls, faults) in LIMITS.items():
        counts = measured.operations[name]
        if counts.calls > calls or counts.faults > faults:
            most = "".join(f"\n  {n:.1f} {what}" for what, n in counts.detail.items() if n >= 0.5)
            found.append(
                f"One {name} makes {counts.calls:.1f} calls and {counts.faults:.1f} faults, "
                f"and may make {calls} and {faults}:{most}"
            )
    return found


def overhead(plain: Measurement, enforcing: Measurement, name: str) -> float:
    """Return the modelled share that enforcement adds to an operation."""
    return enforcing.operations[name].cycles / plain.operations[name].cycles - 1


def too_slow(plain: Measurement, enforcing: Measurement) -> list[str]:
    """Describe each operation whose modelled overhead is not below the paper's."""
    return [
        f"One {name} costs {added:.0%} more, and in the paper {most:.0%}."
        for name, most in MOST_OVERHEAD.items()
        if (added := overhead(plain, enforcing, name)) >= most
    ]


def benchmark(plain_build: Path, enforcing_build: Path, work: Path) -> bool:
    plain, enforcing = measure(plain_build, work), measure(enforcing_build, work)
    pairs = [(name, c, enforcing.operations[name]) for name, c in plain.operations.items()]
    events = ("Page faults", "PKRS writes", "Calls", "Key faults", "Space switches")
    print("Counted under emulation, where times mean nothing. For one operation:\n")
    table(
        ["Operation", "Instructions, plain", "Enforcing", *events],
        (
            [name, round(old.instructions), round(new.instructions)]
            + [f"{count:,.1f}" for count in (new.page_faults, new.pkrs_writes, new.calls)]
            + [f"{count:,.1f}" for count in (new.faults, new.switches)]
            for name, old, new in pairs
        ),
    )
    print("A model, not a measurement, of the added cycles:\n")
    table(
        ["Operation", "This monitor", f"The same calls, at {GATE} cycles each way"],
        (
            [
                name,
                f"{overhead(plain, enforcing, name):+.0%}",
                f"{2 * GATE * new.calls / old.cycles:+.0%}",
            ]
            for name, old, new in pairs
        ),
    )
    sizes = (plain.kernel_kib, enforcing.kernel_kib, enforcing.kernel_kib - plain.kernel_kib)
    table(["Kernel memory, plain", "Enforcing", "Added"], [[f"{k / 1024:.1f} MiB" for k in sizes]])
    over = exceeded(enforcing) + too_slow(plain, enforcing)
    print("\n".join(over) or "All are within their limits.")
    return not over


if __name__ == "__main__":
    guest.main(benchmark, __doc__)
