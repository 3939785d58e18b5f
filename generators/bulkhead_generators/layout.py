"""The monitor's tables: their order, and the columns of their records.

The blob and the C file are both laid out from these classes. Any change here is a change of
format, which needs a new `VERSION` and an edit to docs/monitor-tables.md.
"""

import functools
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

VERSION = 2

#: An absent id, index or string.
NONE = 2**32 - 1
#: The size of something that has no fixed end.
UNBOUNDED = 2**64 - 1

GateKind = IntEnum("GateKind", "call callback interrupt", start=0)
Mode = IntEnum("Mode", "private share transfer mediate", start=0)
ObjectKind = IntEnum("ObjectKind", "type global local allocation buffer unknown", start=0)
Origin = IntEnum("Origin", "guard bound caller rule", start=0)
Right = IntEnum("Right", "store hand free", start=0)
Use = IntEnum("Use", "none changes writes releases frees", start=0)
Answer = IntEnum("Answer", "zero error interrupt sigbus request bio packet poll", start=0)
ENUMS = (GateKind, Mode, ObjectKind, Origin, Right, Use, Answer)
#: A function's `uses` has this many bits for each argument.
USE_BITS = 4
#: It is added to a use of bytes that the next argument counts.
USE_COUNTED = 8


class Slice(NamedTuple):
    """A run of records in another table."""

    first: int
    length: int


# An annotation is a column's encoding, then the table that it refers to.
U32 = Annotated[int, "u32"]
U64 = Annotated[int, "u64"]
Text = Annotated[str | None, "string"]
CompartmentIndex = Annotated[int, "u32", "compartments"]
FunctionIndex = Annotated[int, "u32", "functions"]
ObjectIndex = Annotated[int, "u32", "objects"]
Members = Annotated[Slice, "slice", "members"]
Names = Annotated[Slice, "slice", "names"]
Ranges = Annotated[Slice, "slice", "ranges"]


class Compartment(NamedTuple):
    name: Text
    key: U32
    home: U32
    binary: U32
    confine_calls: U32
    confine_writes: U32
    confine_values: U32
    modules: Names


class Residence(NamedTuple):
    space: U32
    compartment: CompartmentIndex


class SharingClass(NamedTuple):
    name: Text
    key: U32
    members: Members


class Function(NamedTuple):
    compartment: CompartmentIndex
    name: Text
    file: Text
    aliases: Names
    checks: Annotated[Slice, "slice", "checks"]
    uses: U32


class Gate(NamedTuple):
    id: U32
    source: CompartmentIndex
    target: CompartmentIndex
    function: FunctionIndex
    kind: U32


class Check(NamedTuple):
    value: Text
    source: CompartmentIndex
    argument: U32
    offset: U32
    width: U32
    is_signed: U32
    big_endian: U32
    origin: U32
    error: U32
    ranges: Ranges


class Object(NamedTuple):
    size: U64
    name: Text
    file: Text
    kind: U32
    mode: U32
    owner: CompartmentIndex
    sharing_class: Annotated[int, "u32", "classes"]
    is_protected: U32
    members: Members
    writes: Annotated[Slice, "slice", "writes"]
    pairs: Annotated[Slice, "slice", "pairs"]
    parts: Annotated[Slice, "slice", "parts"]
    reserved: U32 = 0


class Write(NamedTuple):
    offset: U64
    size: U64
    first_bit: U64
    bit_width: U64
    compartment: CompartmentIndex
    field: Text
    via: Text
    percpu: U32
    right: U32
    reserved: U32 = 0


class Pair(NamedTuple):
    source: CompartmentIndex
    target: CompartmentIndex
    ranges: Ranges


class Part(NamedTuple):
    offset: U64
    count: U64  # type: ignore[assignment]  # Hides `tuple.count`, which nothing calls.
    object: ObjectIndex
    reserved: U32 = 0


class Site(NamedTuple):
    function: Text
    line: U32
    compartment: CompartmentIndex
    object: ObjectIndex
    mode: U32


class Pointer(NamedTuple):
    offset: U64
    object: Text
    file: Text
    field: Text
    writers: Members
    callers: Members
    targets: Annotated[Slice, "slice", "targets"]
    is_cores: U32


class Target(NamedTuple):
    function: FunctionIndex


class Range(NamedTuple):
    low: U64
    high: U64


class Member(NamedTuple):
    compartment: CompartmentIndex


class Name(NamedTuple):
    name: Text


class Failure(NamedTuple):
    function: FunctionIndex
    answer: U32
    fenced: U32


class Pointee(NamedTuple):
    function: FunctionIndex
    argument: U32
    length_bytes: U32
    is_limit: U32
    structs: Names


@dataclass(frozen=True)
class Tables:
    """All that the monitor needs of a policy, in the order of the blob."""

    compartments: list[Compartment] = field(default_factory=list)
    spaces: list[Residence] = field(default_factory=list)
    classes: list[SharingClass] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    pointers: list[Pointer] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    ranges: list[Range] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    names: list[Name] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    pointees: list[Pointee] = field(default_factory=list)


#: The record class of each table.
RECORDS: dict[str, Any] = {name: get_args(hint)[0] for name, hint in get_type_hints(Tables).items()}


class Column(NamedTuple):
    name: str
    encoding: str
    refers_to: str | None = None


@functools.cache
def columns(table: str) -> list[Column]:
    """Return the columns of a table's records."""
    hints = get_type_hints(RECORDS[table], include_extras=True)
    return [Column(name, *hint.__metadata__) for name, hint in hints.items()]
