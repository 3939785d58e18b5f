"""The edits that might remove a hit, cheapest first. Nothing here checks that one is right.

No edit shifts other code, and every return address and entry stays as it was.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from iced_x86 import Code, FlowControl, Instruction, Mnemonic

from . import liveness, variants, views
from .assembly import JUMP_SIZE, Assembled, Op, assemble, decode, far_reaching, jump_to
from .flow import ENDS_RUN, Flow
from .orc import Orc
from .profiles import REACH
from .program import INT3, Patch, Program
from .space import Space
from .tables import Site, Tables

METHODS = ("encoding", "register", "order", "target", "padding", "stub", "trampoline")
#: How many instructions on each side of a hit an edit may take in.
_NEIGHBOURS = 4
_USER_RED_ZONE = 128
_SHORT_REACH = 120
#: A distance that changes each byte of a displacement.
_FAR = 0x01111111
_MOVABLE = (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH, *ENDS_RUN)

Window = Sequence[Op]


@dataclass(frozen=True)
class Edit:
    #: One of `METHODS`.
    method: str
    #: What takes the place of the old instructions, with the same length.
    site: Assembled
    #: What goes into free space.
    outside: Assembled | None = None
    #: Unchanged code that the proof has to follow.
    through: range = range(0)
    #: A jump label, as it was and as it will be. `site` is its jump, which the file may not hold.
    label: tuple[Site, Site] | None = None
    #: Rows that name the stub's jump in place of the call to it, as they were and as they will be.
    handed_on: Sequence[tuple[Site, Site]] = ()


def _size(window: Window) -> int:
    return window[-1].instruction.next_ip - window[0].origin


def _is_nop(op: Op) -> bool:
    return bool(op.instruction.mnemonic == Mnemonic.NOP) and not op.relocations


def _is_short(op: Op) -> bool:
    return bool(op.instruction.is_jmp_short or op.instruction.is_jcc_short)


def _separator(origin: int) -> Op:
    """After `0f 01`, a one-byte NOP would make an `lgdt`."""
    return Op(Instruction.create(Code.NOPW), origin)


class Proposer:
    def __init__(
        self, program: Program, tables: Tables, flow: Flow, orc: Orc, hits: views.Views
    ) -> None:
        self._program, self._tables, self._flow = program, tables, flow
        self._orc, self._views = orc, hits
        self.space, self.live = Space(program, flow), liveness.Liveness(program, flow, tables)
        self.red_zone = 0 if program.file.is_kernel or program.file.is_module else _USER_RED_ZONE

    def holder(self, address: int) -> Op | None:
        """Return the instruction that a byte belongs to."""
        starts = range(address, address - REACH, -1)
        start = next(filter(self._flow.is_start, starts), None)
        op = None if start is None else decode(self._program, start)
        return op if op and address < op.instruction.next_ip else None

    def obstacle(self, op: Op) -> str | None:
        """Return why an instruction cannot move."""
        instruction = op.instruction
        if pin := self._flow.pin_at(op.origin, instruction.next_ip):
            return pin.reason
        if instruction.is_call_near or instruction.is_call_near_indirect:
            return "a call must keep its return address"
        is_special = instruction.is_privileged or instruction.mnemonic == Mnemonic.ENDBR64
        if is_special or instruction.flow_control not in _MOVABLE:
            return "a system instruction must keep its place"
        return self._flow.doubt(op.origin)

    def _is_entered(self, start: int, end: int) -> bool:
        return not self._flow.entries.isdisjoint(range(start + 1, end))

    def _windows(self, op: Op) -> list[Window]:
        """Return the runs of instructions around one that are entered only at their start."""
        if self.obstacle(op) or self._is_entered(op.origin, op.instruction.next_ip):
            return []
        block, before, after = self._program.block(op.origin), [op], [op]
        while len(before) <= _NEIGHBOURS and before[0].origin > block.start:
            other = self.holder(before[0].origin - 1)
            if not other or not self._joins(other, before[0]):
                break
            before.insert(0, other)
        while len(after) <= _NEIGHBOURS and self._flow.is_start(after[-1].instruction.next_ip):
            other = decode(self._program, after[-1].instruction.next_ip)
            if (
                not other
                or other.instruction.next_ip > block.end
                or not self._joins(after[-1], other)
            ):
                break
            after.append(other)
        windows = [
            [*before[first:-1], *after[:count]]
            for first in range(len(before))
            for count in range(1, len(after) + 1)
        ]
        return sorted(windows, key=_size)

    def _joins(self, first: Op, second: Op) -> bool:
        return (
            first.instruction.next_ip == second.origin
            and first.instruction.flow_control not in ENDS_RUN
            and not self._is_entered(first.origin, second.instruction.next_ip)
            and not (self.obstacle(first) or self.obstacle(second))
        )

    def _may_change(self, op: Op) -> bool:
        return all(site.rule == "free" for site in self._tables.at(op.origin))

    def _is_steady(self, window: Window) -> bool:
        """Return whether the instructions can shift without a change to any unwinding data."""
        return (
            all(map(self._may_change, window))
            and not any(liveness.effect(op.instruction).writes & liveness.STACK for op in window)
            and len({self._orc.state(op.origin) for op in window}) == 1
        )

    def _in_place(self, method: str, window: Window, body: Sequence[Op]) -> Iterator[Edit]:
        done = assemble(self._program, body, window[0].origin)
        if done and len(done.patch.code) <= _size(window):
            code = done.patch.code + views.nops(_size(window) - len(done.patch.code))
            yield Edit(method, done._replace(patch=done.patch._replace(code=code)))

    def _is_redirectable(self, op: Op, but_for: Sequence[Site] = ()) -> bool:
        pin = self._flow.pin_at(op.origin, op.instruction.next_ip)
        return (
            (not pin or pin.redirectable)
            and all(
                site.rule != "movable" or site in but_for for site in self._tables.at(op.origin)
            )
            and not self._is_entered(op.origin, op.instruction.next_ip)
            and not self._flow.doubt(op.origin)
        )

    def _encodings(self, op: Op) -> Iterator[Edit]:
        if self._is_redirectable(op):
            for other in variants.encodings(op):
                done = assemble(self._program, [other], op.origin)
                if done and done.patch.end == op.instruction.next_ip:
                    yield Edit("encoding", done)

    def _registers(self, op: Op, windows: list[Window]) -> Iterator[Edit]:
        """Give another register to a value that lives only inside a window."""
        reads, _, writes = liveness.effect(op.instruction)
        for old in (each for each in variants.SCRATCH if liveness.BITS[each] & (reads | writes)):
            for window in filter(self._is_steady, windows):
                busy = self.live.at(window[0].origin) | self.live.at(window[-1].instruction.next_ip)
                if busy & liveness.BITS[old]:
                    continue
                for each in window:
                    busy |= liveness.effect(each.instruction).writes
                for new in (each for each in variants.SCRATCH if not liveness.BITS[each] & busy):
                    body = [variants.renamed(each, old, new) for each in window]
                    yield from self._in_place("register", window, body)
                break

    def _orders(self, windows: list[Window]) -> Iterator[Edit]:
        for window in windows:
            if len(window) == 2 and self._is_steady(window):
                first, second = (liveness.effect(op.instruction) for op in window)
                clash = first.writes & second.reads or second.writes & first.reads
                if not clash and all(
                    op.instruction.flow_control == FlowControl.NEXT for op in window
                ):
                    yield from self._in_place("order", window, window[::-1])

    def _targets(self, op: Op) -> Iterator[Edit]:
        """Jump past a NOP or a jump at the target."""
        target = op.instruction.near_branch_target
        if not self._flow.is_start(target) or op.relocations or self.obstacle(op):
            return
        there = decode(self._program, target)
        if not there or there.relocations or self.obstacle(there) or self._tables.at(target):
            return
        if _is_nop(there) or there.instruction.is_jmp_short_or_near:
            onward = there.instruction.near_branch_target or there.instruction.next_ip
            for edit in self._in_place("target", [op], [op.changed(near_branch64=onward)]):
                yield replace(edit, through=range(target, there.instruction.next_ip))

    def _splits(self, op: Op) -> Iterator[list[Op]]:
        """Yield sequences for one instruction: those that save no register come first."""
        if not self._may_change(op):
            return
        yield from ([other] for other in variants.encodings(op))
        yield from variants.without_scratch(op)
        live, (reads, _, writes) = self.live.at(op.origin), liveness.effect(op.instruction)
        dead = [each for each in variants.SCRATCH if not liveness.BITS[each] & live]
        spare = [
            e for e in variants.SCRATCH if not liveness.BITS[e] & (reads | writes) and e not in dead
        ]
        has_stack = self.red_zone or (
            self._flow.in_function(op.origin) and op.origin not in self.space.entry_code
        )
        goes_on = op.instruction.flow_control == FlowControl.NEXT
        spare = spare[:2] if has_stack and goes_on else []

        def using(*scratch: Any) -> Iterator[list[Op]]:
            saved = [each for each in scratch if each not in dead]
            for ops in variants.splits(op, scratch):
                yield variants.saving(ops, saved, self.red_zone) if saved else ops

        for register in dead[:2]:
            yield from using(register)
        # A return without a call would break a program's shadow stack.
        if goes_on or (has_stack and not self.red_zone):
            yield from variants.biased(op)
        for register in spare:
            yield from using(register)
        if len(dead + spare) > 1:
            yield from using(*(dead + spare)[:2])

    def _bodies(self, op: Op, window: Window) -> Iterator[list[Op]]:
        """Yield the window as it is, with gaps around one instruction, and with that one split."""
        index = next(index for index, each in enumerate(window) if each.origin == op.origin)
        head, tail, gap = list(window[:index]), list(window[index + 1 :]), _separator(op.origin)
        last = _separator(op.instruction.next_ip)
        yield [*head, op, *tail]
        if op.instruction.flow_control not in ENDS_RUN:
            yield [*head, op, last, *tail]
        yield [*head, gap, op, *tail]
        for split in self._splits(op):
            yield [*head, *split, *tail]
            if tail:
                yield [*head, *split, last, *tail]

    def _paddings(self, op: Op, windows: list[Window]) -> Iterator[Edit]:
        """Use the bytes of NOPs that are in the code already."""
        padded = [
            window for window in windows if any(map(_is_nop, window)) and self._is_steady(window)
        ]
        for window in padded[-1:]:
            working = [each for each in window if each is op or not _is_nop(each)]
            for body in self._bodies(op, working):
                if not any(each.depth for each in body):
                    yield from self._in_place("padding", window, body)

    def _outside(self, body: Sequence[Op], near: int) -> Iterator[Assembled]:
        """Yield instructions in some free places, unless they hold a hit wherever they are."""
        here, there = (assemble(self._program, body, near + far) for far in (0, _FAR))
        if not here or not there:
            return
        hits = {hit._replace(address=hit.address + _FAR) for hit in self._views.search(here.patch)}
        if hits and not hits.isdisjoint(self._views.search(there.patch)):
            return
        for place in self.space.places(near, len(here.patch.code)):
            done = assemble(self._program, body, place)
            if done and len(done.patch.code) == len(here.patch.code):
                yield done

    def _stubs(self, op: Op, is_last_resort: bool = False) -> Iterator[Edit]:
        """Branch by way of one more jump."""
        instruction, target = op.instruction, op.instruction.near_branch_target
        is_near = instruction.is_call_near or instruction.is_jmp_near or instruction.is_jcc_near
        is_near |= is_last_resort and _is_short(op)
        # A branch within an alternative's replacement is copied with it, and is not adjusted.
        is_fixed = any(
            site.is_placeholder
            or (site.target and 0 <= target - site.target <= site.replacement_length)
            for site in self._tables.replaced_from(op.origin, instruction.next_ip)
        )
        rows = [s for s in self._tables.at(op.origin) if s.table.takes_jumps]
        rows *= instruction.is_call_near
        if is_near and not is_fixed and self._is_redirectable(op, rows):
            onward = replace(jump_to(target, target), relocations=op.relocations)
            for stub in self._outside([onward], op.origin):
                branch = replace(op.changed(near_branch64=stub.patch.address), relocations={})
                site = assemble(self._program, [replace(branch, is_main=not rows)], op.origin)
                if site and site.patch.end == instruction.next_ip:
                    moved = (replace(s, address=stub.patch.address, length=JUMP_SIZE) for s in rows)
                    yield Edit("stub", site, stub, handed_on=list(zip(rows, moved, strict=True)))

    def _call_stubs(self, op: Op) -> Iterator[Edit]:
        """Replace a call through memory by a call, with the same end, to a jump through it."""
        instruction, size = op.instruction, op.instruction.len
        is_free = not self._flow.pin_at(op.origin, instruction.next_ip) and self._is_redirectable(
            op
        )
        if not instruction.is_call_near_indirect or size < JUMP_SIZE or not is_free:
            return
        onward = variants.after_call(op)
        pushing = () if self.red_zone else variants.biased(replace(onward, depth=0))
        for body in ([onward], *([replace(e, depth=e.depth + 8) for e in ops] for ops in pushing)):
            for stub in self._outside(body, op.origin):
                call = Op(
                    Instruction.create_branch(Code.CALL_REL32_64, stub.patch.address), op.origin
                )
                if site := assemble(self._program, [call], instruction.next_ip - JUMP_SIZE):
                    code = views.nops(size - JUMP_SIZE) + site.patch.code
                    yield Edit("stub", Assembled(Patch(op.origin, code, {}), []), stub)

    def _label_stubs(self, site: Site) -> Iterator[Edit]:
        program, target = self._program, site.target
        if not target or site.length != JUMP_SIZE:
            return
        if program.file.is_linked or program.block_at(target) is program.block(site.address):
            for stub in self._outside([jump_to(target, target)], site.address):
                moved = replace(site, target=stub.patch.address)
                patch = Patch(site.address, views.jump(moved), {})
                yield Edit("stub", Assembled(patch, []), stub, label=(site, moved))

    def _trampolines(self, op: Op, windows: list[Window], room: int = JUMP_SIZE) -> Iterator[Edit]:
        roomy = (window for window in windows if _size(window) >= room)
        for window in islice(roomy, 6):
            start, end = window[0].origin, window[-1].instruction.next_ip
            back = [] if window[-1].instruction.flow_control in ENDS_RUN else [jump_to(end, end)]
            for body in self._bodies(op, window):
                ops = [*map(far_reaching, body), *back]
                for outside in self._outside(ops, start):
                    site = assemble(self._program, [jump_to(outside.patch.address, start)], start)
                    if site:
                        patch = site.patch._replace(code=site.patch.code.ljust(end - start, INT3))
                        yield Edit("trampoline", Assembled(patch, []), outside)

    def edits(self, start: int, end: int) -> Iterator[Edit]:
        """Yield edits to the instructions that hold a range of bytes."""
        found = {op.origin: op for op in map(self.holder, range(start, end)) if op}
        windows = [(op, self._windows(op)) for op in found.values()]
        sites = list(self._tables.overlapping(start, end))
        # Linux adjusts a replacement that is one call or jump, and no other branch.
        replacements = [
            decode(self._program, site.target)
            for site in sites
            if site.target and site.replacement_length == JUMP_SIZE
        ]
        for op in found.values():
            yield from self._encodings(op)
        for op, around in windows:
            yield from self._registers(op, around)
        for _, around in windows:
            yield from self._orders(around)
        for op in found.values():
            yield from self._targets(op)
        for op, around in windows:
            yield from self._paddings(op, around)
        for op in filter(None, (*found.values(), *replacements)):
            yield from self._stubs(op)
            yield from self._call_stubs(op)
        for site in sites:
            if site.table.kind == "jump":
                yield from self._label_stubs(site)
        for op, around in windows:
            yield from self._trampolines(op, around)
        for op in filter(_is_short, found.values()):
            yield from self._stubs(op, is_last_resort=True)

    def clearings(self, address: int) -> Iterator[Edit]:
        """Yield edits that leave room for a stub where the short branch at an address reaches."""
        branch = self.holder(address)
        if not branch or not _is_short(branch):
            return
        starts = range(branch.origin - _SHORT_REACH, branch.origin + _SHORT_REACH - 2 * JUMP_SIZE)
        for start in sorted(filter(self._flow.is_start, starts), key=lambda s: abs(s - address)):
            if op := decode(self._program, start):
                windows = [w for w in self._windows(op) if w[0].origin == start]
                yield from islice(self._trampolines(op, windows, 2 * JUMP_SIZE + 1), _NEIGHBOURS)
