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


def in_each_mode(cli, folder, backend):
    """Return the words that run the plain program, and the protected one in both modes."""
    return {
        "plain": "./plain",
        "enforce": pack(cli, folder, backend),
        "audit": pack(cli, folder, backend, "./protected", "--mode", "audit"),
    }


def _script(folder, commands):
    steps = (
        f"echo '<<< {name}'; ({words}) 2>&1; echo \">>> $?\"\n" for name, words in commands.items()
    )
    return f"cd {shlex.quote(str(folder))}; ulimit -c 0\n{''.join(steps)}"


def _results(output, commands):
    found = re.findall(r"<<< ([^\n]+)\n(.*?)>>> (\d+)\n", output, re.DOTALL)
    assert len(found) == len(commands), output
    # Some shells say how a command ended.
    return {
        name: Result(int(status), text.replace("Segmentation fault\n", ""))
        for name, text, status in found
    }


def in_guest(machine, folder, commands, first="true"):
    script = f"ip link set lo up; {first}; {_script(folder, commands)}"
    return _results(guests.capture(machine, ["sh", "-c", script])[1], commands)


def run_all(folder, backend, commands, added=()):
    """Run some named shell commands in the folder, and return each one's result."""
    if backend != "mprotect":
        machine = vm.Guest(debian_files.kernel(), 2, [folder, *added], 900, modules=["kvm_amd"])
        return in_guest(machine, folder, commands, "modprobe kvm_amd")
    command = ["sh", "-c", _script(folder, commands)]
    return _results(
        subprocess.run(command, capture_output=True, text=True, timeout=300).stdout, commands
    )


def line_of(source, comment):
    lines = source.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
