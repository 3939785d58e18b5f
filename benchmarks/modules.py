"""Measures how the analysis grows with the modules: `python benchmarks/modules.py [FEW MANY]`.

The first run compiles Linux to IR, which takes half an hour of CPU time. Prints the tables of
docs/precision.md, and exits 1 if a target is missed.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import bulkhead
from bulkhead_analyzer import extractor
from bulkhead_analyzer.points_to import runtime
from bulkhead_policy import oracle, storage
from bulkhead_policy.model import CORE
from bulkhead_toolchain import process
from many_modules import Kernel
from run import BULKHEAD, Cost, cold_cache, measure, table

COUNTS = (110, 1000)
MOST_GROWTH = 1.2
#: The aim is 0.01. docs/precision.md says what stands in the way.
MOST_BLIND = 0.03


@dataclass(frozen=True)
class Result:
    modules: int
    #: Of bitcode, with the core's.
    size: int
    cold: Cost
    cached: Cost
    measures: Counter[str]
    gaps: list[str]


def analyse(capture: Path, scratch: Path) -> Result:
    output, store = scratch / "policy.json", cold_cache(scratch / capture.name)
    cold, cached = (measure([*BULKHEAD, "analyze", capture, "-o", output], store) for _ in "12")
    rows = [row for row in bulkhead.load(output).query("compartments") if row["name"] != CORE]
    return Result(
        len(rows),
        sum(path.stat().st_size for path in capture.rglob("*.bc")),
        cold,
        cached,
        sum((Counter(row["measures"]) for row in rows), Counter()),
        list(map(str, oracle.gaps(storage.load(output)))),
    )


def main(counts: tuple[int, ...], scratch: Path) -> int:
    extractor.build()
    runtime.command()
    kernel = Kernel(process.default_jobs())
    few, many = (analyse(kernel.capture(count), scratch) for count in counts)
    table(
        ["Modules", "MB of IR", "CPU seconds", "Cached", "Peak MB", "Foreign stores", "Blind"],
        (
            [
                *(r.modules, r.size // 10**6, f"{r.cold.cpu:.1f}", f"{r.cached.cpu:.1f}"),
                *(r.cold.memory // 10**6, r.measures["foreign_stores"], r.measures["blind_stores"]),
            ]
            for r in (few, many)
        ),
    )
    growth, stores = many.size / few.size, many.measures
    results = [
        ("Growth of CPU time over the IR's", many.cold.cpu / few.cold.cpu / growth, MOST_GROWTH),
        (
            "Growth of memory over the IR's",
            many.cold.memory / few.cold.memory / growth,
            MOST_GROWTH,
        ),
        ("Share of blind stores", stores["blind_stores"] / stores["foreign_stores"], MOST_BLIND),
        ("Silent gaps", len(many.gaps), 0),
    ]
    table(["Measure", "Result", "At most"], ([n, f"{x:.3g}", str(most)] for n, x, most in results))
    print(*many.gaps, sep="\n")
    return any(result > most for _, result, most in results)


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3) or not all(map(str.isdecimal, sys.argv[1:])):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as temporary:
        try:
            sys.exit(main(tuple(map(int, sys.argv[1:])) or COUNTS, Path(temporary)))
        except bulkhead.BulkheadError as error:
            sys.exit(str(error))
