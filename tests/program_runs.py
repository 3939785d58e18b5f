"""Builds small programs with `bulkhead cc`, and runs commands under each back end.

mprotect runs on this machine. The other two need more of a CPU, and run on Debian's kernel in QEMU.
"""

import re
import shlex
import subprocess
from typing import NamedTuple

import debian_files
import guests
from bulkhead_kernel import vm

SOURCES = guests.ROOT / "programs/tests/sources"
BACKENDS = ("mprotect", "pkeys", "smap")
DENIED = 128 + 11


class Result(NamedTuple):
    status: int
    #: With the errors.
    output: str


def build(cli, folder, source, rules, *flags):
    """Leave `plain`, `policy.json` and `protected` in the folder."""
    compiler = "clang++-19" if source.suffix == ".cpp" else "clang-19"
    words = ["--", compiler, "-O2", "-Wall", "-Werror", *flags, source, "-o"]
    (folder / "rules.toml").write_text(rules)
    cli.ok("cc", *words, "plain", cwd=folder)
    cli.ok("analyze", "plain", "--rules", "rules.toml", "-o", "policy.json", cwd=folder)
    cli.ok("cc", "--policy", "policy.json", *words, "protected", cwd=folder)
    return folder


def pack(cli, folder, backend, program="./protected", *options, policy="policy.json"):
    """Return the words that run the program."""
    name = re.sub(r"\W", "", backend + "".join(map(str, options)))[:60]
    cli.ok("run", policy, "--backend", backend, *options, "--pack", name, "--", program, cwd=folder)
    return shlex.join([f"{name}/run", str(program)])


def run_all(folder, backend, commands, added=(), seconds=300):
    """Run some named shell commands in the folder, and return each one's result."""
    script = f"cd {shlex.quote(str(folder))}; ulimit -c 0\n" + "".join(
        f"echo '<<< {name}'; ({command}) 2>&1; echo \">>> $?\"\n"
        for name, command in commands.items()
    )
    if backend == "mprotect":
        output = subprocess.run(
            ["sh", "-c", script], capture_output=True, text=True, timeout=seconds
        ).stdout
    else:
        machine = vm.Guest(debian_files.kernel(), 2, [folder, *added], seconds, modules=["kvm_amd"])
        output = guests.capture(
            machine, ["sh", "-c", f"ip link set lo up; modprobe kvm_amd; {script}"]
        )[1]
    found = re.findall(r"<<< ([^\n]+)\n(.*?)>>> (\d+)\n", output, re.DOTALL)
    assert len(found) == len(commands), output
    # Some shells say how a command ended.
    return {
        name: Result(int(status), text.replace("Segmentation fault\n", ""))
        for name, text, status in found
    }


def line_of(source, comment):
    lines = source.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
