"""The types of the rows that the API returns. Each row is a plain dictionary.

docs/policy.md and docs/review.md say what the keys mean.
"""

from typing import Any, Literal, TypedDict

from bulkhead_policy import model
from bulkhead_policy.rights import Way
from bulkhead_policy.risks.row import Kind as RiskKind


class Measures(TypedDict):
    indirect_calls: int
    resolved_calls: int
    call_targets: int
    reachable_fields: int
    written_fields: int
    allocation_sites: int
    private_sites: int
    foreign_stores: int
    blind_stores: int


Compartment = TypedDict(
    "Compartment",
    {
        "name": str,
        "from": Literal["ir", "binary"],
        "confined": list[model.Confinement],
        "modules": list[str],
        "files": list[str],
        "digest": str,
        "measures": Measures,
        "seen": list[model.Seen],
        "exports": list[str],
    },
)


class Evidence(TypedDict):
    file: str
    line: int
    function: str


class Pointee(TypedDict):
    argument: int
    structs: list[str]
    length_bytes: int
    is_limit: bool


class Gate(TypedDict):
    id: int | None
    source: str
    target: str
    function: str
    file: str | None
    kind: model.GateKind
    switch: bool
    exact: bool
    evidence: Evidence
    sites: int
    through: str | None
    registered: Evidence | None
    reason: str
    aliases: list[str]
    uses: list[list[int | model.Use]]
    pointees: list[Pointee]
    failure: model.Answer | None
    fenced: bool


class Lent(TypedDict):
    function: str
    file: str
    calls: list[str]


class Write(TypedDict):
    compartment: str
    object: str
    file: str | None
    field: str | None
    offset: int
    size: int | None
    bits: list[int] | None
    mode: model.Mode
    exact: bool
    evidence: Evidence
    sites: int
    via: str | None
    percpu: bool


class Writer(TypedDict):
    compartment: str
    object: str
    file: str | None
    by: list[Way]
    whole: bool
    fields: list[str]
    through: list[str]
    evidence: Evidence | None


class Risk(TypedDict):
    score: int
    kind: RiskKind
    compartment: str
    object: str
    reason: str
    evidence: Evidence | None
    rule: str | None
    fields: list[str]
    through: list[str]


class Grant(TypedDict):
    compartment: str
    object: str
    file: str | None
    field: str | None
    offset: int
    size: int | None
    right: model.Right
    function: str | None
    evidence: Evidence


class Read(TypedDict):
    compartment: str
    object: str
    file: str | None
    fields: list[str]


class Pair(TypedDict):
    source: str
    target: str
    checks: list[list[int]]


class Site(TypedDict):
    compartment: str
    allocator: str
    mode: model.Mode
    evidence: Evidence


class Part(TypedDict):
    object: str
    file: str | None
    offset: int
    count: int | None


Placement = TypedDict(
    "Placement",
    {
        "object": str,
        "file": str | None,
        "kind": model.ObjectKind,
        "size": int | None,
        "mode": model.Mode,
        "owner": str,
        "members": list[str],
        "reason": str,
        "protected": bool,
        "class": str | None,
        "over_shared": list[str],
        "pairs": list[Pair],
        "hosts": list[str],
        "sites": list[Site],
        "parts": list[Part],
        "variables": int,
    },
)


class SharingClass(TypedDict):
    name: str
    key: int
    members: list[str]
    structs: list[str]


class Target(TypedDict):
    compartment: str
    function: str
    file: str | None


class Pointer(TypedDict):
    object: str
    file: str | None
    field: str | None
    offset: int
    writers: list[str]
    callers: list[str]
    targets: list[Target]
    evidence: Evidence
    constant: bool


class Operand(TypedDict):
    argument: int | None
    offset: int | None
    big_endian: bool


class Check(TypedDict):
    function: str
    file: str | None
    target: str
    value: str
    operand: Operand
    width: Literal[8, 16, 32, 64]
    signed: bool
    ranges: list[list[int]]
    origin: model.Origin
    source: str | None
    error: str | None
    exact: bool
    evidence: Evidence


class Finding(TypedDict):
    kind: Literal["unchecked-index", "overflow"]
    compartment: str
    function: str
    file: str | None
    value: str
    detail: str
    evidence: Evidence


class Residence(TypedDict):
    space: int
    compartment: str
    key: int
    home: bool


class BlindSpot(TypedDict):
    kind: model.BlindSpotKind
    compartment: str
    subject: str
    detail: str
    evidence: Evidence | None
    sites: int


class Grouped(TypedDict):
    group: str
    outside: model.Outside
    kind: model.Grouping
    name: str
    file: str | None
    evidence: Evidence


class Opening(TypedDict):
    function: str
    file: str | None
    group: str
    right: model.GroupRight
    via: str | None
    evidence: Evidence


class Proposal(TypedDict):
    """A rule that `learn` proposes or withholds."""

    rule: dict[str, str | int]
    records: list[dict[str, Any]]
    caution: str | None
    reason: str | None


class Unfixed(TypedDict):
    """Records of a log that no rule fixes."""

    records: list[dict[str, Any]]
    reason: str
