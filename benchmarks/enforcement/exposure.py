"""Measures what each compartment can write: `python -m enforcement.exposure PLAIN ENFORCING`.

It reads the page tables of a guest that is busy with packets and files. The plain kernel gives only
the structs' layouts. Prints the table of docs/cost.md, and exits 1 if a target is missed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import drgn
from drgn.helpers.linux.list import list_for_each_entry

from bulkhead_kernel import vm
from bulkhead_policy import files, keys
from bulkhead_policy.errors import BulkheadError
from run import table

from . import guest, snapshot
from .memory import BOOT_ARGUMENTS, Memory
from .snapshot import PAGE

MOST_SHARE = 0.06

#: More would add page descriptors to the memory in use, and so lower each share.
_MEMORY_MIB = 256
_COMPARTMENT = re.compile(r"^compartment (\S+): key \d+, rights (0x[0-9a-f]+)", re.MULTILINE)
_SPACE = re.compile(r"^space \d+: root (0x[0-9a-f]+), holds(.*)", re.MULTILINE)


class Rights(NamedTuple):
    pkrs: int
    #: The roots of the spaces that it runs in.
    roots: Sequence[int]


@dataclass(frozen=True)
class Exposure:
    """What one compartment can write without a check, in pages."""

    pages: int
    #: Those of them that count in `Survey.kernel_pages`.
    kernel_pages: int
    #: The sensitive structs that lie, or may come to lie, in those pages.
    sensitive: list[str]


@dataclass(frozen=True)
class Survey:
    """The writable memory in use."""

    pages: int
    #: Without the pages of processes, of the page cache and of the monitor.
    kernel_pages: int
    #: The modules' compartments.
    compartments: dict[str, Exposure]
    #: What the core's key opens, which is what any module of a plain kernel can write.
    core: Exposure

    def shares(self, exposure: Exposure) -> tuple[float, float]:
        return exposure.pages / self.pages, exposure.kernel_pages / self.kernel_pages

    def misses(self) -> list[str]:
        """Describe each compartment that can write too much."""
        return [
            f"{name} can write {max(self.shares(own)):.1%}, and {own.sensitive or 'no struct'}."
            for name, own in self.compartments.items()
            if own.sensitive or max(self.shares(own)) > MOST_SHARE
        ]


def _pipe_buffers(memory: Memory, task: drgn.Object) -> set[int]:
    operations = memory.variable("pipefifo_fops", "struct file_operations").address_of_()
    descriptors, found = task.files.fdt, set()
    for file in (descriptors.fd[number] for number in range(descriptors.max_fds)):
        if file and file.f_op == operations:
            pipe = drgn.cast("struct pipe_inode_info *", file.private_data)
            found |= memory.frames(pipe.bufs, int(pipe.ring_size))
    return found


def sensitive_pages(memory: Memory) -> dict[str, set[int]]:
    """Return the pages of the live objects, and of every slab that one could be taken from."""
    slabs = memory.slabs()
    first = memory.variable("init_task", "struct task_struct").address_of_()
    tasks = [first, *list_for_each_entry("struct task_struct", first.tasks.address_of_(), "tasks")]
    kinds = int(first.prog_.constant("NR_KMALLOC_TYPES"))
    # A kind has a cache for each power of two up to two pages.
    general = memory.variable("kmalloc_caches", f"unsigned long[{kinds * (2 * PAGE).bit_length()}]")
    kmalloc = set().union(*(slabs[int(cache)] for cache in general))

    def of_cache(name: str) -> set[int]:
        return slabs[int(memory.variable(name, "unsigned long"))]

    return {
        "cred": of_cache("cred_jar").union(
            *(memory.frames(task.cred) for task in tasks if task.cred)
        ),
        "task_struct": of_cache("task_struct_cachep").union(*map(memory.frames, tasks)),
        "msg_msg": kmalloc,
        "pipe_buffer": kmalloc.union(*(_pipe_buffers(memory, t) for t in tasks if t.files)),
    }


def survey(memory: Memory, rights: dict[str, Rights], first_root: int) -> Survey:
    """Measure a snapshot, given each module's rights and the root of space 0."""
    roots = {first_root}.union(*(own.roots for own in rights.values()))
    spaces, sensitive = {root: memory.writable(root) for root in roots}, sensitive_pages(memory)
    by_key = spaces[first_root]
    used = set().union(*by_key.values()) - memory.free_in_blocks() - memory.free_for_cpus()
    kernel = used - memory.user_and_cache() - by_key[keys.MONITOR]

    def exposure(opened: list[set[int]]) -> Exposure:
        pages = used & set().union(*opened)
        structs = [name for name, holding in sensitive.items() if pages & holding]
        return Exposure(len(pages), len(pages & kernel), structs)

    # Each key has one bit that disables access, and one that disables writes.
    modules = {
        name: exposure(
            [spaces[root][k] for root in own.roots for k in range(16) if not own.pkrs >> 2 * k & 3]
        )
        for name, own in sorted(rights.items())
    }
    return Survey(len(used), len(kernel), modules, exposure([by_key[keys.CORE]]))


def observe(plain: Path, enforcing: Path, work: Path) -> tuple[Memory, dict[str, Rights], int]:
    """Return the arguments of `survey`, for a guest in the midst of its traffic."""
    machine = vm.Guest(enforcing, 2, kernel_arguments=BOOT_ARGUMENTS)
    saved = snapshot.take(*guest.prepare(machine, "exposure.sh", work), _MEMORY_MIB, work)
    if "unconfined" in saved.output or not (found := _COMPARTMENT.findall(saved.output)):
        raise BulkheadError(f"{enforcing}: not every module has rights of its own:\n{saved.output}")
    spaces = {int(root, 16) // PAGE: names.split() for root, names in _SPACE.findall(saved.output)}
    unused = -1 << 32 - 2 * saved.first_key
    rights = {
        name: Rights(
            int(value, 16) >> 2 * saved.first_key | unused,
            [root for root, names in spaces.items() if name in names],
        )
        for name, value in found
    }
    return Memory(saved, enforcing / "System.map", plain / "vmlinux"), rights, next(iter(spaces))


def benchmark(plain: Path, enforcing: Path, work: Path) -> bool:
    found = survey(*observe(plain, enforcing, work))
    rows = {**found.compartments, "The core's key": found.core}
    total, kernel = (f"{n * PAGE / files.MIB:.1f} MiB" for n in (found.pages, found.kernel_pages))
    table(
        ["Compartment", "KiB", f"Of all {total}", f"Of the kernel's own {kernel}", "Sensitive"],
        (
            [name, own.pages * PAGE // 1024]
            + [f"{share:.1%}" for share in found.shares(own)]
            + [", ".join(own.sensitive) or "none"]
            for name, own in rows.items()
        ),
    )
    print("\n".join(found.misses()) or f"No module can write more than {MOST_SHARE:.0%}.")
    return not found.misses()


if __name__ == "__main__":
    guest.main(benchmark, __doc__)
