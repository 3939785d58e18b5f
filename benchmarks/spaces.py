"""Compares ways of grouping: `python benchmarks/spaces.py MODULES_DIR POLICY`.

MODULES_DIR is an unpacked `lib/modules/RELEASE`, and POLICY is what `analyze` made of it. Imports
come from `llvm-nm` and dependencies from `depmod`. Prints the table of docs/spaces.md, and exits 1
if a target is missed.
"""

import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import strict_spaces
from bulkhead_analyzer import grouping
from bulkhead_analyzer.grouping import traffic
from bulkhead_analyzer.inputs.source import NAMESAKE
from bulkhead_policy import names, storage
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, Residence
from bulkhead_toolchain import llvm, process
from run import table

#: The paper's; all that Bulkhead has; and what the fewest classes leave.
KEYS = (13, 11, 8)
MOST_LEAVING, MOST_SPACES = 0.005, 1000

Pairs = Mapping[tuple[str, str], int]


def module_of(path: str) -> str:
    """Return the compartment that a module's file becomes."""
    name = names.module_name(Path(path).name)
    return NAMESAKE if name == CORE else name


def dependencies(folder: Path) -> dict[str, list[str]]:
    """Return `modules.dep`, which a package that is only unpacked does not have."""
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as scratch:
        copy = Path(scratch, "lib/modules", folder.resolve().name)
        copy.mkdir(parents=True)
        for name in ("kernel", "modules.order"):
            (copy / name).symlink_to(folder.resolve() / name)
        process.output([process.find("depmod"), "-b", scratch, copy.name])
        lines = [line.split(":") for line in (copy / "modules.dep").read_text().splitlines()]
    return {module_of(path): [*map(module_of, needed.split())] for path, needed in lines}


def imports(folder: Path, needs: Mapping[str, Sequence[str]]) -> Pairs:
    """Count the symbols that each module takes from each other."""
    files = [path.relative_to(folder) for path in folder.rglob("*.ko")]
    exports, taken = defaultdict(set), []
    for line in process.output(
        [llvm.find().tool("llvm-nm"), "-A", *files], cwd=folder
    ).splitlines():
        if " __ksymtab_" in line or " U " in line:
            module, symbol = module_of(line.partition(":")[0]), line.split()[-1]
            if " U " in line:
                taken.append((module, symbol))
            else:
                exports[module].add(symbol.removeprefix("__ksymtab_"))
    return Counter((a, b) for a, symbol in taken for b in needs[a] if symbol in exports[b])


def leaving(rows: Iterable[Residence], imported: Pairs, callbacks: Pairs) -> list[float]:
    """Return the shares of imports, callbacks and onward imports that leave the space."""
    held: dict[int, set[str]] = defaultdict(set)
    home: dict[str, set[str]] = {}
    for row in rows:
        held[row.space].add(row.compartment)
        if row.home:
            home[row.compartment] = held[row.space]
    callees = defaultdict(list)
    for (caller, callee), count in imported.items():
        callees[caller].append((callee, count))
    # A module that was called runs in its caller's space if it is there, and else at home.
    onward = [
        (c in home[a if b in home[a] else b], count) for a, b in imported for c, count in callees[b]
    ]
    first = ([(b in home[a], n) for (a, b), n in pairs.items()] for pairs in (imported, callbacks))
    return [
        sum(n for stays, n in calls if not stays) / max(1, sum(n for _, n in calls))
        for calls in (*first, onward)
    ]


def _strict(method: Callable[..., list[list[str]]], *arguments: object) -> list[Residence]:
    spaces = enumerate(method(*arguments))
    return [Residence(n, name, key, True) for n, space in spaces for key, name in enumerate(space)]


def main(folder: Path, path: Path) -> int:
    policy, needs = storage.load(path), dependencies(folder)
    imported = imports(folder, needs)
    callbacks = Counter(
        (gate.source, gate.target)
        for gate in policy.gates
        if gate.kind != "call" and CORE not in (gate.source, gate.target)
    )
    weights = traffic.weigh(imported, policy.gates, {})
    between = weights.between_modules()
    runs: list[tuple[str, int, Callable[[], Sequence[Residence]]]] = []
    for n in KEYS:
        runs += [
            ("`modules.dep` first fit", n, partial(_strict, strict_spaces.first_fit, needs, n)),
            ("Strict partition", n, partial(_strict, strict_spaces.partition, needs, between, n)),
            ("Bulkhead", n, partial(grouping.group, needs, weights, range(n))),
        ]
    runs.append(("The policy as given", len({r.key for r in policy.spaces}), lambda: policy.spaces))
    lines, missed = [], False
    for method, keys, run in runs:
        start, rows = time.process_time(), run()
        seconds, spaces = time.process_time() - start, len({row.space for row in rows})
        shares = leaving(rows, imported, callbacks)
        lines.append([keys, method, spaces, *(f"{x:.2%}" for x in shares), f"{seconds:.1f}"])
        if method == "Bulkhead" or rows is policy.spaces:
            missed |= shares[0] >= MOST_LEAVING or spaces > MOST_SPACES
    counts = (len(needs), sum(imported.values()), callbacks.total())
    print("{:,} modules, with {:,} imports and {:,} callback gates between them\n".format(*counts))
    table(["Keys", "Method", "Spaces", "Imports", "Callbacks", "Onward", "CPU seconds"], lines)
    return missed


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
    except BulkheadError as error:
        sys.exit(str(error))
