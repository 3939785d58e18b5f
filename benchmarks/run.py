"""Measures the analysis of a built kernel: `python benchmarks/run.py BUILD_DIR`.

Prints the tables of docs/precision.md. Times are ratios within one run, so that they say little
about the machine. Exits 1 if a target is missed.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import bulkhead
from bulkhead_analyzer import extractor
from bulkhead_analyzer.inputs import capture_folder
from bulkhead_analyzer.points_to import runtime
from bulkhead_toolchain import cache, llvm, native, process

MODULES = ("dummy", "e1000", "nf_tables", "ipv6", "ext2")
BULKHEAD = (sys.executable, "-m", "bulkhead")


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    #: The most that the process and its descendants held at one time, in bytes.
    memory: int


def _resident(pid: int, parent: bytes = b"") -> int:
    with suppress(OSError):  # It may have just ended.
        # Between vfork and exec, a child reports its parent's memory as its own.
        if (command := Path(f"/proc/{pid}/cmdline").read_bytes()) == parent:
            return 0
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
        lists = (task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(_resident(int(child), command) for text in lists for child in text.split())
    return 0


def measure(command: process.Command, cache_folder: Path) -> Cost:
    """Run a command, and count its descendants' time and memory with its own."""
    env = os.environ | {"BULKHEAD_CACHE": str(cache_folder)}
    before, start, memory = os.times(), time.monotonic(), 0
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            memory = max(memory, _resident(child.pid))
            time.sleep(0.05)
    if child.returncode:
        sys.exit(f"{command[0]} failed")
    after = os.times()
    return Cost(sum(after[2:4]) - sum(before[2:4]), time.monotonic() - start, memory)


def cold_cache(folder: Path) -> Path:
    """Make a cache that has the tools, which are set up once, and no results."""
    folder.mkdir()
    for kind in ("native", "svf"):
        (folder / kind).symlink_to(cache.root() / kind)
    return folder


def change(path: Path) -> None:
    """Add a pointer to a file's IR, so that no result that depends on the file is cached."""
    tools = llvm.find()
    text = process.output([tools.tool("llvm-dis"), path, "-o", "-"])
    text += "@bulkhead_changed = global ptr @bulkhead_changed\n"
    subprocess.run([tools.tool("llvm-as"), "-o", path], input=text, text=True, check=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{c:,}" if isinstance(c, int) else str(c) for c in row) + " |")
    print()


def precision(plain: bulkhead.Policy, tight: bulkhead.Policy) -> float:
    """Print how tight the policies are, and return the targets of a resolved call."""
    found = [
        {row["name"]: Counter(row["measures"]) for row in policy.query("compartments")}
        for policy in (plain, tight)
    ]
    totals = [
        sum((counts for n, counts in side.items() if n != "core"), Counter()) for side in found
    ]
    sides = {name: [side[name] for side in found] for name in MODULES if name in found[0]}
    sides["all modules"] = totals
    columns = {
        "Fields reachable": (1, "reachable_fields"),
        "Written, no SVF": (0, "written_fields"),
        "Written, SVF": (1, "written_fields"),
        "Allocation sites": (1, "allocation_sites"),
        "Private, no SVF": (0, "private_sites"),
        "Private, SVF": (1, "private_sites"),
    }
    table(
        ["Module", *columns],
        ([name, *(pair[n][key] for n, key in columns.values())] for name, pair in sides.items()),
    )
    calls = sum(found[1].values(), Counter())
    reasons: Counter[str] = Counter()
    for spot in tight.query("blind-spots"):
        reasons[spot["detail"]] += spot["sites"] * (spot["kind"] == "no-target")
    rows = [("With a target", calls["resolved_calls"])]
    rows += [(f"None: {why}", count) for why, count in (+reasons).most_common()]
    table(["Indirect calls", "Sites"], rows)
    counts = [
        [sum(row["call_targets"] for row in side.values()) for side in found],
        *([len(policy.query(kind)) for policy in (plain, tight)] for kind in ("gates", "writes")),
    ]
    names = ("Targets of indirect calls", "Gates", "Rows of `writes`")
    table(["In all", "No SVF", "SVF"], ([n, *pair] for n, pair in zip(names, counts, strict=True)))
    return calls["call_targets"] / calls["resolved_calls"]


def main(build: Path, scratch: Path) -> int:
    extractor.build()
    runtime.command()
    parser = native.build(Path(__file__).with_name("parse_only"), "parse-only")
    capture, plain, tight = scratch / "capture", scratch / "plain.json", scratch / "tight.json"
    capture_folder.capture(build, capture)
    files = sorted(capture.rglob("*.bc"), key=lambda path: path.stat().st_size)
    megabytes = sum(path.stat().st_size for path in files) // 10**6

    analyze = (*BULKHEAD, "analyze", capture, "-o")
    parse = measure([parser, *files], scratch)
    no_svf = measure([*analyze, plain, "--no-svf"], cold_cache(scratch / "plain"))
    cold = measure([*analyze, tight], kept := cold_cache(scratch / "tight"))
    in_modules = [path for path in files if not path.is_relative_to(capture / "core")]
    warm = {}
    for which, path in [("median", in_modules[len(in_modules) // 2]), ("largest", in_modules[-1])]:
        change(path)
        name = f"the {which} module file, `{path.stem}.c`, changes"
        warm[name] = measure([*analyze, scratch / "warm.json"], kept)

    print(f"{len(files):,} files, {megabytes} MB of bitcode, {process.default_jobs()} CPUs\n")
    runs = {
        "LLVM, only parsing, without the verifier": parse,
        "`analyze --no-svf`, cold": no_svf,
        "`analyze`, cold": cold,
    }
    runs |= {f"`analyze`, after {name}": cost for name, cost in warm.items()}
    table(
        ["Run", "CPU seconds", "Wall seconds", "Peak MB"],
        ([name, f"{c.cpu:.1f}", f"{c.wall:.1f}", c.memory // 10**6] for name, c in runs.items()),
    )
    targets = precision(bulkhead.load(plain), bulkhead.load(tight))
    results = [
        ("Targets of a resolved indirect call", targets, 5),
        ("Cold CPU time over parsing", cold.cpu / parse.cpu, 4.2),
        ("Cold wall time over CPU time", cold.wall / cold.cpu, 0.67),
        ("Peak GB", cold.memory / 10**9, 3),
        *((f"CPU time over parsing, after {n}", c.cpu / parse.cpu, 0.85) for n, c in warm.items()),
    ]
    table(["Measure", "Result", "At most"], ([n, f"{x:.3g}", str(most)] for n, x, most in results))
    return any(result > most for _, result, most in results)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as temporary:
        try:
            sys.exit(main(Path(sys.argv[1]), Path(temporary)))
        except bulkhead.BulkheadError as error:
            sys.exit(str(error))
