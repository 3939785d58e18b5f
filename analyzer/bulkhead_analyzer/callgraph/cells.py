"""The memory that holds function pointers: members of structs, and variables."""

from .. import facts
from ..layouts import Layout
from ..program import Symbol, Unit

#: A struct and the offset of one of its members.
Link = tuple[Layout, int]
#: The members that lead to a pointer, outermost first.
Chain = tuple[Link, ...]
Cell = Link | Symbol
#: The object and the field, as a policy has them.
CellName = tuple[str, str | None]


def may_alias(first: Chain, second: Chain) -> bool:
    """One chain is the end of the other: `a.ops.f` may be `ops.f`, but is never `b.ops.f`."""
    shared = min(len(first), len(second))
    return first[-shared:] == second[-shared:]


def locate(unit: Unit, row: facts.Node) -> tuple[Chain, int, bool]:
    """Return a load's or store's chain and position, and whether the pointer's type is in doubt."""
    flat, layouts = row.chain, unit.layouts
    if not flat:
        return (), row.position, False
    last = layout, offset = layouts[flat[-2]], flat[-1]
    outer = [(layouts[flat[at]], flat[at + 1]) for at in range(0, len(flat) - 2, 2)]
    written = unit.facts.layouts[flat[-2]]
    if written.file or not written.is_opaque:
        return (*outer, last), row.position, False
    links, within, kind = layout.chain_at(offset)
    return (*outer, *links), row.position - offset + within, kind != "code"


def _is_typed(member: facts.Member) -> tuple[bool, bool]:
    """Rank a union's members. A pointer that needs a name for what it points to has no struct."""
    return member.kind != "code", bool(member.struct)


def cell_name(cell: Cell) -> CellName:
    """Return the object and the field of a cell."""
    if isinstance(cell, Symbol):
        return cell.name, None
    layout, offset = cell
    here = [m for m in layout.members if m.first_bit == 8 * offset and not m.embeds]
    return layout.name, min(here, key=_is_typed).name if here else None


def cell_text(cell: Cell) -> str:
    """Return `struct x.field`, or a variable's name."""
    return ".".join(filter(None, cell_name(cell)))
