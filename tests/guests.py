"""Runs a script in a kernel with the monitor, on two CPUs."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from bulkhead_kernel import vm

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = [Path("/usr/sbin") / name for name in ("ip", "nft", "mke2fs")]
TOOLS = [*PROGRAMS, ROOT / "demo", ROOT / "tests/guest", ROOT / "tests/workloads"]
BLOB = "/etc/bulkhead/policy.blob"
# Until there are address spaces, a workload with many modules has some of them share keys.
_TROUBLE = re.compile(r"(?:BUG|WARNING|Oops|write denied|bulkhead): (?!no key is free).*")


class Run(NamedTuple):
    status: int
    output: str
    console: str
    log: list

    @property
    def trouble(self):
        """The exit status, the monitor's log and the kernel's complaints, for one comparison."""
        return self.status, self.log, _TROUBLE.findall(self.console)

    @property
    def counters(self):
        """What the script's last `bulkheadctl stats` said of each compartment."""
        rows = (json.loads(line) for line in self.output.splitlines() if line.startswith("{"))
        return {row["compartment"]: row for row in rows if row["kind"] == "compartment"}


NO_TROUBLE = (0, [], [])


def run(kernel, folder, script, added=(), **options):
    chunks, files = [], {"console": folder / "console", "audit_log": folder / "log"}
    guest = vm.Guest(kernel, 2, [*TOOLS, *added], **files, **options)
    status = vm.run(guest, ["sh", "-c", script], chunks.append, chunks.append)
    log = [json.loads(line) for line in files["audit_log"].read_text().splitlines()]
    return Run(status, b"".join(chunks).decode(), files["console"].read_text(), log)
