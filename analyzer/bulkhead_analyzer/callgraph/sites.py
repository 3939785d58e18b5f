"""An indirect call, and where its pointer comes from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from bulkhead_policy.model import Evidence

from .. import facts
from ..program import Symbol, Unit
from .cells import Cell, cell_text, locate

#: The functions that a call may reach, each with whether a flow shows it or only its signature.
Targets = Mapping[Symbol, bool]


@dataclass(frozen=True)
class Loaded:
    cell: Cell

    def __str__(self) -> str:
        return cell_text(self.cell)


@dataclass(frozen=True)
class Parameter:
    function: Symbol
    position: int

    def __str__(self) -> str:
        return f"arg{self.position} of {self.function.name}"


@dataclass(frozen=True)
class Result:
    function: Symbol

    def __str__(self) -> str:
        return f"the result of {self.function.name}"


@dataclass(frozen=True)
class StaticCall:
    trampoline: Symbol

    def __str__(self) -> str:
        return self.trampoline.name


class Untyped(Enum):
    CAST = "a pointer that was cast"
    MEMORY = "a pointer from memory of unknown type"

    def __str__(self) -> str:
        return self.value


Origin = Loaded | Parameter | Result | StaticCall | Untyped


def origins(unit: Unit, site: facts.Site) -> Iterator[Origin]:
    """Yield where the pointer of a call may come from."""
    for row in (unit.facts.nodes[index] for index in site.nodes):
        if row.kind == "load" or row.chain:
            yield Loaded(locate(unit, row)[0][-1] if row.chain else unit.symbols[row.reference])
        elif row.kind == "parameter":
            yield Parameter(unit.symbols[row.reference], row.position)
        elif row.kind == "result":
            yield Result(unit.symbols[row.reference])
        elif row.kind == "static":
            yield StaticCall(unit.symbols[row.reference])
        elif row.kind in ("other", "any"):
            yield Untyped.CAST if row.kind == "other" else Untyped.MEMORY


@dataclass(eq=False, frozen=True)
class Site:
    """An indirect call."""

    unit: Unit
    row: facts.Site
    origins: tuple[Origin, ...]
    #: Calls with the same targets share one mapping.
    targets: Targets

    @property
    def evidence(self) -> Evidence:
        return self.unit.evidence(self.row.line)

    @property
    def cells(self) -> list[Cell]:
        """The members or variables that the pointer is loaded from."""
        return [origin.cell for origin in self.origins if isinstance(origin, Loaded)]

    @cached_property
    def through(self) -> str:
        """Names the pointer for a person."""
        return " or ".join(dict.fromkeys(map(str, self.origins))) or "a pointer"
