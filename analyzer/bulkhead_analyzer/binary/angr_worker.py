"""Recovers an image's control flow with angr, and follows code addresses through registers.

Usage: `python -m bulkhead_analyzer.binary.angr_worker IMAGE ANSWER`. It has a process to itself
because angr has global state, and takes seconds to import.
"""

import io
import logging
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import angr
import msgspec
from pyvex import expr, stmt

from .. import knowledge
from .linked import Image
from .recovered import Recovered, Use

Addresses = frozenset[int]
#: The addresses that each register may hold, by its offset in VEX's state.
Registers = dict[int, Addresses]

_NOTHING: Addresses = frozenset()
_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_PRESERVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_GENERAL = ("rax", "r10", "r11", *_ARGUMENTS, *_PRESERVED)
_FLAGS = ("cc_dep1", "cc_dep2", "cc_ndep", "rip")
_COPIES = ("Iop_32Uto64", "Iop_32Sto64", "Iop_64to32")


class _Flow:
    """A forward analysis over all blocks, which enters the module's own callees."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._project = angr.Project(
            io.BytesIO(image.content),
            main_opts={
                "backend": "blob",
                "arch": "amd64",
                "base_addr": image.base,
                "entry_point": image.starts[0],
            },
            auto_load_libs=False,
        )
        offsets = self._project.arch.registers
        self._arguments, self._preserved, self._general, self._flags = (
            [offsets[name][0] for name in names]
            for names in (_ARGUMENTS, _PRESERVED, _GENERAL, _FLAGS)
        )
        self._references: set[tuple[int, int, int]] = set()
        self._uses: set[Use] = set()
        self._entering: dict[int, Registers] = defaultdict(dict)
        self._work: set[int] = set()
        self._cfg = self._project.analyses.CFGFast(
            regions=[(image.base, image.stubs_end)],
            function_starts=[*image.starts, *image.imports],
            normalize=True,
            data_references=False,
        )
        nodes = self._cfg.graph.nodes
        self._nodes = {
            node.addr: node for node in nodes if node.addr < image.code_end and node.size
        }

    def _lose(self, *held: Addresses) -> None:
        self._uses.update(Use(address, "lost") for addresses in held for address in addresses)

    def _reach(self, address: int, registers: Registers) -> None:
        if address not in self._nodes:
            self._lose(*registers.values())
            return
        known = self._entering[address]
        for register, held in registers.items():
            if not held <= known.get(register, _NOTHING):
                known[register] = held | known.get(register, _NOTHING)
                self._work.add(address)

    def _branch(self, address: int, registers: Registers) -> None:
        name = self._image.imports.get(address)
        if name is None:
            self._reach(address, registers)
            return
        self._lose(*registers.values())
        if name not in knowledge.INDIRECT_THUNKS and name not in knowledge.RETURN_THUNKS:
            for position, register in enumerate(self._arguments):
                self._uses.update(
                    Use(a, "passed", position, name) for a in registers.get(register, ())
                )

    def _run(self, node: Any) -> None:
        block = self._project.factory.block(
            node.addr, size=node.size, opt_level=1, cross_insn_opt=False
        ).vex
        registers = dict(self._entering[node.addr])
        temporaries: dict[int, Addresses] = {}
        offsets: dict[int, int] = {}
        instruction = (node.addr, node.addr)

        def value(term: Any) -> Addresses:
            if isinstance(term, expr.RdTmp):
                return temporaries.get(term.tmp, _NOTHING)
            if isinstance(term, expr.Get):
                return registers.get(term.offset, _NOTHING)
            if isinstance(term, expr.Const) and isinstance(number := term.con.value, int):
                # A call stores the address of the next instruction.
                if self._image.base <= number < self._image.code_end and number != instruction[1]:
                    self._references.add((*instruction, number))
                    return frozenset([number])
                return _NOTHING
            if isinstance(term, expr.ITE):
                return value(term.iftrue) | value(term.iffalse)
            if isinstance(term, expr.Unop) and term.op in _COPIES:
                return value(term.args[0])
            parts = [value(part) for part in term.child_expressions]
            if not isinstance(term, expr.CCall) and "Cmp" not in getattr(term, "op", ""):
                self._lose(*parts)
            return _NOTHING

        for step in block.statements:
            if isinstance(step, stmt.IMark):
                instruction = (step.addr, step.addr + step.len)
            elif isinstance(step, stmt.WrTmp):
                temporaries[step.tmp] = value(step.data)
                if getattr(step.data, "op", "") == "Iop_Add64" and isinstance(
                    step.data.args[1], expr.Const
                ):
                    offsets[step.tmp] = (step.data.args[1].con.value + 2**63) % 2**64 - 2**63
            elif isinstance(step, stmt.Put) and step.offset in self._general:
                registers[step.offset] = value(step.data)
            elif isinstance(step, stmt.Put) and step.offset in self._flags:
                if step.offset != self._flags[-1]:
                    value(step.data)
            elif isinstance(step, stmt.Store):
                offset = offsets.get(getattr(step.addr, "tmp", -1), 0)
                self._uses.update(Use(address, "stored", offset) for address in value(step.data))
            elif isinstance(step, stmt.Exit):
                self._branch(step.dst.value, registers)
            elif not isinstance(step, stmt.AbiHint):
                self._lose(*map(value, step.expressions))
        self._leave(
            node,
            block,
            registers,
            value(block.next) if not isinstance(block.next, expr.Const) else _NOTHING,
        )

    def _leave(self, node: Any, block: Any, registers: Registers, called: Addresses) -> None:
        self._lose(called)
        is_direct = isinstance(block.next, expr.Const)
        if block.jumpkind == "Ijk_Call":
            kept = {n: held for n, held in registers.items() if n in self._preserved}
            passed = {n: held for n, held in registers.items() if n not in self._preserved}
            # `__fentry__` and its like change no register.
            is_neutral = (
                is_direct
                and self._image.imports.get(block.next.con.value) in knowledge.PROFILING_HOOKS
            )
            self._reach(node.addr + node.size, registers if is_neutral else kept)
            if not is_direct:
                self._lose(*passed.values())
            elif not is_neutral:
                self._branch(block.next.con.value, passed)
        elif block.jumpkind == "Ijk_Boring" and is_direct:
            self._branch(block.next.con.value, registers)
        else:
            self._lose(*registers.values())
            for successor in node.successors if block.jumpkind == "Ijk_Boring" else ():
                self._reach(successor.addr, registers)

    def solve(self) -> Recovered:
        self._work.update(self._nodes)
        while self._work:
            self._run(self._nodes[self._work.pop()])
        labels = {
            address
            for table in self._cfg.jump_tables.values()
            for address in table.resolved_targets
        }
        inside = sorted(a for a in labels if self._image.base <= a < self._image.code_end)
        return Recovered(sorted(self._references), inside, sorted(self._uses))


def main(image_path: str, answer_path: str) -> None:
    logging.disable(logging.CRITICAL)
    image = msgspec.msgpack.decode(Path(image_path).read_bytes(), type=Image)
    Path(answer_path).write_bytes(msgspec.json.encode(_Flow(image).solve()))


if __name__ == "__main__":
    main(*sys.argv[1:])
