"""Saves a running guest's memory through QEMU's machine protocol, and walks its page tables."""

import json
import mmap
import re
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bulkhead_kernel import vm
from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError

PAGE = 4096
#: The guest prints this when it wants to be saved.
READY = "ready\n"

_PRESENT, _WRITABLE, _USER, _LARGE, _NO_EXECUTE = 1, 2, 4, 128, 1 << 63
_FRAME_BITS = (1 << 52) - PAGE
_SECONDS = 300


class Leaf(NamedTuple):
    """One page as the kernel's half of a root maps it."""

    address: int
    frame: int
    key: int
    is_writable: bool
    is_executable: bool


@dataclass(frozen=True)
class Snapshot:
    """A guest with four levels of tables. Pages are named by their frame numbers."""

    memory: mmap.mmap
    #: The root that the first CPU had loaded.
    root: int
    output: str

    @cached_property
    def first_key(self) -> int:
        """The CPU's number for the core's key, by the output of `bulkheadctl status`."""
        found = re.search(r"^back end: pku, processes have (\d+)", self.output, re.MULTILINE)
        return int(found[1]) if found else 0

    def page(self, frame: int) -> bytes:
        return self.memory[frame * PAGE : (frame + 1) * PAGE]

    def _entries(self, frame: int) -> memoryview:
        return memoryview(self.page(frame)).cast("Q")

    def frame(self, address: int) -> int | None:
        """Translate a kernel address."""
        frame = self.root
        for shift in (27, 18, 9, 0):
            entry = self._entries(frame)[address // PAGE >> shift & 511]
            if not entry & _PRESENT:
                return None
            frame = (entry & _FRAME_BITS) // PAGE
            if shift and entry & _LARGE:
                return (frame >> shift << shift) + address // PAGE % (1 << shift)
        return frame

    def tables(self, table: int, shift: int = 27) -> Iterator[int]:
        """Yield a root and every table below it."""
        yield table
        for entry in self._entries(table) if shift else ():
            if entry & (_PRESENT | _LARGE) == _PRESENT:
                yield from self.tables((entry & _FRAME_BITS) // PAGE, shift - 9)

    def leaves(self, root: int) -> Iterator[Leaf]:
        """Yield the pages of RAM in the upper half that the kernel's keys bind, by address."""
        return self._leaves(root, 27, -(1 << 36) % (1 << 52), _WRITABLE | _USER)

    def _leaves(self, table: int, shift: int, first: int, above: int) -> Iterator[Leaf]:
        for index, entry in enumerate(self._entries(table)):
            if not entry & _PRESENT or (shift == 27 and index < 256):
                continue
            page, frame = first + (index << shift), (entry & _FRAME_BITS) // PAGE
            flags = above & entry | (above | entry) & _NO_EXECUTE
            if shift and not entry & _LARGE:
                yield from self._leaves(frame, shift - 9, page, flags)
            elif bool(flags & _USER) == bool(self.first_key) and frame < len(self.memory) // PAGE:
                start = frame >> shift << shift
                rights = (
                    (entry >> 59 & 15) - self.first_key,
                    bool(flags & _WRITABLE),
                    not flags & _NO_EXECUTE,
                )
                yield from (Leaf((page + n) * PAGE, start + n, *rights) for n in range(1 << shift))


class _Ready(Exception):
    """Ends the guest."""


def _ask(channel: Path, commands: dict[str, dict[str, Any]]) -> Any:
    """Return QEMU's answer to the last command."""
    with socket.socket(socket.AF_UNIX) as qemu, qemu.makefile() as lines:
        qemu.settimeout(_SECONDS)
        qemu.connect(str(channel))
        replies = (r for r in map(json.loads, lines) if "return" in r or "error" in r)
        for command, arguments in {"qmp_capabilities": {}, **commands}.items():
            qemu.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            if "error" in (reply := next(replies, {"error": "it ended"})):
                raise BulkheadError(f"QEMU did not {command}: {reply['error']}.")
    return reply["return"]


def take(guest: vm.Guest, command: Sequence[str], mib: int, work: Path) -> Snapshot:
    """Run a command with `mib` MiB of memory until it prints `READY`, and save the guest there."""
    channel, image = work / "qmp", work / "memory"
    output, errors = bytearray(), bytearray()
    guest = replace(
        guest,
        kernel_arguments=[*guest.kernel_arguments, "no5lvl"],
        qemu_arguments=["-qmp", f"unix:{channel},server=on,wait=off", "-m", str(mib)],
    )
    commands: dict[str, dict[str, Any]] = {
        "stop": {},
        "pmemsave": {"val": 0, "size": mib * files.MIB, "filename": str(image)},
        "human-monitor-command": {"command-line": "info registers"},
    }

    def relay(data: bytes) -> None:
        output.extend(data)
        if output.endswith(READY.encode()):
            raise _Ready(_ask(channel, commands))

    try:
        vm.run(guest, command, relay, errors.extend)
    except _Ready as ready:
        (root,) = re.findall(r"CR3=(\w+)", ready.args[0])
        with image.open("rb") as stream:
            memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        image.unlink()
        return Snapshot(memory, int(root, 16) // PAGE, (output + errors).decode(errors="replace"))
    said = (output + errors).decode(errors="replace")
    raise BulkheadError(f"{guest.build}: the guest failed:\n{said}")
