"""What signed returns cost on an arm64 CPU that lacks them: `python -m enforcement.signing`.

Counts Memcached's signatures for one request, by scope and signer. Prints the table of
docs/arm64.md, and exits 1 if a limit is exceeded.
"""

import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import arm64
import real_programs
from bulkhead_kernel import vm
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process, scratch
from run import BULKHEAD, table

from . import guest
from .measurement import STEADY_CLOCK

#: The least and the most cycles of a trap, as Ostapishyn et al. measured on hardware.
TRAP = (434, 2170)
#: Their mean slowdowns. A request to the service core is taken to cost the same share of a trap.
PAPER = {"trap": 1.88, "core": 1.17}
#: The most signatures and checks for one request. Each is just above what docs/arm64.md has.
LIMITS = {"char": 82, "strong": 90, "all": 126}

_REQUESTS = 200
#: Threads that wake by the clock would count for more in the run that is not timed.
_SERVE = f"""
rm -f socket; {{}} -u root -s socket -o no_lru_maintainer,no_lru_crawler &
until [ -S socket ]; do kill -0 $! || exit; sleep 0.2; done; sleep 1
./client memcached 1 {_REQUESTS} $! && kill $! && wait; echo done
"""


def _run(work: Path, servers: list[str], is_timed: bool) -> list[str]:
    """The clock can follow the instructions only with one CPU, and the service core needs two."""
    machine = arm64.machine(arm64.WITHOUT_PAC, [work], 1 if is_timed else 2)
    machine = replace(machine, qemu_arguments=STEADY_CLOCK * is_timed)
    first = f"insmod {shlex.quote(str(arm64.module()))} {'' if is_timed else 'service_cpu=1'}"
    steps = f"exec 2>&1; echo root:x:0:0::/: >/etc/passwd; {first}; cd {shlex.quote(str(work))}"
    out = bytearray()
    if vm.run(
        machine, ["sh", "-c", steps + "".join(map(_SERVE.format, servers))], out.extend, out.extend
    ):
        raise BulkheadError(f"The workload failed:\n{out.decode()}")
    return out.decode().split("done\n")[:-1]


def _counts(text: str) -> tuple[float, float]:
    """Return the traps and the service core's answers."""
    before, after = (tuple(map(int, row)) for row in re.findall(r"counts (\d+) (\d+)", text))
    return (after[0] - before[0]) / _REQUESTS, (after[1] - before[1]) / _REQUESTS


def benchmark(work: Path) -> bool:
    compiler = arm64.compiler()
    process.output(
        [
            *compiler,
            "-O2",
            guest.HERE / "client.c",
            "-lssl",
            "-lcrypto",
            "-o",
            work / "client",
        ]
    )
    configure = (
        f"{real_programs.MEMCACHED.configure} --host=aarch64-linux-gnu ac_cv_c_endian=little"
    )
    recipe = real_programs.MEMCACHED._replace(configure=configure, compiler=tuple(compiler))
    for scope in LIMITS:
        program, policy = real_programs.protected(recipe, f'[returns]\nscope = "{scope}"\n')
        shutil.copy(program, work / scope)
    for signer in PAPER:
        options = ["--signer", signer, "--pack", signer]
        process.output([*BULKHEAD, "run", policy, *options, "--", "./all"], cwd=work)
    plain, *trapped = _run(work, ["./char", *(f"trap/run ./{scope}" for scope in LIMITS)], True)
    served = _run(work, [f"core/run ./{scope}" for scope in LIMITS], False)
    instructions = int(re.findall(r"ran (\d+)", plain)[0]) / _REQUESTS
    share, rows, over = (PAPER["core"] - 1) / (PAPER["trap"] - 1), [], []
    for scope, *texts in zip(LIMITS, trapped, served, strict=True):
        for signer, text in zip(PAPER, texts, strict=True):
            traps, answers = _counts(text)
            low, high = (1 + cycles * (traps + share * answers) / instructions for cycles in TRAP)
            rows.append(
                [
                    scope,
                    signer,
                    round(traps),
                    round(answers),
                    f"{low:.1f} to {high:.1f}",
                    str(PAPER[signer]),
                ]
            )
            over += [f"{scope} by {signer}"] * (traps + answers > LIMITS[scope])
    print(f"Counted under emulation, for one request of {instructions:,.0f} instructions:\n")
    table(["Scope", "Signer", "Traps", "Answers", "Modelled slowdown", "The paper's mean"], rows)
    print(f"Over their limits: {', '.join(over)}." if over else "All are within their limits.")
    return not over


if __name__ == "__main__":
    try:
        with scratch.folder() as folder:
            sys.exit(not benchmark(folder))
    except BulkheadError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
