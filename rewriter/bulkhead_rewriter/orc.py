"""ORC, Linux's unwinding data: from each listed address on, how to find the caller's frame."""

import struct
from bisect import bisect_left, bisect_right
from itertools import islice, pairwise

import numpy as np
from iced_x86 import Mnemonic

from bulkhead_policy.errors import BulkheadError

from . import decoding
from .program import Program

STATE_SIZE = 6
#: The state of code that cannot be unwound, which also ends each section.
_NONE = bytes(STATE_SIZE)
_FROM_STACK_POINTER = 5


def pushed(state: bytes, depth: int) -> bytes:
    """Return the state after the stack has grown by `depth` bytes."""
    if state[4] & 15 != _FROM_STACK_POINTER:
        return state
    return struct.pack("<h", struct.unpack_from("<h", state)[0] + depth) + state[2:]


class Orc:
    """A file without ORC data has one state everywhere, and never changes."""

    def __init__(self, program: Program) -> None:
        self.places = program.file.section(".orc_unwind_ip")
        self.states = program.file.section(".orc_unwind")
        self._program, self.changed = program, False
        rows: dict[int, bytes] = {}
        if self.places and self.states:
            base, count = program.bases[self.places.number], self.places.size // 4
            if self.states.size != count * STATE_SIZE:
                raise BulkheadError("its ORC data is not laid out as in Linux 6.")
            offsets = np.frombuffer(program.linked_content(self.places), "<i4", count).tolist()
            states = program.file.content(self.states)
            for index, offset in enumerate(offsets):
                address = base + 4 * index + offset
                # The end of one object file's code may be the start of the next one's.
                if rows.get(address, _NONE)[4] & 15 == 0:
                    rows[address] = states[STATE_SIZE * index : STATE_SIZE * (index + 1)]
        self.rows = sorted(rows.items())

    def state(self, address: int) -> bytes:
        index = bisect_right(self.rows, address, key=lambda row: row[0])
        return self.rows[index - 1][1] if index else _NONE

    def cover(self, start: int, end: int, state: bytes) -> None:
        """Give a range one state, and leave all other code's as it is."""
        if self.rows:
            low = bisect_left(self.rows, start, key=lambda row: row[0])
            high = bisect_right(self.rows, end, key=lambda row: row[0])
            self.rows[low:high] = [(start, state), (end, self.state(end))]
            self.changed = True

    def fitted(self, count: int) -> list[tuple[int, bytes]]:
        """Return just so many rows that unwind all code alike, for a table that cannot grow."""
        rows = [row for n, row in enumerate(self.rows) if not n or row[1] != self.rows[n - 1][1]]
        # Padding never runs, so it can have the state of the code before it.
        spare = (row for row, after in pairwise(rows) if self._is_padding(row, after[0]))
        dropped = set(islice(spare, max(len(rows) - count, 0)))
        rows = [row for row in rows if row not in dropped]
        if len(rows) > count:
            raise BulkheadError(
                "its ORC table has no room for the trampolines. Use frame pointers."
            )
        return rows + rows[-1:] * (count - len(rows))

    def _is_padding(self, row: tuple[int, bytes], end: int) -> bool:
        block = self._program.block_at(row[0])
        if row[1] != _NONE or not block or end > block.end:
            return False
        code = decoding.sweep(self._program.read(row[0], end).code)
        return all(each.mnemonic in (Mnemonic.NOP, Mnemonic.INT3) for each in code)
