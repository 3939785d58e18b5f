"""What the compiler passes need of a policy.

Who may use which gate, and which key a module's allocation gets, is for the monitor to decide.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import get_args

import msgspec

from bulkhead_policy import knowledge
from bulkhead_policy.model import CORE, Memory, Policy

#: The core takes whole pages too often to label them all.
_ON_DEMAND: tuple[Memory, ...] = ("order", "pages", "device", "devices")


class FilePlan(msgspec.Struct):
    """What the passes do in one source file."""

    locals: list[str] = []
    #: The core's allocation sites that are shared, each with its class's key, and with 0 those
    #: that would otherwise have no label. A site is `function:line`.
    sites: dict[str, int] = {}
    #: The functions whose values a rule checks.
    checked: list[str] = []
    #: The functions that keep their caller's rights, and those that they call through a gate.
    lent: list[str] = []
    onward: list[str] = []


class AllocatorPlan(msgspec.Struct, frozen=True):
    """An allocator as a site's label has it."""

    memory: int
    size: int
    flags: int
    on_demand: bool


class Lock(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One of the `locks` in knowledge.toml."""

    give: tuple[str, ...]
    take: tuple[str, ...] = ()
    fallible: tuple[str, ...] = ()
    handed_to: dict[str, int] = {}
    by_result: bool = False


def _spinning_locks() -> Iterator[Lock]:
    """A configuration may inline each of these, and its name then has one more underscore."""

    def both(*names: str) -> tuple[str, ...]:
        return tuple(f"{prefix}raw_{name}" for name in names for prefix in ("_", "__"))

    for kind in ("spin", "read", "write"):
        for on, off in (("", ""), ("_bh", "_bh"), ("_irq", "_irq"), ("_irqsave", "_irqrestore")):
            takes = (f"{kind}_lock{on}{end}" for end in ("", "_nested", "_nest_lock"))
            gives = both(f"{kind}_unlock{off}", f"{kind}_unlock")
            yield Lock(gives, both(*takes, f"{kind}_trylock{on}"))


class Knowledge(msgspec.Struct):
    """What the passes know of Linux."""

    allocators: dict[str, AllocatorPlan]
    locks: tuple[Lock, ...] = (
        *msgspec.convert(knowledge.DATA["locks"], list[Lock]),
        *_spinning_locks(),
    )
    largest_local: int = knowledge.LARGEST_LOCAL
    #: The functions that any module may call.
    open: tuple[str, ...] = tuple(knowledge.DATA["functions"]["open"])
    #: The structs in the policy's classes that have pointers to data.
    exposed: tuple[str, ...] = ()
    #: The build makes BTF of the debug info.
    keeps_types: bool = False


def known(policy: Policy, options: Mapping[str, str] = {}) -> Knowledge:
    """Return the built-in knowledge for a configuration, with what the policy's rules add."""
    has_buckets = options.get("CONFIG_SLAB_BUCKETS") == "y"
    shifted = knowledge.DATA["functions"]["bucketed"] if has_buckets else ()
    return Knowledge(
        {
            row.function: AllocatorPlan(
                get_args(Memory).index(row.memory),
                -1 if row.size is None else row.size,
                -1 if row.flags is None else row.flags + (row.function in shifted),
                row.memory in _ON_DEMAND,
            )
            for row in knowledge.allocators(policy.made_by.allocators)
        },
        exposed=tuple(sorted({name for row in policy.classes for name in row.structs})),
        keeps_types=options.get("CONFIG_DEBUG_INFO_BTF") == "y",
    )


def render(policy: Policy) -> bytes:
    """Return the plan that every module is compiled with, as JSON."""
    # A function that keeps its caller's rights needs no gate, unless a rule checks its values.
    ruled = {check.function for check in policy.checks if check.origin == "rule"}
    gated = {
        gate.function
        for gate in policy.gates
        if gate.target == CORE and gate.kind == "call" and (gate.switch or gate.function in ruled)
    }
    return msgspec.json.encode(sorted(gated))


def by_file(policy: Policy) -> dict[str, FilePlan]:
    """Return the plan for each source file that has one."""
    plans: dict[str, FilePlan] = defaultdict(FilePlan)
    keys = {row.name: row.key for row in policy.classes}
    sites: dict[str, set[tuple[str, int]]] = defaultdict(set)
    on_demand = {name for name, row in known(policy).allocators.items() if row.on_demand}
    for placed in policy.objects:
        key = keys.get(placed.sharing_class or "", 0)
        if placed.kind == "local" and placed.file and key:
            plans[placed.file].locals.append(placed.object)
        for site in (site for site in placed.sites if site.compartment == CORE):
            at = site.evidence
            sites[f"{at.function}:{at.line}"].add((at.file, key))
            if (site.allocator in on_demand or not at.line) and site.mode != "private":
                plans[at.file].sites[f"{at.function}:{at.line}"] = 0
    for name, found in sites.items():
        # The monitor knows a site by function and line, and shares it only if all of those agree.
        if len({key for _, key in found}) == 1:
            for file, key in found:
                if key:
                    plans[file].sites[name] = key
    for check in policy.checks:
        if check.origin == "rule" and check.target != CORE and check.file:
            plans[check.file].checked = sorted({*plans[check.file].checked, check.function})
    for row in policy.lent:
        plans[row.file].lent.append(row.function)
        plans[row.file].onward = sorted({*plans[row.file].onward, *row.calls})
    return dict(plans)
