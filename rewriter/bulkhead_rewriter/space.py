"""The free bytes that trampolines go into: padding, and the end of a section that can grow."""

from bisect import bisect_left, insort
from collections.abc import Iterator

from .flow import Flow
from .program import Block, Program
from .tables import knowledge

_NEAREST = 8
#: Where to try in a long stretch. Each step changes another byte of a jump's displacement.
_SKIPS = (0, 1, 2, 16, 0x100, 0x200, 0x1000, 0x10000)


class Space:
    def __init__(self, program: Program, flow: Flow) -> None:
        self._program = program
        # One int3 stays between a section's own code and what is added.
        tails = [range(b.end + 1, b.limit - 1) for b in program.blocks if b.limit > b.end]
        self._free = sorted(flow.caves + tails, key=lambda extent: extent.start)
        low, high = map(program.address_of, knowledge().entry) if program.file.is_kernel else (0, 0)
        #: A kernel's entry code, which must not leave its own pages or rely on a stack.
        self.entry_code = range(low or 0, high or 0)
        text = program.file.section(".text") if program.file.is_kernel else None
        self._lasting = program.block_at(text.address) if text else None

    def _serves(self, free: range, address: int, home: Block) -> bool:
        if not self._program.file.is_linked:
            return home.start <= free.start < home.limit
        if not self._program.file.is_kernel:
            return True
        # The other sections of a kernel are freed after boot.
        lasts = self._program.block_at(free.start) is self._lasting
        return lasts and (free.start in self.entry_code) == (address in self.entry_code)

    def places(self, address: int, size: int) -> Iterator[int]:
        """Yield a few places for `size` bytes that the code at `address` can jump to."""
        home = self._program.block(address)
        fitting = [f for f in self._free if len(f) >= size and self._serves(f, address, home)]
        fitting.sort(key=lambda free: abs(free.start - address))
        for free in fitting[:_NEAREST]:
            yield free.start
        if fitting:
            longest = max(fitting, key=len)
            yield from (longest.start + skip for skip in _SKIPS if skip + size <= len(longest))

    def give(self, free: range) -> None:
        insort(self._free, free, key=lambda extent: extent.start)

    def take(self, start: int, end: int) -> None:
        """Use up a range, if it was free."""
        index = bisect_left(self._free, start + 1, key=lambda extent: extent.start) - 1
        if index >= 0 and start in (free := self._free[index]):
            self._free[index : index + 1] = filter(
                None, (range(free.start, start), range(end, free.stop))
            )
            block = self._program.block(start)
            if end > block.end:
                block.end = end + 1
