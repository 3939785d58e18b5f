"""Counts what enforcement adds to each operation: `python -m enforcement.cost PLAIN ENFORCING`.

The two kernels must have the same modules. Prints the tables of docs/cost.md. Exits 1 if a limit
is exceeded.
"""

import math
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from bulkhead_kernel.requirements import backend_of
from bulkhead_toolchain import process
from run import BULKHEAD, table

from . import applications, guest, key_faults
from .events import PRICES
from .measurement import OPERATIONS, Measurement, measure


class Limit(NamedTuple):
    """The most for one operation, on one CPU."""

    #: The modelled share that enforcement adds, with a profile.
    overhead: float
    #: Calls that change rights, and key faults.
    calls: float = math.inf
    faults: float = math.inf


#: Each is just above what docs/cost.md has.
LIMITS = {
    "ping": Limit(2.02, calls=35, faults=2),
    "fetch": Limit(1.87, calls=265, faults=10),
    "syscall": Limit(0.02),
    "fork": Limit(0.64),
    "fault": Limit(0.46),
    "file": Limit(1.86),
    "nginx": Limit(0.96),
    "redis": Limit(1.02),
}

#: Under `pku` these take the place of the overheads.
PKU_OVERHEADS = {
    "ping": 1.7,
    "fetch": 1.58,
    "syscall": 3.9,
    "fork": 0.6,
    "fault": 0.62,
    "file": 1.56,
    "nginx": 1.0,
}

#: The key faults for one operation of each driver in key_faults.sh.
MOST_FAULTS = {
    "squashfs with gzip, read 4 KiB": 33,
    "squashfs with xz, read 4 KiB": 9,
    "exfat, create, write 64 KiB and fsync": 21,
    "dm_crypt, write 4 KiB": 34,
    "dm_crypt, read 4 KiB": 21,
    "virtio_blk, write 4 KiB": 5,
    "virtio_blk, read 4 KiB": 5,
    "iptables, ping": 18,
}

#: The cycles of one of the paper's gates, as Guo et al. measured on hardware.
GATE = 224

_ALL = (*OPERATIONS, *applications.NAMES)
_KEY_WRITES = ("pkrs_writes", "pkru_writes")
#: The first table has the other events.
_FURTHER = [
    name
    for name, price in PRICES.items()
    if price.cycles
    and name not in ("instructions", "page_faults", "ac_writes", "vm_exits", *_KEY_WRITES)
]


def exceeded(measured: Measurement) -> list[str]:
    """Describe each operation that has too many calls or faults, with what it does most."""
    found = []
    for name, counts in measured.operations.items():
        limit = LIMITS.get(name)
        if limit and (counts.calls > limit.calls or counts.faults > limit.faults):
            most = "".join(f"\n  {n:.1f} {what}" for what, n in counts.detail.items() if n >= 0.5)
            found.append(
                f"One {name} makes {counts.calls:.1f} calls and {counts.faults:.1f} faults, "
                f"and may make {limit.calls} and {limit.faults}:{most}"
            )
    return found


def overhead(plain: Measurement, enforcing: Measurement, name: str) -> float:
    """Return the modelled share that enforcement adds to an operation."""
    return enforcing.operations[name].cycles / plain.operations[name].cycles - 1


def too_slow(plain: Measurement, enforcing: Measurement, backend: str) -> list[str]:
    """Describe each operation whose modelled overhead is over its limit."""
    limits = PKU_OVERHEADS if backend == "pku" else {n: most.overhead for n, most in LIMITS.items()}
    return [
        f"One {name} costs {added:.1%} more, and may cost {most:.0%} more."
        for name, most in limits.items()
        if name in enforcing.runs and (added := overhead(plain, enforcing, name)) > most
    ]


def _profiled_blob(plain_build: Path, backend: str, stats: str, work: Path) -> Path:
    """Derive a policy from a first run's stats, as docs/spaces.md tells a user to."""
    profile, policy, blob = work / "stats.jsonl", work / "policy.json", work / "policy.blob"
    profile.write_text(stats)
    process.output(
        [
            *BULKHEAD,
            "analyze",
            plain_build,
            "--backend",
            backend,
            "--crossings",
            profile,
            "-o",
            policy,
        ]
    )
    process.output([*BULKHEAD, "generate", policy, "--format", "blob", "-o", blob])
    return blob


def _print_counts(plain: Measurement, enforcing: Measurement) -> None:
    rows = []
    for name, old in plain.operations.items():
        new = enforcing.operations[name]
        instructions = [round(counts.events["instructions"]) for counts in (old, new)]
        seen = (new.events["page_faults"], sum(new.events[kind] for kind in _KEY_WRITES))
        others = [f"{count:,.1f}" for count in (*seen, new.calls, new.faults, new.switches)]
        rows.append([name, *instructions, *others])
    headings = ("Page faults", "Key writes", "Calls", "Key faults", "Space switches")
    table(["Operation", "Instructions, plain", "Enforcing", *headings], rows)


def _pairs(plain: Measurement, enforcing: Measurement, name: str, events: list[str]) -> list[str]:
    old, new = plain.operations[name].events, enforcing.operations[name].events
    return [f"{old[event]:,.1f} / {new[event]:,.1f}" for event in events]


def _print_further_counts(plain: Measurement, enforcing: Measurement) -> None:
    table(
        ["Operation", *(PRICES[event].heading for event in _FURTHER)],
        ([name, *_pairs(plain, enforcing, name, _FURTHER)] for name in plain.runs),
    )


def _print_model(plain: Measurement, enforcing: Measurement, default: Measurement) -> None:
    paper = f"The same calls, at {GATE} cycles each way"
    table(
        ["Operation", "This monitor", paper, "This monitor, without a profile"],
        (
            [
                name,
                f"{overhead(plain, enforcing, name):+.0%}",
                f"{2 * GATE * enforcing.operations[name].calls / old.cycles:+.0%}",
                f"{overhead(plain, default, name):+.0%}",
            ]
            for name, old in plain.operations.items()
        ),
    )


def _print_two_cpus(plain: Measurement, enforcing: Measurement) -> None:
    events = ["shootdowns", "interrupts", "invlpg"]
    headings = [PRICES[event].heading for event in events]
    table(
        ["On two CPUs", "Instructions, plain", "Enforcing", *headings, "Added cycles"],
        (
            [
                f"{name} on two",
                *(round(m.operations[name].events["instructions"]) for m in (plain, enforcing)),
                *_pairs(plain, enforcing, name, events),
                f"{overhead(plain, enforcing, name):+.0%}",
            ]
            for name in plain.runs
        ),
    )


def _run(build: Path, work: Path, cpus: int, blob: Path | None = None) -> Measurement:
    print(f"Running {build} with --cpus {cpus}", file=sys.stderr)
    if not blob:
        return measure(build, work, operations=_ALL, cpus=cpus)
    load = shlex.join(["bulkheadctl", "load", str(blob), "--mode", "enforce"])
    return measure(build, work, load, [blob], "off", operations=_ALL, cpus=cpus)


def on_one_cpu(
    plain_build: Path, enforcing_build: Path, work: Path
) -> tuple[Measurement, Measurement, Path]:
    """Print the counts and the model. Return both measurements, and the blob with the profile."""
    plain, default = _run(plain_build, work, 1), _run(enforcing_build, work, 1)
    print("Deriving a policy from that run's profile", file=sys.stderr)
    blob = _profiled_blob(plain_build, backend_of(enforcing_build), default.stats, work)
    enforcing = _run(enforcing_build, work, 1, blob)
    print("Counted under emulation, where times mean nothing. For one operation:\n")
    _print_counts(plain, enforcing)
    print("The model's other events, plain / enforcing:\n")
    _print_further_counts(plain, enforcing)
    print("A model, not a measurement, of the added cycles:\n")
    _print_model(plain, enforcing, default)
    return plain, enforcing, blob


def benchmark(plain_build: Path, enforcing_build: Path, work: Path) -> bool:
    plain, enforcing, blob = on_one_cpu(plain_build, enforcing_build, work)
    _print_two_cpus(_run(plain_build, work, 2), _run(enforcing_build, work, 2, blob))
    faults = key_faults.count(enforcing_build, work)
    table(
        ["Driver, without a profile", "Key faults"],
        ([name, f"{n:,.1f}"] for name, n in faults.items()),
    )
    sizes = (plain.kernel_kib, enforcing.kernel_kib, enforcing.kernel_kib - plain.kernel_kib)
    table(["Kernel memory, plain", "Enforcing", "Added"], [[f"{k / 1024:.1f} MiB" for k in sizes]])
    over = exceeded(enforcing) + too_slow(plain, enforcing, backend_of(enforcing_build))
    over += [
        f"{name} takes {n:.1f} key faults, and may take {MOST_FAULTS[name]}."
        for name, n in faults.items()
        if n > MOST_FAULTS[name]
    ]
    print("\n".join(over) or "All are within their limits.")
    return not over


if __name__ == "__main__":
    guest.main(benchmark, __doc__)
