"""Runs a script in a kernel with the monitor, on two CPUs."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from bulkhead_generators import blob
from bulkhead_kernel import requirements, vm
from bulkhead_policy import storage

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = [Path("/usr/sbin") / name for name in ("ip", "nft", "mke2fs")]
SETPRIV = Path("/usr/bin/setpriv")
TOOLS = [*PROGRAMS, ROOT / "demo", ROOT / "tests/guest", ROOT / "tests/workloads"]
#: The back end of the demo's enforcing kernel. `make test-pku` runs the same tests with the other.
BACKEND = os.environ.get("BULKHEAD_TEST_BACKEND", "pks")
IS_PKU = BACKEND == "pku"
REGISTER, WRITE_OF_RIGHTS = ("PKRU", "wrpkru") if IS_PKU else ("PKRS", "wrmsr")
#: Its rules. `make test-returns` gives some.
RULES = os.environ.get("BULKHEAD_TEST_RULES")
CHOICES = ("--backend", BACKEND, *(("--rules", Path(RULES).resolve()) if RULES else ()))
#: That kernel, its policy, and the command that derives it.
_SUFFIX = "-pku" * IS_PKU + "-ruled" * bool(RULES)
ENFORCING, POLICY = ROOT / f"build/enforcing{_SUFFIX}", ROOT / f"build/guest{_SUFFIX}.json"
ANALYZE = ("analyze", "--backend", BACKEND, ROOT / "build/guest")
BLOB = "/etc/bulkhead/policy.blob"
_NEWS = (
    r"loaded |returns in modules|a policy rules out running guests|\w+ is now (?:in |unfenced)|\{"
)
_TROUBLE = re.compile(rf"(?:BUG|WARNING|Oops|write denied|bulkhead): (?!{_NEWS}).*")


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

    @property
    def compartments(self):
        """The key and the home of each one in the script's last `bulkheadctl status`."""
        rows = re.findall(r"compartment (\w+): key (\d+), rights \w+, home (\d+)", self._status)
        return {name: (int(key), int(home)) for name, key, home in rows}

    @property
    def spaces(self):
        """The compartments in each space there."""
        rows = re.findall(r"space (\d+): root \w+, holds(.*)", self._status)
        return {int(number): names.split() for number, names in rows}

    @property
    def _status(self):
        return self.output.rpartition("mode: ")[2]

    @property
    def attempts(self):
        """The outcome and the log records of each `try` of tests/guest/actions.sh."""
        found = {}
        for line in self.output.splitlines():
            if said := re.fullmatch(r"(\w+) (done|failed)", line):
                found[said[1]] = (said[2], records := [])
            elif line.startswith("{"):
                records.append(json.loads(line))
        return found


NO_TROUBLE = (0, [], [])


def capture(guest, command):
    """Return the status, and the output with the errors after it: the two arrive in any order."""
    output, errors = bytearray(), bytearray()
    status = vm.run(guest, command, output.extend, errors.extend)
    return status, (output + errors).decode()


def run(kernel, folder, script, added=(), cpus=2, **options):
    files = {"console": folder / "console", "audit_log": folder / "log"}
    if requirements.backend_of(kernel) == "pku":
        options.setdefault("cpu", "max,-pks")
    guest = vm.Guest(kernel, cpus, [*TOOLS, *added], **files, **options)
    status, output = capture(guest, ["sh", "-c", script])
    log = [json.loads(line) for line in files["audit_log"].read_text().splitlines()]
    return Run(status, output, files["console"].read_text(), log)


def ruled_policy(cli, rules, folder, *options):
    """Return the guest's policy under these rules, and save it in the folder as `blob`."""
    (folder / "rules.toml").write_text(rules)
    options += ("--rules", folder / "rules.toml", "-o", folder / "json")
    cli.ok(*ANALYZE, *options)
    policy = storage.load(folder / "json")
    (folder / "blob").write_bytes(blob.render(policy))
    return policy


def renamed(module, name):
    """Return a module under another name of the same length."""
    assert len(name) == len(module.stem)
    return module.read_bytes().replace(module.stem.encode(), name.encode())


def instructions(kernel, first, last):
    """Return the instructions from one symbol up to another, by their distance from `_stext`."""
    rows = map(str.split, (kernel / "System.map").read_text().splitlines())
    at = {name: int(value, 16) for value, _, name in rows}
    limits = (f"--start-address={at[first]}", f"--stop-address={at[last]}")
    command = ["objdump", "-d", "--no-show-raw-insn", *limits, kernel / "vmlinux"]
    found = re.findall(r"^(\w{16}):\t(\S+)", subprocess.check_output(command, text=True), re.M)
    return {int(address, 16) - at["_stext"]: name for address, name in found}


def program(name, folder):
    """Build one of tests/guest/programs, to be added to a guest."""
    source = ROOT / f"tests/guest/programs/{name}.c"
    flags = ["-O2", "-Wall", "-Werror", "-static", "-pthread"]
    subprocess.run(["gcc", *flags, source, "-o", folder / name], check=True)
    return folder / name


def symbols(kernel):
    """Return each symbol's distance from `_stext`."""
    rows = map(str.split, (kernel / "System.map").read_text().splitlines())
    addresses = {name: int(value, 16) for value, _, name in rows}
    return {name: address - addresses["_stext"] for name, address in addresses.items()}


def offset(binary, struct, member):
    text = subprocess.check_output(["pahole", "-C", struct, binary], text=True)
    return int(re.search(rf"\b{member};\s+/\*\s+(\d+)", text)[1])
