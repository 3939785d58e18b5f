"""Reads the page descriptors in a snapshot of Linux 6.12.

The kernel must have booted with `BOOT_ARGUMENTS`. Nothing here rests on the monitor's own data.
"""

import struct
from collections import defaultdict
from pathlib import Path

import drgn
from drgn.helpers.linux.list import list_for_each_entry

from .snapshot import PAGE, Snapshot

BOOT_ARGUMENTS = ("nokaslr",)


class Memory:
    """Pages are named by their frame numbers."""

    def __init__(self, saved: Snapshot, symbols: Path, types: Path) -> None:
        """`symbols` is the kernel's System.map, and `types` a vmlinux with the same structs."""
        self._saved = saved
        rows = map(str.split, symbols.read_text().splitlines())
        self._symbols = {name: int(address, 16) for address, _, name in rows}
        self._program = drgn.Program(drgn.Platform(drgn.Architecture.X86_64))
        self._program.add_memory_segment(0, 2**64 - 1, lambda at, size, *_: self._read(at, size))
        self._program.extra_module("types", create=True).try_file(types, force=True)
        self._pages = self.variable("vmemmap_base", "struct page *").read_()

    def variable(self, name: str, type_name: str) -> drgn.Object:
        return drgn.Object(self._program, type_name, address=self._symbols[name])

    def frame(self, address: int) -> int:
        """Translate a kernel address."""
        if (frame := self._saved.frame(address)) is None:
            raise drgn.FaultError("not mapped", address)
        return frame

    def _read(self, address: int, size: int) -> bytes:
        pages = range(address // PAGE, (address + size - 1) // PAGE + 1)
        data = b"".join(self._saved.page(self.frame(page * PAGE)) for page in pages)
        return data[address % PAGE :][:size]

    def writable(self, root: int) -> dict[int, set[int]]:
        """Return, for each key, the pages of RAM that its holder can write under a root."""
        found = defaultdict(set)
        for leaf in self._saved.leaves(root):
            if leaf.is_writable:
                found[leaf.key].add(leaf.frame)
        return found

    def _column(self, type_name: str, member: str, code: str) -> list[int]:
        """Return one member of every page's descriptor."""
        size = drgn.sizeof(self._pages.type_.type)
        before = drgn.offsetof(self._program.type(type_name), member)
        shape = f"<{before}x{code}{size - before - struct.calcsize(code)}x"
        count = int(self.variable("max_pfn", "unsigned long"))
        data = self._program.read(self._pages, count * size)
        return [value for (value,) in struct.iter_unpack(shape, data)]

    def _zones(self) -> list[drgn.Object]:
        zones = self.variable("contig_page_data", "struct pglist_data").node_zones
        return [zone for zone in zones if zone.present_pages]

    def _of_type(self, name: str) -> set[int]:
        """Return the first page of each block that has a page type."""
        kinds, wanted = self._column("struct page", "page_type", "I"), int(self._program[name])
        return {frame for frame, kind in enumerate(kinds) if kind >> 24 == wanted}

    def free_in_blocks(self) -> set[int]:
        """Return the pages that the buddy allocator holds."""
        orders = self._column("struct page", "private", "Q")
        blocks = (range(f, f + (1 << orders[f])) for f in self._of_type("PGTY_buddy"))
        return set().union(*blocks)

    def counted_free(self) -> int:
        """Return the kernel's own count of those pages."""
        index = self._program.constant("NR_FREE_PAGES")
        return sum(int(zone.vm_stat[index].counter) for zone in self._zones())

    def free_for_cpus(self) -> set[int]:
        """Return the free pages that wait in each CPU's lists."""
        count = int(self.variable("nr_cpu_ids", "unsigned int"))
        per_order = int(self._program.constant("MIGRATE_PCPTYPES"))
        found: set[int] = set()
        for offset in self.variable("__per_cpu_offset", f"unsigned long[{count}]"):
            for zone in self._zones():
                address = (zone.per_cpu_pageset.value_() + int(offset)) % 2**64
                waiting = drgn.Object(self._program, "struct per_cpu_pages", address=address)
                for index, head in enumerate(waiting.lists):
                    for page in list_for_each_entry("struct page", head.address_of_(), "lru"):
                        first = int(page - self._pages)
                        found.update(range(first, first + (1 << index // per_order)))
        return found

    def _heads(self) -> list[int]:
        """Return for each page the first of its compound page."""
        start, size = self._pages.value_(), drgn.sizeof(self._pages.type_.type)
        links = enumerate(self._column("struct page", "compound_head", "Q"))
        return [(link - start) // size if link & 1 else frame for frame, link in links]

    def _flagged(self, *names: str) -> dict[int, int]:
        """Return the pages whose head has one of the flags, each with its head."""
        mask = sum(1 << int(self._program.constant(name)) for name in names)
        flags = self._column("struct page", "flags", "Q")
        return {frame: head for frame, head in enumerate(self._heads()) if flags[head] & mask}

    def user_and_cache(self) -> set[int]:
        """Return the pages of processes and files."""
        return set(self._flagged("PG_lru", "PG_swapbacked", "PG_uptodate"))

    def slabs(self) -> dict[int, set[int]]:
        """Return the pages of each slab cache, by the cache's address."""
        caches, found = self._column("struct slab", "slab_cache", "Q"), defaultdict(set)
        slabs = self._of_type("PGTY_slab")
        for frame, head in enumerate(self._heads()):
            if head in slabs:
                found[caches[head]].add(frame)
        return found

    def frames(self, pointer: drgn.Object, count: int = 1) -> set[int]:
        """Return the pages of the objects that a pointer leads to."""
        start, size = pointer.value_(), count * drgn.sizeof(pointer.type_.type)
        return {self.frame(n * PAGE) for n in range(start // PAGE, (start + size - 1) // PAGE + 1)}
