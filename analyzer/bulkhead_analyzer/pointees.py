"""What a module has to pass where a gated function writes: which structs, or how many bytes."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import CORE, Pointee

from . import knowledge
from .facts import NONE
from .layouts import Layout
from .program import Program, Symbol
from .summaries import WRITTEN, Summaries


class Pointees:
    """Knows which structs any code takes for which others."""

    def __init__(self, program: Program, summaries: Summaries) -> None:
        self._summaries = summaries
        self._rows: dict[Symbol, tuple[Pointee, ...]] = {}
        self._taken_for: dict[str, set[str]] = defaultdict(set)
        for unit in program.units:
            for index, taken in (cast for _, code in unit.functions for cast in code.casts):
                place = unit.facts.places[index]
                around = unit.layout(place.layout)
                real = around and around.struct_at(place.layout_offset)
                if real and real.is_base:
                    self._taken_for[unit.layouts[taken].name].add(real.name)

    def of(self, callee: Symbol) -> tuple[Pointee, ...]:
        """Return the rows for a function. A module has keys against another's writes."""
        if callee not in self._rows:
            self._rows[callee] = tuple(self._find(callee)) if callee.compartment == CORE else ()
        return self._rows[callee]

    def _structs(self, declared: Layout) -> tuple[str, ...]:
        """The core may have allocated it as a struct that it starts with."""
        bases = [declared]
        for base in bases:
            bases += [inner for inner, offset, _ in base.parts if not offset and inner.is_base]
        named = {base.name for base in bases if not base.is_anonymous}
        others = named.union(*(self._taken_for[name] for name in named))
        return declared.name, *sorted(others - {declared.name})

    def _find(self, callee: Symbol) -> Iterator[Pointee]:
        if not callee.code or not callee.unit:
            return
        parameters = callee.code.parameters
        for position, use in self._summaries.uses(callee):
            if position >= len(parameters) or use not in ("changes", "writes"):
                continue
            parameter = parameters[position]
            if parameter.is_buffer and self._summaries.flags(callee, position) & WRITTEN:
                is_limit = callee.name in knowledge.LIMITED
                length_bytes = parameters[position + 1].size if parameter.is_counted else 0
                yield Pointee(position, (), length_bytes, is_limit)
            elif use == "changes" and parameter.pointee != NONE:
                declared = callee.unit.layouts[parameter.pointee]
                # A struct with no members has the address of whatever follows it.
                if declared.size and not declared.is_anonymous:
                    yield Pointee(position, self._structs(declared))
