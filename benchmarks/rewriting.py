"""Measures `scan` and `rewrite` on kernels: `python benchmarks/rewriting.py FOLDER...`.

A folder is a kernel build or a distribution's modules, uncompressed. Prints the figures of
docs/rewriting.md, and each hit that stays. Exits 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bulkhead_rewriter import areas, elf, profiles
from bulkhead_rewriter.rewrite import Finding, rewrite_file
from bulkhead_rewriter.scan import kernel_files

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import stray_bytes  # type: ignore[import-not-found]


def timed(*command: str) -> tuple[str, float]:
    """Return a command's output and CPU time."""
    before = sum(os.times()[2:4])
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    return output, sum(os.times()[2:4]) - before


def measure_scan(folder: Path) -> bool:
    output, ours = timed(sys.executable, "-m", "bulkhead", "scan", "--json", str(folder))
    rows, theirs, disagreements = json.loads(output), 0.0, 0
    for path in kernel_files(folder):
        own = [row for row in rows if row["file"] == str(path)]
        found = {(row["section"], row["offset"], row["instruction"]) for row in own}
        intended = {(row["section"], row["offset"]) for row in own if row["intended"]}
        listing, seconds = timed(*stray_bytes.disassembly(path))
        theirs += seconds
        wrong = found ^ stray_bytes.searched(path), intended ^ stray_bytes.listed(path, listing)
        if any(wrong):
            print(f"  {path}: the search or objdump disagrees on {wrong}")
            disagreements += 1
    count = sum(row["intended"] for row in rows)
    print(f"  {count:,} intended and {len(rows) - count:,} unintended hits")
    print(f"  {disagreements} files on which the byte search or objdump disagrees")
    print(f"  scan {ours:.1f} s, objdump -d {theirs:.1f} s: {ours / theirs:.3f} of its CPU time")
    # On a few files, starting Python takes most of the time.
    return not disagreements and ours <= max(theirs / 5, 2)


def measure_rewrite(folder: Path) -> bool:
    findings: list[Finding] = []
    profile, size, added, growth, still, start = (
        profiles.load("pks"),
        0,
        0,
        0,
        0,
        time.process_time(),
    )
    with tempfile.TemporaryDirectory() as scratch:
        for path in kernel_files(folder):
            new = Path(scratch, "new")
            outcome = rewrite_file(path, new, profile, drop_signature=True)
            findings += outcome.findings
            size += sum(area.section.size for area in areas.find(elf.Elf(path.read_bytes())))
            added, growth = added + outcome.added, growth + outcome.growth
            if outcome.findings:
                still += len(stray_bytes.searched(new)) - len(stray_bytes.listed(new))
    left = [finding for finding in findings if not finding.method]
    for finding in left:
        print(f"  {finding.hit.file}: {finding.hit.symbol}: {finding.reason}")
    latent = sum(finding.hit.latent for finding in findings)
    print(f"  removed {len(findings) - len(left):,} of {len(findings):,}, {latent} of them latent")
    print(f"  {dict(Counter(finding.method for finding in findings if finding.method))}")
    print(f"  {still} unintended hits left by the byte search and objdump")
    print(
        f"  {added:,} bytes of new code; text grew by {growth:,} of {size:,}: {growth / size:.4%}"
    )
    print(f"  {time.process_time() - start:.0f} s of CPU time")
    return max(len(left), still) <= len(findings) / 100 and growth < size / 1000


def main() -> None:
    met = True
    for folder in map(Path, sys.argv[1:]):
        print(f"{folder}: {len(kernel_files(folder)):,} files")
        met &= measure_scan(folder) & measure_rewrite(folder)
    sys.exit(not met)


if __name__ == "__main__":
    main()
