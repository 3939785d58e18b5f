"""The audit log: what the policy did not allow, as `bulkheadctl log` or the kernel prints it."""

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from . import files, json_lines, names
from .errors import BulkheadError
from .model import PROGRAM, Count, Name, Policy
from .text import counted, dotted

_FORMAT = json_lines.Format("an audit log", "bulkheadctl log")
#: How the monitor's lines start in the output of `dmesg` and `journalctl`. Another program's name
#: would end in a colon.
_FROM_KERNEL = re.compile(r"(?:<\d+>)?(?:\[[^]]*\] ?)*(?:(?:\S*[^\s:] +){0,9}kernel: )?bulkhead: ")
_LONGEST_PREFIX = 200
#: Twice what Linux allows a symbol. Finding a name's stem costs the square of its length.
MAX_NAME = 1024

_Unsigned = Annotated[int, msgspec.Meta(ge=0)]


class Record(msgspec.Struct, frozen=True):
    """One line of the log. docs/monitor.md describes the kinds."""

    kind: Name
    #: Empty only in a record of kind `lost`.
    compartment: str = ""
    symbol: str | None = None
    object: str | None = None
    #: The struct that a variable or local is.
    type: str | None = None
    #: The compartment that declared or allocated the object, or that has the called function.
    owner: str | None = None
    field: str | None = None
    function: str | None = None
    offset: _Unsigned | None = None
    size: _Unsigned | None = None
    rule: str | None = None
    denied: bool = False
    count: Count = 1
    #: In a program, where `symbol` made the access.
    file: str | None = None
    line: Count | None = None

    @property
    def callee(self) -> str | None:
        """The function that a record of a missing gate is about."""
        named = {"call": self.object, "load": self.field}
        return named[self.kind] or self.function if self.kind in named else None

    def summary(self) -> str:
        """Say what happened."""
        if self.line is not None and self.compartment == PROGRAM:
            verb = {"write": "wrote", "read": "read"}.get(self.kind)
            subject = f"the group {self.object}" if self.object else "Bulkhead's own memory"
            deed = f"{verb} {subject}" if verb else "found its return address changed"
            through = f", through {self.function}" if self.function else ""
            return f"{self.symbol or 'code with no source lines'} {deed}{through}"
        who, function = self.compartment, self.function or "a function"
        what = dotted(self.object, self.field) if self.object else "memory with no label"
        at = "" if self.offset is None or not self.object else f" at offset {self.offset}"
        size = f"{counted(self.size, 'byte')} of " if self.size else ""
        imports = f", which imports {self.callee}" if self.callee else ""
        return {
            "write": f"{who} wrote {size}{what}{at}",
            "argument": f"{who} gave {function} a pointer to {what}{at}",
            "free": f"{who} freed {what} with {function}",
            "call": f"{who} called {self.callee}",
            "load": f"the module {self.object} was loaded{imports}",
            "value": f"{who} sent a bad {self.field} across the gate to {self.object}",
            "pointer": f"{what} held {function} when {who} called it",
            "return": f"{who} returned with {what} changed"
            if self.object
            else f"{who} returned from a call that was not open",
            "allocator": f"a free pointer of {self.type or 'a cache'} led out of its slab",
            "table": f"{who} asked for a change of {what}",
            "instruction": f"{who} used a privileged instruction, for {what}",
            "read": f"{who} read {what}",
            "lost": f"the log lost {counted(self.count, 'event')}",
        }.get(self.kind, f"{who} caused a record of kind {self.kind}")

    def circumstances(self) -> str:
        """Say where it happened, how often, and whether the monitor stopped it."""
        outcome = "denied" if self.denied else "let through"
        place = f"{self.file}:{self.line}" if self.file else self.symbol
        where = f", at {place}" if place else ""
        return f"{outcome} {counted(self.count, 'time')}{where}"


class _Reader:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._known: dict[str, str] = {}

    def _compartment(self, place: str, name: str) -> str:
        if name not in self._known:
            try:
                self._known[name] = names.compartment(self._policy, name)
            except BulkheadError as error:
                raise BulkheadError(
                    f"{place}: {error} Give the policy that the kernel was running with."
                ) from error
        return self._known[name]

    def record(self, place: str, line: str) -> Record:
        found = _FORMAT.decode(place, line, Record)
        named = (found.symbol, found.object, found.type, found.field, found.function)
        if any(len(name) > MAX_NAME for name in named if name):
            raise _FORMAT.error(place, f"a name is longer than {MAX_NAME:,} characters")
        if found.kind == "lost":
            return found
        if not found.compartment:
            raise _FORMAT.error(place, "not a line of an audit log: it has no `compartment`")
        return msgspec.structs.replace(
            found,
            compartment=self._compartment(place, found.compartment),
            owner=found.owner and self._compartment(place, found.owner),
        )


def _without_prefix(line: str) -> str:
    prefix = _FROM_KERNEL.match(line, 0, _LONGEST_PREFIX)
    return line[prefix.end() :] if prefix else line


def parse(policy: Policy, line: str) -> Record:
    """Read one record. A module's name stands for its compartment."""
    return _Reader(policy).record("the record", _without_prefix(line.lstrip("\ufeff")))


def _lines(path: files.StrPath) -> Iterator[tuple[str, str]]:
    """Yield the records. In a file with any line from the monitor, skip the other lines."""
    lines = [(place, line, _without_prefix(line)) for place, line in _FORMAT.lines(path)]
    is_of_kernel = any(text != line for _, line, text in lines)
    for place, _, text in lines:
        if text.startswith("{") or not is_of_kernel:
            yield place, text


def load(policy: Policy, path: files.StrPath) -> list[Record]:
    """Read a log, or several that were joined. Records that differ only in count add up."""
    reader = _Reader(policy)
    counts: dict[Record, int] = {}
    for place, line in _lines(path):
        record = reader.record(place, line)
        same = msgspec.structs.replace(record, count=0)
        counts[same] = counts.get(same, 0) + record.count
    return [msgspec.structs.replace(record, count=count) for record, count in counts.items()]
