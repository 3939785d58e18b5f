"""Measures the analysis of Debian's own kernel package: `python benchmarks/distribution.py`.

The package is unpacked into Bulkhead's cache, and never installed. Prints the tables of
docs/binaries.md, and exits 1 if a target is missed.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm, process
from run import BULKHEAD, Cost, measure, table
from spaces import dependencies, module_of

SAMPLES = (400, 1000, 2000)


def fetch() -> Path:
    """Return the unpacked package that `linux-image-amd64` depends on."""
    listing = process.output(["apt-cache", "depends", "linux-image-amd64"])
    package = re.findall(r"linux-image-\d\S+", listing)[0]

    def unpack(folder: Path) -> None:
        process.output(["apt-get", "download", package], cwd=folder)
        (archive,) = folder.glob("*.deb")
        process.output(["dpkg-deb", "-x", archive, folder])
        archive.unlink()

    return cache.folder("distribution", package, unpack)


def sample(needs: Mapping[str, Sequence[str]], count: int) -> set[str]:
    """Draw modules at random, each with those that it needs, until there are enough."""
    chosen: set[str] = set()
    for name in random.Random(0).sample(sorted(needs), len(needs)):
        if len(chosen) < count:
            chosen.update([name, *needs[name]])
    return chosen


def link(folder: Path, files: Sequence[Path]) -> Path:
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file)
    return folder


def survives_damage(files: Sequence[Path], scratch: Path) -> bool:
    """Say whether one module that is cut short is named, and left out on request."""
    victim = link(scratch / "damaged", files) / files[len(files) // 2].name
    content = victim.read_bytes()
    victim.unlink()
    victim.write_bytes(content[: len(content) // 2])
    command = [*BULKHEAD, "analyze", str(victim.parent), "-o", str(scratch / "damaged.json")]
    env = os.environ | {"BULKHEAD_CACHE": str(scratch / "all")}
    refused, skipped = (
        subprocess.run([*command, *more], env=env, capture_output=True, text=True, check=False)
        for more in ([], ["--skip-damaged"])
    )
    is_named = all(str(victim) in result.stderr for result in (refused, skipped))
    return is_named and (refused.returncode, skipped.returncode) == (2, 0)


def main(scratch: Path) -> int:
    root = fetch()
    (folder,), (image,) = root.glob("lib/modules/*"), root.glob("boot/vmlinuz-*")
    files, needs, tools = sorted(folder.rglob("*.ko")), dependencies(folder), llvm.find()
    policy, rows = scratch / "policy.json", list[Sequence[object]]()

    def record(title: str, given: Sequence[Path], cost: Cost, written: int = 0) -> Cost:
        size = sum(file.stat().st_size for file in given) // 10**6
        times = (f"{cost.cpu:.1f}", f"{cost.wall:.1f}")
        rows.append([title, len(given), size, *times, cost.memory // 10**6, written or ""])
        return cost

    def analyze(title: str, given: Sequence[Path], inputs: Sequence[Path], store: str) -> Cost:
        cost = measure([*BULKHEAD, "analyze", *inputs, "-o", policy], scratch / store)
        return record(title, given, cost, policy.stat().st_size // 10**6)

    for file in files:  # So that no run pays for the disk.
        file.read_bytes()
    listers = [
        record(
            f"`{' '.join(words)}`",
            files,
            measure([tools.tool(words[0]), *words[1:], *files], scratch),
        )
        for words in (["llvm-nm"], ["llvm-readobj", "-r"])
    ]
    smallest = min(files, key=lambda file: file.stat().st_size)
    start = analyze("`analyze`", [smallest], [smallest], "one")
    growth = []
    for count in SAMPLES:
        chosen = sample(needs, count)
        some = [file for file in files if module_of(file.name) in chosen]
        cost = analyze("`analyze`", some, [link(scratch / f"{count}", some)], f"cache{count}")
        growth.append((len(some), cost))
    whole = analyze("`analyze`", files, [folder], "all")
    is_valid = process.run([*BULKHEAD, "check", policy]).returncode == 0
    analyze("`analyze`, cached", files, [folder], "all")
    typed = analyze("`analyze`, with `vmlinuz`", files, [folder, image], "typed")

    print(f"{root.name}, {process.default_jobs()} CPUs\n")
    table(["Run", "Modules", "MB", "CPU seconds", "Wall seconds", "Peak MB", "Policy MB"], rows)
    share, first = growth[0][0] / len(files), growth[0][1]
    cpu, wall = sum(cost.cpu for cost in listers), sum(cost.wall for cost in listers)
    results = [
        ("CPU time over the two tools'", max(whole.cpu, typed.cpu) / cpu, 10),
        ("Wall time over the two tools'", max(whole.wall, typed.wall) / wall, 10),
        ("Peak GB", max(whole.memory, typed.memory) / 10**9, 3),
        (
            "CPU time for a module, all over 400",
            share * (whole.cpu - start.cpu) / (first.cpu - start.cpu),
            1.25,
        ),
        (
            "Memory for a module, all over 400",
            share * (whole.memory - start.memory) / (first.memory - start.memory),
            1.25,
        ),
    ]
    table(["Measure", "Result", "At most"], ([n, f"{x:.2f}", str(most)] for n, x, most in results))
    survives = survives_damage(files, scratch)
    print(f"The policy is valid: {is_valid}. A damaged module is named and skipped: {survives}.")
    return not (is_valid and survives) or any(result > most for _, result, most in results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as temporary:
        try:
            sys.exit(main(Path(temporary)))
        except BulkheadError as error:
            sys.exit(str(error))
