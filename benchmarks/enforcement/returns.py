"""What the shadow stack costs, by scope: `python -m enforcement.returns LINUX PATTERN`.

Builds and runs each kernel of CASES whose name matches. Prints the tables of docs/returns.md, and
exits 1 if a limit is exceeded.
"""

import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import llvm, process
from run import BULKHEAD, table

from . import cost
from .measurement import OPERATIONS, Counts, Measurement, measure


class Kernel(NamedTuple):
    """Each is built as the tests build it, so that the cache serves both."""

    arguments: str
    operations: tuple[str, ...]


class Case(NamedTuple):
    kernel: Kernel
    #: The keys of `[returns]`.
    rule: str
    #: The most that may be added to the geometric mean of the operations' modelled cycles.
    limit: float
    backend: str = "pku"


DEMO = Kernel("--config configs/demo.config --module tests/guest --module build/sample", OPERATIONS)
SMALL = Kernel("--config configs/small.config --module tests/guest", ("syscall", "fork", "fault"))
#: Each limit is just above what the figures of docs/returns.md come to.
CASES = {
    "none": Case(DEMO, "", 1.52),
    "strong": Case(DEMO, 'scope = "strong"', 1.58),
    "char": Case(DEMO, 'scope = "char"', 1.52),
    "all": Case(DEMO, 'scope = "all"', 1.91),
    "all-inline": Case(DEMO, 'scope = "all"\ninline = 1000', 1.86),
    "core-all": Case(SMALL, 'scope = "all"\ncore = true', 6.0, "pks"),
    "core-strong": Case(SMALL, 'scope = "strong"\ncore = true', 0.79, "pks"),
}


def _build(command: list[str], case: Case, work: Path) -> Path:
    rules, policy, kernel = work / "rules.toml", work / "policy.json", work / "kernel"
    rules.write_text(case.rule and f"[returns]\n{case.rule}\n")
    choices = ["--backend", case.backend, "--rules", str(rules)]
    process.output([*BULKHEAD, "analyze", work / "plain", *choices, "-o", policy])
    process.output([*command, "--policy", policy, "-o", kernel])
    return kernel


def _text_kib(kernel: Path, pattern: str) -> int:
    listing = process.output([llvm.find().tool("llvm-size"), "-A", *kernel.glob(pattern)])
    rows = (line.split() for line in listing.splitlines())
    return (
        sum(int(row[1]) for row in rows if row and ".text" in row[0] and row[1].isdigit()) // 1024
    )


def _sizes(kernel: Path) -> list[int]:
    """The link pads vmlinux's text to large pages."""
    return [_text_kib(kernel, "vmlinux.o"), _text_kib(kernel, "**/*.ko")]


def _writes(counts: Counts) -> str:
    written = counts.events["shadow_writes"]
    return f"{written:,.0f} / {counts.events['shadow_checks'] - written:,.0f}"


def _shares(plain: Measurement, measured: Measurement) -> list[float]:
    """Return what is added to each operation, and last to their mean."""
    shares = [cost.overhead(plain, measured, name) for name in plain.operations]
    return [*shares, geometric_mean(1 + share for share in shares) - 1]


def benchmark(linux: str, kernel: Kernel, names: list[str], work: Path) -> list[str]:
    """Print the tables for the cases of one kernel, and return those that are over their limits."""
    command = [*BULKHEAD, "kernel", "build", "--source", linux, *kernel.arguments.split()]
    process.output([*command, "-o", work / "plain"])
    plain = measure(work / "plain", work, operations=kernel.operations)
    writes, shares, sizes = {}, {}, {"plain": _sizes(work / "plain")}
    for name in names:
        print(f"Building and running the kernel {name}", file=sys.stderr)
        built = _build(command, CASES[name], work)
        measured = measure(built, work, operations=kernel.operations)
        writes[name] = list(map(_writes, measured.operations.values()))
        shares[name], sizes[name] = _shares(plain, measured), _sizes(built)
    print("Counted under emulation, for one operation:\n")
    table(["Writes / skipped", *plain.operations], ([name, *row] for name, row in writes.items()))
    table(["Text in KiB", "vmlinux", "Modules"], ([name, *row] for name, row in sizes.items()))
    print("A model, not a measurement, without a profile:\n")
    rows = ([name, *(f"{share:+.0%}" for share in row)] for name, row in shares.items())
    table(["Added cycles", *plain.operations, "Mean"], rows)
    return [name for name in names if shares[name][-1] > CASES[name].limit]


def main(linux: str, pattern: str) -> int:
    if not (chosen := [name for name in CASES if fnmatch(name, pattern)]):
        raise BulkheadError(f"{pattern} matches none of {', '.join(CASES)}.")
    over = []
    for kernel in (DEMO, SMALL):
        if names := [name for name in chosen if CASES[name].kernel == kernel]:
            with tempfile.TemporaryDirectory(prefix="bulkhead-") as work:
                over += benchmark(linux, kernel, names, Path(work))
    print(f"Over their limits: {', '.join(over)}." if over else "All are within their limits.")
    return bool(over)


if __name__ == "__main__":
    try:
        if len(sys.argv) != 3:
            raise BulkheadError(__doc__)
        sys.exit(main(*sys.argv[1:]))
    except BulkheadError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
