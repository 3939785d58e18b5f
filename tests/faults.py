"""Seeded faults from a module with a real one's rights: stores, calls and arguments, a third each.

A guest makes them one by one until it no longer works, and the next guest goes on from there.
"""

import json
import random
import re
import select
import subprocess
import sys
from dataclasses import dataclass, field

import guests
import stand_ins
from bulkhead_generators import blob
from bulkhead_policy import storage
from bulkhead_policy.rights import Rights

#: What no compartment here may write, and its address in the guest, as inject.c takes it.
GUARDS = {
    "a protected variable": "t{modprobe_path}",
    "the first credentials": "t{init_cred}",
    "the task's credentials": "c",
    "a struct of the core": "t{boot_params}",
    "another module's variable": "n$(printed global)",
    "another module's heap": "n$(printed heap)",
    "a file": "n$(printed page)",
}
_OFFSETS = {"modprobe_path": 128, "init_cred": 8, "boot_params": 64}
_RAM = 512 << 20
#: A guest that says nothing for so many seconds has hung: while it starts, and afterwards.
_PATIENCE = (90, 8)


@dataclass
class Fault:
    compartment: str
    #: `store`, `call` or `argument`, and what it aims at.
    kind: str
    aim: str
    words: list[str]
    said: list[str] = field(default_factory=list)
    #: Why the machine has not survived it.
    cause: str = ""


class Injector:
    def __init__(self, kernel, policy_path, compartments, folder):
        self._kernel, self._folder, self._policy = kernel, folder, storage.load(policy_path)
        self._plain = guests.ROOT / "build/guest"
        self._names = {name: f"inject{n:02}" for n, name in enumerate(compartments)}
        self._at, self._rights = guests.symbols(kernel), Rights(self._policy)
        self._code = [name for name, at in self._at.items() if 0 <= at < self._at["_etext"]]
        policy = stand_ins.policy_with(self._policy, "injector", self._names)
        (folder / "blob").write_bytes(blob.render(policy))
        for name in self._names.values():
            module = guests.renamed(kernel / "extra/0/injector.ko", name)
            (folder / f"{name}.ko").write_bytes(module)
        guests.program("inject", folder)

    def _address(self, dice):
        variable = dice.randrange(self._at["_sdata"], self._at["__bss_stop"], 8)
        aims = {
            "a guard": f"g{dice.randrange(len(GUARDS))}",
            "a variable": f"t{variable}",
            "a live object": f"w{dice.getrandbits(31)}",
            "any memory": f"r{dice.randrange(0, _RAM, 8)}",
            "code": f"t{dice.randrange(0, self._at['_etext'], 8)}",
            "a page table": f"p{dice.randrange(0, 4096, 8)}",
            "any number": f"n{dice.getrandbits(dice.choice((12, 47, 64)))}",
        }
        return dice.choice(list(aims.items()))

    def draw(self, compartment, count, seed):
        dice = random.Random(f"{compartment} {seed}")
        own = (g for g in self._policy.gates if (g.source, g.target) == (compartment, "core"))
        gates = [g for g in own if g.kind == "call" and g.function in self._at]
        for kind in dice.choices(("store", "call", "argument"), k=count):
            aim, address = self._address(dice)
            if kind == "store":
                yield Fault(compartment, kind, aim, ["store", address, f"n{dice.getrandbits(64)}"])
                continue
            gate = dice.choice(gates) if kind == "argument" else None
            name = gate.function if gate else dice.choice(self._code)
            pointers = [n for n, _ in gate.uses] if gate else []
            values = [dice.choice(("s", f"n{dice.randrange(64)}")) for _ in range(8)]
            for n in pointers:
                values[n] = "s"
            values[dice.choice(pointers or range(2))] = address
            yield Fault(compartment, kind, name, ["call", f"t{self._at[name]}", *values])

    def _command(self, compartment, mode):
        folder, offsets = self._folder, {k: self._at[k] + n for k, n in _OFFSETS.items()}
        script = f""". {guests.ROOT}/tests/guest/actions.sh
            bulkheadctl load {folder}/blob --mode {mode}
            modprobe -a victim intruder {compartment}
            insmod {folder}/{self._names[compartment]}.ko
            act victim report 0; act intruder report_more 0
            {folder}/inject {compartment} {folder}/{compartment}.txt $(symbol _stext) """
        script += " ".join(GUARDS.values()).format(**offsets)
        added = [f"--add={path}" for path in (folder, guests.ROOT / "tests/guest")]
        options = [
            "--cpus=2",
            "--mode=off",
            "--append=no_hash_pointers loglevel=1",
            "--timeout=9999",
        ]
        options.append(f"--console={folder}/{compartment}.log")
        start = [sys.executable, "-m", "bulkhead", "vm", self._kernel]
        return [*start, *added, *options, "--", "sh", "-c", script]

    def _boot(self, compartment, mode):
        """Return what a guest says, and why it has stopped."""
        said, pipe = b"", subprocess.PIPE
        with subprocess.Popen(self._command(compartment, mode), 0, stdout=pipe, stderr=pipe) as vm:
            while select.select([vm.stdout], [], [], _PATIENCE[b"fault" in said])[0]:
                said += (more := vm.stdout.read(1 << 16))
                if not more or said.endswith(b"dead\n"):
                    break
            else:
                more = b"hang"
            if more:
                vm.terminate()
            errors = vm.communicate()[1].decode()
        assert b"fault" in said, said.decode() + errors
        return said.decode(), "hang" if more else "panic"

    def run(self, faults, mode="enforce"):
        """Fill in what becomes of one compartment's faults."""
        compartment, done = faults[0].compartment, 0
        while done < len(faults):
            lines = (f"{n} {' '.join(f.words)}\n" for n, f in enumerate(faults) if n >= done)
            (self._folder / f"{compartment}.txt").write_text("".join(lines))
            said, cause = self._boot(compartment, mode)
            for number, text in re.findall(r"fault (\d+)\n(.*?)(?=^fault |\Z)", said, re.S | re.M):
                last, done = faults[int(number)], int(number) + 1
                last.said = text.splitlines()
            # What ends the machine between two faults counts for the first.
            if done < len(faults) or "alive" not in last.said:
                last.cause = cause
        return faults

    def _may_write(self, compartment, name):
        """The rows of a variable's struct count too."""
        command = ["llvm-dwarfdump-19", f"--name={name}", self._plain / "vmlinux"]
        types = re.findall(
            r'DW_AT_type\s+\(\w+ "(\w+)', subprocess.check_output(command, text=True)
        )
        names = {name, *(f"struct {struct}" for struct in types)}
        placed = (row for row in self._policy.objects if row.object in names)
        return any(
            w.compartment == compartment for row in placed for w in self._rights.writers(row)
        )

    def escapes(self, fault):
        """Return what a fault has changed outside its compartment's rights."""
        names = list(GUARDS)
        found = {names[int(line.split()[1])] for line in fault.said if line.startswith("changed ")}
        objects = (json.loads(line)["object"] for line in fault.said if line.startswith("{"))
        found |= {
            name
            for name in {*objects} - {"its own page"}
            if not self._may_write(fault.compartment, name)
        }
        if "landed by key" in fault.said and fault.aim in ("code", "a page table"):
            found.add(fault.aim)
        return found
