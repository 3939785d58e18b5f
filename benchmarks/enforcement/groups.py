"""What a program's groups cost for one request: `python -m enforcement.groups PATTERN`.

Runs the workloads whose names match, on Debian's kernel under QEMU. Prints the tables of
docs/programs-cost.md, and exits 1 if a limit is exceeded.
"""

import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

import debian_files
import real_programs
import tls
from bulkhead_kernel import vm
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process, scratch
from run import BULKHEAD, table

from . import events, guest
from .measurement import STEADY_CLOCK

#: The most that pkeys may add, as a share of the plain server's instructions.
MOST_ADDED = {"nginx": 0.01, "nginx, 1,000 keys": 0.05}
#: How many times as long Memcached has to take under mprotect as under pkeys.
LEAST_GAIN = 8
#: As in client.c and switches.c.
_WARM_UP, _TIMES = 20, 2000
_NGINX_WORKER = "$(cat /proc/$!/task/$!/children)"
_SERVE = """
rm -f socket; {server} &
until [ -S socket ] && [ -n "{process}" ]; do kill -0 $! || exit; sleep 0.2; done; sleep 1
./client {client} {process} && kill $! && wait; echo done
"""


class Cost(NamedTuple):
    """For one request."""

    #: The server's own, in the kernel too. The guest's clock counts them.
    instructions: float
    #: The whole machine's. The client's are alike in every run.
    events: dict[str, float]
    evictions: float

    def added(self, plain: "Cost") -> float:
        priced = (name for name in events.PRICES if name != "instructions")
        slow = sum(events.PRICES[n].cycles * (self.events[n] - plain.events[n]) for n in priced)
        return self.instructions - plain.instructions + slow


def _boot(work: Path, script: str) -> tuple[str, list[Counter[str]]]:
    out = bytearray()
    with scratch.folder() as apart, events.counting(apart) as (counting, seen):
        machine = vm.Guest(
            debian_files.kernel(),
            added=[work, *tls.OTHER_FILES],
            seconds=3600,
            qemu_arguments=[*counting, *STEADY_CLOCK, "-m", "2048"],
            modules=["kvm_amd"],
            # Otherwise copies use `rep movsb`, which the guest's clock counts by the byte.
            cpu="max,-erms,-fsrm",
        )
        steps = f"exec 2>&1; modprobe kvm_amd; cd {shlex.quote(str(work))}; {script}"
        if vm.run(machine, ["sh", "-c", steps], out.extend, out.extend):
            raise BulkheadError(f"The workload failed:\n{out.decode()}")
    return out.decode(), seen


def _runners(work: Path, policy: Path, backends: Sequence[str]) -> dict[str, str]:
    for backend in backends:
        options = ["--backend", backend, "--stats", "--pack", backend]
        process.output([*BULKHEAD, "run", policy, *options, "--", "./protected"], cwd=work)
    return {"plain": "./plain"} | {name: f"{name}/run ./protected" for name in backends}


def _serve(
    work: Path, runners: dict[str, str], arguments: str, client: str, requests: int, server: str
) -> dict[str, Cost]:
    guest.compile_("clang", "client.c", ["-static", "-lssl", "-lcrypto"], work / "client")
    steps = (
        _SERVE.format(server=f"{words} {arguments}", client=f"{client} {requests}", process=server)
        for words in runners.values()
    )
    output, seen = _boot(work, "".join(steps))
    costs = {}
    for name, text, counted in zip(runners, output.split("done\n"), seen, strict=False):
        # A worker starts with its master's count, and ends first.
        first, *others = map(int, re.findall(r"(\d+) evictions", text) or [0])
        evictions = (first - sum(others)) / (requests + _WARM_UP)
        each = {event: counted[event] / requests for event in events.PRICES}
        costs[name] = Cost(int(re.findall(r"ran (\d+)", text)[0]) / requests, each, evictions)
    return costs


def _nginx(keys: int, work: Path) -> dict[str, Cost]:
    """P-256 makes the cheapest handshake, and so the largest share."""
    for name in ("plain", "protected"):
        shutil.copy(tls.nginx(), work / name)
    tls.make_key(work, "p256")
    (work / "rules.toml").write_text(tls.RULES)
    (work / "conf").write_text(tls.configuration([("unix:socket", "p256")] * keys, has_master=True))
    process.output(
        [*BULKHEAD, "analyze", "plain", "--rules", "rules.toml", "-o", "policy"], cwd=work
    )
    runners = _runners(work, work / "policy", ("pkeys", "mprotect"))
    return _serve(work, runners, '-p "$PWD" -c conf -e stderr', f"tls {keys}", 200, _NGINX_WORKER)


def _memcached(rules: str, backends: Sequence[str], work: Path) -> dict[str, Cost]:
    program, policy = real_programs.protected(real_programs.MEMCACHED, rules)
    shutil.copy(program, work / "protected")
    shutil.copy(real_programs.plain(real_programs.MEMCACHED), work / "plain")
    return _serve(
        work, _runners(work, policy, backends), "-u root -s socket", "memcached 1", 1000, "$!"
    )


def _break_even(work: Path) -> None:
    (work / "rules.toml").write_text('[[group]]\nname = "key"\nobjects = ["secret"]\n')
    compile_: list[str | Path] = ["--", "clang-19", "-O2", guest.HERE / "switches.c", "-o"]
    process.output([*BULKHEAD, "cc", *compile_, "plain"], cwd=work)
    process.output(
        [*BULKHEAD, "analyze", "plain", "--rules", "rules.toml", "-o", "policy"], cwd=work
    )
    process.output([*BULKHEAD, "cc", "--policy", "policy", *compile_, "protected"], cwd=work)
    runners = _runners(work, work / "policy", ("pkeys", "smap", "mprotect"))
    _, seen = _boot(work, " && ".join(runners.values()))
    cycles = [sum(events.PRICES[n].cycles * c for n, c in part.items()) / _TIMES for part in seen]
    added = {
        name: (cycles[2 * index] - cycles[0], cycles[2 * index + 1] - cycles[1])
        for index, name in enumerate(runners)
        if index
    }
    rows = ([name, *map(round, costs)] for name, costs in added.items())
    table(["Added cycles", "A system call", "Opening and closing"], rows)
    (keys_call, keys_switch), (smap_call, smap_switch) = added["pkeys"], added["smap"]
    even = (smap_call - keys_call) / (keys_switch - smap_switch)
    print(f"smap breaks even with pkeys at {even:,.0f} openings for each system call.\n")


WORKLOADS: dict[str, Callable[[Path], dict[str, Cost]]] = {
    "nginx": partial(_nginx, 1),
    "nginx, 1,000 keys": partial(_nginx, 1000),
    "memcached": partial(_memcached, real_programs.ITEMS, ("pkeys", "smap", "mprotect")),
    "memcached, returns": partial(_memcached, real_programs.RETURNS, ("pkeys", "smap")),
}


def _report(name: str, costs: dict[str, Cost]) -> list[str]:
    plain, rows = costs["plain"], []
    shares = {backend: cost.added(plain) / plain.instructions for backend, cost in costs.items()}
    for backend, cost in costs.items():
        writes = sum(cost.events[n] - plain.events[n] for n in ("pkru_writes", "ac_writes"))
        counts = (writes, cost.evictions, cost.events["vm_exits"], cost.events["system_calls"])
        shown = (f"{count:,.1f}" for count in counts)
        rows.append([backend, round(cost.instructions), *shown, f"{shares[backend]:+,.2%}"])
    table(
        [name, "Instructions", "Key writes", "Evictions", "Exits", "System calls", "Added cycles"],
        rows,
    )
    over = [f"{name} under pkeys"] * (shares["pkeys"] > MOST_ADDED.get(name, float("inf")))
    if name == "memcached":
        gain = (1 + shares["mprotect"]) / (1 + shares["pkeys"])
        print(f"Memcached is {gain:.1f} times as fast under pkeys as under mprotect.\n")
        over += ["the gain of pkeys"] * (gain < LEAST_GAIN)
    return over


def main(pattern: str) -> int:
    print("Counted under emulation, for one request. The cycles are a model.\n")
    over = []
    for name in (name for name in (*WORKLOADS, "switches") if fnmatch(name, pattern)):
        with scratch.folder() as work:
            if name in WORKLOADS:
                over += _report(name, WORKLOADS[name](work))
            else:
                _break_even(work)
    print(f"Over their limits: {', '.join(over)}." if over else "All are within their limits.")
    return bool(over)


if __name__ == "__main__":
    try:
        if len(sys.argv) != 2:
            raise BulkheadError(__doc__)
        sys.exit(main(sys.argv[1]))
    except BulkheadError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
