"""The typed policy. The JSON Schema is generated from these classes.

Things are named by symbol, type and field, never by address. Static names repeat, so a function
or an object is identified by its name together with its `file`.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from .keys import MOST_USER_KEYS

FORMAT: Literal["bulkhead-policy"] = "bulkhead-policy"
VERSION = 2

#: The compartment of vmlinux.
CORE = "core"
#: The one compartment of a program's policy.
PROGRAM = "program"
#: The object of a write whose target the analysis could not name.
UNKNOWN = "unknown"

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Key = Annotated[int, Meta(ge=0, le=15)]
Name = Annotated[str, Meta(min_length=1)]
Range = tuple[int, int]

Backend = Literal["pks", "pku"]
Scope = Literal["char", "strong", "all"]
Inlining = Annotated[int, Meta(ge=0, le=10_000)]
Mode = Literal["private", "share", "transfer", "mediate"]
GateKind = Literal["call", "callback", "interrupt"]
ObjectKind = Literal["type", "global", "local", "allocation", "buffer", "unknown"]
Origin = Literal["guard", "bound", "caller", "rule"]
#: What a gated function does with a pointer. docs/policy.md says what the gate then requires.
Use = Literal["changes", "writes", "releases", "frees"]
#: What the caller of a failed function gets. docs/recovery.md explains each.
Answer = Literal["zero", "error", "interrupt", "sigbus", "request", "bio", "packet", "poll"]
Right = Literal["hand", "free"]
#: What an allocator returns, in the order of the monitor's `enum bulkhead_memory`.
Memory = Literal[
    "plain", "other", "percpu", "cached", "range", "order", "pages", "device", "devices"
]
#: What is in a group: a variable, a site's memory, OpenSSL's private keys, or a JIT's code.
Grouping = Literal["global", "allocation", "keys", "code"]
Outside = Literal["none", "read"]
GroupRight = Literal["read", "write"]
GroupName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]+(?!\n)$", max_length=63)]
#: Each group of a policy keeps one of the CPU's keys.
MOST_GROUPS = 12
Identifier = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*(?!\n)$", max_length=256)]
AllocatorArgument = Annotated[int, Meta(ge=0, le=4)]
GateArgument = Annotated[int, Meta(ge=0, le=7)]
Confinement = Literal["calls", "writes", "values"]
Seen = Literal["ir", "symbols", "types", "angr", "ghidra"]
BlindSpotKind = Literal[
    "assembly",
    "binary-only",
    "left-out",
    "no-target",
    "points-to",
    "solver-limit",
    "undefined",
    "unlocated-write",
    "untyped-write",
]


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Base of all parts of a policy."""


class Evidence(Record, frozen=True, order=True):
    """A place in the source. `line` is 0 where only the file is known."""

    file: str
    line: Count
    #: The function that holds the line.
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Measures(Record, frozen=True):
    """How tight one compartment's policy is. docs/precision.md defines each count."""

    indirect_calls: Count = 0
    resolved_calls: Count = 0
    call_targets: Count = 0
    reachable_fields: Count = 0
    written_fields: Count = 0
    allocation_sites: Count = 0
    private_sites: Count = 0
    foreign_stores: Count = 0
    blind_stores: Count = 0


class Compartment(Record, frozen=True):
    """Code that runs with one set of rights."""

    name: Name
    #: `binary` if any of its code was not seen as IR. Its writes are then unknown, not none.
    origin: Literal["ir", "binary"] = field(name="from")
    #: What the policy knows well enough to enforce.
    confined: tuple[Confinement, ...]
    modules: tuple[str, ...]
    #: The source files that it was made from.
    files: tuple[str, ...]
    #: A digest of the facts found in those files.
    digest: str
    measures: Measures = Measures()
    #: What the analysis read of its code. Empty if nothing, or if the policy does not say.
    seen: tuple[Seen, ...] = ()
    #: The symbols that its modules export, by which `analyze --base` knows their owner.
    exports: tuple[str, ...] = ()


class Pointee(Record, frozen=True):
    """What an argument that the callee writes through has to lead to."""

    argument: GateArgument
    #: The struct that is declared, and then those that some code takes for it.
    structs: tuple[Name, ...] = ()
    #: With no struct it takes bytes. This is the size of the next argument, if that counts them.
    length_bytes: Annotated[int, Meta(ge=0, le=8)] = 0
    #: The callee writes at most that many, so the gate lowers a length that is too large.
    is_limit: bool = False


class Gate(Record, frozen=True):
    """Permission for `source` to call one function of `target`."""

    #: Even: `id` enters and `id + 1` returns. Null where rights do not change.
    id: Annotated[int, Meta(ge=0, lt=2**31)] | None
    source: Name
    target: Name
    function: Name
    #: Where the function is defined; null if no input defines it.
    file: str | None
    kind: GateKind
    #: False where the callee keeps the caller's rights.
    switch: bool
    #: False where the analysis widened, for example by matching signatures.
    exact: bool
    #: The first place that makes the call.
    evidence: Evidence
    #: How many places make it.
    sites: Count = 1
    #: The pointer that a callback goes through, such as `struct net_device_ops.ndo_open`.
    through: str | None = None
    #: Where a callback's address is taken.
    registered: Evidence | None = None
    #: Why rights change, or why they need not.
    reason: str = ""
    #: Other symbols for the same function, such as `init_module`.
    aliases: tuple[str, ...] = ()
    #: The pointers that the gate checks, by the argument's index.
    uses: tuple[tuple[GateArgument, Use], ...] = ()
    pointees: tuple[Pointee, ...] = ()
    #: What the caller gets if a module fails in this call; null if no result is known to be safe.
    failure: Answer | None = None
    #: A fenced module is refused this call. The others are those that let go of something.
    fenced: bool = False


class Lent(Record, frozen=True):
    """A function of the core that keeps its caller's rights, and is compiled with gates."""

    function: Name
    file: str
    #: The functions that it calls through its caller's gates, as it does through pointers.
    calls: tuple[Name, ...]


class Write(Record, frozen=True):
    """Permission to write one field of memory that is not the writer's alone."""

    compartment: Name
    object: Name
    #: Where the object is declared.
    file: str | None
    #: The dotted path without anonymous members; null for the whole object.
    field: str | None
    offset: Count
    #: In bytes; null where it has no fixed end, as in a flexible array.
    size: Count | None
    #: For a bit field, its first bit counted from `offset`, and its width.
    bits: tuple[Count, Count] | None
    mode: Mode
    exact: bool
    evidence: Evidence
    sites: Count = 1
    #: The other compartment's function that makes this write with the caller's rights.
    via: str | None = None
    percpu: bool = False


class Grant(Record, frozen=True):
    """Permission to have a gated function write one field (`hand`), or free the object."""

    compartment: Name
    object: Name
    file: str | None
    field: str | None
    offset: Count
    size: Count | None
    right: Right
    #: One function that it is passed to; null for a rule.
    function: str | None
    evidence: Evidence


class Read(Record, frozen=True):
    """The fields that a compartment reads of an object that another writes. Reads are not gated."""

    compartment: Name
    object: Name
    file: str | None
    fields: tuple[str, ...]


class Site(Record, frozen=True):
    """One call of an allocator, and where its memory goes."""

    compartment: Name
    allocator: str
    mode: Mode
    evidence: Evidence


class Pair(Record, frozen=True):
    """One allowed change of owner, and what the monitor checks before it retags the page."""

    source: Name
    target: Name
    #: The inclusive byte ranges of the object in which the target's write may start a transfer.
    checks: tuple[Range, ...]


class Part(Record, frozen=True):
    """A struct that lies in an object, so that the rows for that struct hold there too."""

    object: Name
    file: str | None
    offset: Count
    #: How many follow each other; null for as many as fit.
    count: Count | None = 1


class Placement(Record, frozen=True):
    """Where an object lives, and how others get to write it."""

    object: Name
    file: str | None
    kind: ObjectKind
    size: Count | None
    mode: Mode
    owner: Name
    #: The owner and all that write the object.
    members: tuple[Name, ...]
    reason: str
    protected: bool = False
    #: For `share`, the name of its class.
    sharing_class: str | None = field(name="class", default=None)
    #: Members of that class that can write the object only because classes were merged.
    over_shared: tuple[Name, ...] = ()
    #: For `transfer`.
    pairs: tuple[Pair, ...] = ()
    #: The objects in whose memory it lies without being declared there.
    hosts: tuple[str, ...] = ()
    sites: tuple[Site, ...] = ()
    parts: tuple[Part, ...] = ()
    #: For a struct, how many variables and locals are one. A monitor knows those by their type.
    variables: Count = 0


class SharingClass(Record, frozen=True):
    """A key that is open to its members only."""

    name: Name
    key: Key
    members: tuple[Name, ...]
    #: Those in it that have pointers to data. The core checks its writes through those.
    structs: tuple[Name, ...] = ()


class Target(Record, frozen=True):
    """A function that a pointer may hold."""

    compartment: Name
    function: Name
    file: str | None


class Pointer(Record, frozen=True):
    """A function pointer that one compartment can write and another calls."""

    object: Name
    file: str | None
    field: str | None
    offset: Count
    writers: tuple[Name, ...]
    callers: tuple[Name, ...]
    targets: tuple[Target, ...]
    #: A place that calls it.
    evidence: Evidence
    #: The writers only fill it in constant tables, so it cannot be changed at run time.
    constant: bool = False


class CorePointer(Record, frozen=True):
    """A function pointer of the core's alone. It is checked where a module's key reaches it."""

    object: Name
    file: str | None
    field: str | None
    offset: Count
    targets: tuple[Target, ...]


class Operand(Record, frozen=True):
    """Where a gate finds a checked value."""

    #: The argument's index; null for the return value.
    argument: Annotated[int, Meta(ge=0, le=254)] | None
    #: If set, the value is in memory, this many bytes from where the argument points.
    offset: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    big_endian: bool = False


class Check(Record, frozen=True):
    """The values that may cross a gate."""

    function: Name
    file: str | None
    #: The function's compartment.
    target: Name
    #: `arg0`, `arg1->len`, `be32(arg1+4)` or `ret`.
    value: Name
    operand: Operand
    #: In bits.
    width: Literal[8, 16, 32, 64]
    signed: bool
    #: Inclusive, sorted and disjoint.
    ranges: tuple[Range, ...]
    origin: Origin
    #: The one caller that the check is for; null for all.
    source: str | None
    #: What a gate answers for other values, such as `EINVAL`. A `guard` has one only where the
    #: callee would do nothing but return it; otherwise the gate leaves the answer to the callee.
    error: str | None
    exact: bool
    evidence: Evidence


class Finding(Record, frozen=True):
    """A likely bug at a boundary."""

    kind: Literal["unchecked-index", "overflow"]
    compartment: Name
    function: Name
    file: str | None
    value: Name
    detail: str
    evidence: Evidence


class Residence(Record, frozen=True):
    """One address space that a compartment runs in. The core runs in all, under key 0."""

    space: Annotated[int, Meta(ge=0, lt=2**16)]
    compartment: Name
    key: Key
    home: bool


class BlindSpot(Record, frozen=True):
    """Something that the analysis could not see."""

    kind: BlindSpotKind
    compartment: Name
    #: The function, symbol or pointer concerned.
    subject: str
    detail: str
    evidence: Evidence | None = None
    sites: Count = 1


class Denial(Record, frozen=True):
    """A `[[deny]]` rule, kept so that a missing gate or write can be explained."""

    source: Name
    target: str | None
    function: str | None
    object: str | None
    field: str | None
    #: How many gates or writes it removed.
    removed: Count
    evidence: Evidence


class Allocator(Record, frozen=True):
    """A function that returns new memory."""

    function: Identifier
    memory: Memory = "other"
    #: The indices of the arguments that are its size, or its order, and its GFP flags.
    size: AllocatorArgument | None = None
    flags: AllocatorArgument | None = None


class Provenance(Record, frozen=True):
    """What made the policy. The inputs are listed with each compartment."""

    tool: str
    #: The kernel release, where the inputs name it.
    kernel: str | None
    points_to: bool
    #: A digest of the meaning of the rules file.
    rules: str | None
    #: A digest of the counts and the modules given with `--crossings` and `--loaded`.
    profile: str | None = None
    #: The allocators that the rules add to the built-in ones. The compiler pass needs them too.
    allocators: tuple[Allocator, ...] = ()


class Returns(Record, frozen=True):
    """The functions whose return addresses a shadow stack guards."""

    scope: Scope
    #: The core's functions too, and not only the modules'.
    core: bool = False
    #: The compiler's threshold for inlining, in place of its own.
    inline: Inlining | None = None


class Grouped(Record, frozen=True):
    """One object of a program, and the group that it is in."""

    group: GroupName
    #: What code that has not opened the group may do.
    outside: Outside
    kind: Grouping
    #: The variable, or the function that allocates.
    name: Name
    #: The source file of a static one, and otherwise null.
    file: str | None
    evidence: Evidence


class Opening(Record, frozen=True):
    """Permission for one function of a program to reach a group. Its callees do not inherit it."""

    function: Name
    #: The source file of a static one, and otherwise null.
    file: str | None
    group: GroupName
    right: GroupRight
    #: The library's function that it hands the memory to; null for its own code.
    via: Name | None
    evidence: Evidence


class Policy(Record, frozen=True, omit_defaults=False, kw_only=True):
    """A least-privilege policy for the compartments of one kernel build, or for one program."""

    format: Literal["bulkhead-policy"] = FORMAT
    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    subject: Literal["kernel", "program"] = "kernel"
    made_by: Provenance
    #: A digest of the struct layouts that the offsets belong to.
    fingerprint: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
    #: The kind of key that enforces it: the supervisor's, or the user's.
    backend: Backend = "pks"
    #: Under `pku`, how many keys processes keep, their default one included.
    user_keys: Annotated[int, Meta(ge=0, le=MOST_USER_KEYS)] = 0
    returns: Returns | None = None
    compartments: tuple[Compartment, ...]
    spaces: tuple[Residence, ...]
    classes: tuple[SharingClass, ...]
    gates: tuple[Gate, ...]
    lent: tuple[Lent, ...] = ()
    objects: tuple[Placement, ...]
    writes: tuple[Write, ...]
    grants: tuple[Grant, ...] = ()
    reads: tuple[Read, ...]
    pointers: tuple[Pointer, ...]
    core_pointers: tuple[CorePointer, ...] = ()
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]
    denials: tuple[Denial, ...]
    blind_spots: tuple[BlindSpot, ...]
    groups: tuple[Grouped, ...] = ()
    openings: tuple[Opening, ...] = ()
    #: A program's functions that a library calls. They start with every group closed.
    callbacks: tuple[Target, ...] = ()
