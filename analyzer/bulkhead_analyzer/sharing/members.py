"""Members of protected structs that a module passes on by their address.

The rows for a struct do not hold inside a protected one. But a module that passes
`&current->task_frag` to its own function writes the task there, though that code sees only a
`struct page_frag`.
"""

from bulkhead_policy.model import CORE, Evidence

from ..facts import NONE
from ..layouts import Layout
from ..program import Program, Symbol
from ..summaries import CAPTURED, WRITTEN, Summaries, passes
from .objects import Objects, Target
from .usage import Handover, Usages
from .writes import Permission


def _add_rows(
    source: str,
    to: Target,
    member: Layout,
    callee: Symbol,
    at: Evidence,
    usages: Usages,
    objects: Objects,
) -> None:
    usage, inner = usages[to.object], usages.get(objects.of_type(member))
    usage.grants.setdefault(
        Handover(source, "hand", to.fields(0, 1, 0, False)[0]), (at, callee.name)
    )
    known = {p.field for p in usage.permissions if p.compartment == source}
    for written in [p.field for p in inner.permissions if p.compartment == source] if inner else ():
        for part in to.fields(written.offset, written.size or member.size, 0, False):
            if part not in known:
                known.add(part)
                usage.permissions.append(Permission(source, part, None, {at: True}))


def add(program: Program, summaries: Summaries, objects: Objects, usages: Usages) -> None:
    """Give each module, in such a member, the fields that it writes of the member's struct."""
    for unit in (unit for unit in program.units if unit.compartment != CORE):
        for call in (call for _, code in unit.functions for call in code.calls):
            callee = unit.symbols[call.callee] if call.site == NONE else None
            if not callee or callee.compartment != unit.compartment:
                continue
            parameters = callee.code.parameters if callee.code else []
            for position, place in passes(unit, call):
                if place.layout == NONE or position >= len(parameters) or not callee.unit:
                    continue
                member, to = (
                    callee.unit.layout(parameters[position].pointee),
                    objects.locate(unit, place),
                )
                is_protected = to.object in usages and usages[to.object].protected
                may_write = summaries.flags(callee, position) & (WRITTEN | CAPTURED)
                if is_protected and may_write and member and to.layout not in (None, member):
                    at = unit.evidence(call.line)
                    _add_rows(unit.compartment, to, member, callee, at, usages, objects)
