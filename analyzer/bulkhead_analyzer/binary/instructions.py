"""What only instructions show: indirect calls, jump tables, and addresses with no relocation."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from iced_x86 import Decoder, FlowControl, OpKind

from .. import knowledge
from .references import Reference, References, offset_of, place, section_of

# Matches overlap, since one may start in the middle of another instruction.
_RIP_RELATIVE_LEA = re.compile(
    rb"\x8d(?<=[\x48\x4c].)(?=[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]....)", re.S
)
#: `jmp *TABLE(,%reg,8)`, or the `mov` that loads the target for a retpoline, up to the table.
_INDEXED = re.compile(
    rb"(?:\xff\x24|[\x48-\x4f]\x8b[\x04\x0c\x14\x1c\x24\x2c\x34\x3c])[\xc5\xcd\xd5\xdd\xe5\xed\xf5\xfd]\Z"
)
_JUMP = 0xFF
_POINTER = 8


def unrelocated(found: References) -> Iterator[Reference]:
    """Yield the functions whose address is taken relative to `rip`, within their own section."""
    for number in sorted(found.code):
        code = found.file.content(found.file.sections[number])
        for match in _RIP_RELATIVE_LEA.finditer(code):
            field = match.end() + 1
            distance = int.from_bytes(code[field : field + 4], "little", signed=True)
            if distance and (target := place(number, field + 4) + distance) in found.at:
                yield Reference(place(number, field), target)


def _indexes(found: References, origin: int, first_target: int) -> bool:
    """Say whether an instruction jumps through a table, or loads a label from it."""
    end = found.file.sections[section_of(origin)].offset + offset_of(origin)
    match = _INDEXED.search(found.file.data[end - 4 : end])
    is_label = found.holder(first_target) not in (None, first_target)
    return match is not None and (match[0][0] == _JUMP or is_label)


def code_tables(found: References) -> Iterator[tuple[list[int], list[Reference]]]:
    """Yield each table of code addresses that is no variable and that only code refers to.

    It comes as those places in the code, and its slots. It ends at the next thing referred to.
    """
    pointers = {
        origin: target
        for origin, target in found.values
        if section_of(target) in found.code and section_of(origin) not in found.code
    }
    users: dict[int, list[int]] = defaultdict(list)
    for origin, target in found.values:
        if target in pointers:
            users[target].append(origin)
    for table, origins in users.items():
        slots, slot = [], table
        while slot in pointers and (slot == table or slot not in users) and not found.holder(slot):
            slots.append(Reference(slot, pointers[slot]))
            slot += _POINTER
        if slots and all(section_of(origin) in found.code for origin in origins):
            yield origins, slots


def jump_tables(found: References, labels: Collection[int]) -> tuple[set[int], set[int]]:
    """Return the places that index a `switch` statement's table, and the tables' slots.

    `labels` are the places that such statements are already known to jump to.
    """
    users, slots = set(), set[int]()
    for origins, table in code_tables(found):
        if all(slot.target in labels for slot in table) or all(
            _indexes(found, origin, table[0].target) for origin in origins
        ):
            users.update(origins)
            slots.update(slot.origin for slot in table)
    return users, slots


def calls_pointers(
    found: References, imports: Collection[str], switches: Collection[int], has_retpolines: bool
) -> bool:
    """Say whether any code calls or jumps through a pointer, other than in a jump table."""
    if any(name in knowledge.INDIRECT_THUNKS for name in imports):
        return True
    # A static call whose key is here may be aimed at another module's function.
    if any(name in knowledge.STATIC_CALL_UPDATERS for name in imports):
        return True
    if has_retpolines:
        return False
    for number in found.code:
        code = found.file.content(found.file.sections[number])
        decoder = Decoder(64, code, ip=place(number, 0))
        for instruction in decoder:
            flow = instruction.flow_control
            if flow == FlowControl.INDIRECT_CALL:
                return True
            if flow == FlowControl.INDIRECT_BRANCH and (
                instruction.op0_kind != OpKind.MEMORY or instruction.next_ip - 4 not in switches
            ):
                return True
    return False
