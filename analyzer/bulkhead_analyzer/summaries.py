"""What each function does with its pointer arguments, through all that it calls, and which
functions may keep their caller's rights."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from bulkhead_policy.model import CORE, Evidence, Use

from . import facts, knowledge
from .callgraph import CallGraph, Site
from .data_path import DataPath
from .facts import NONE, Root
from .layouts import Layout
from .lendable import Lendable
from .program import Program, Symbol, Unit

#: The pointer may outlive the call.
CAPTURED = 1
WRITTEN = 2
#: Pointers are read from what it points to.
OPENED = 4
#: Another compartment writes it with its own rights.
LENT = 8
_EVERYTHING = CAPTURED | WRITTEN | OPENED | LENT

# Recursion could add offsets for ever. Past this many, a write may be anywhere from the pointer on.
_MOST_WRITES = 64
#: How many arguments a gate can check. The last two are on the stack.
_CHECKED = 8

Callee = Symbol | Site


class ArgumentWrite(NamedTuple):
    """A write at an offset from an argument."""

    offset: int
    size: int
    mask: int
    is_block: bool
    #: The compartment whose rights it is made with, and the function that borrows them.
    rights: str
    via: str | None
    #: The struct and offset that the writing code took it for. Such a write has a row of its own
    #: there, and is only passed up to callers whose rights it is made with.
    typed: tuple[Layout, int] | None
    #: In that struct, it is indexed along an array; and the size of the array that the code names.
    indexed: bool = False
    array: int = NONE

    def through(self, unit: Unit, place: facts.Place) -> "ArgumentWrite":
        """Return it as seen from the argument that a place is reached through."""
        moved = self._replace(offset=self.offset + place.offset)
        layout = unit.layout(place.struct)
        if not layout:
            return moved._replace(size=NONE) if place.flags & facts.INDEXED else moved
        # The callee has found a larger struct around the one that it was handed.
        is_behind = place.layout_offset + self.offset >= layout.size
        if self.typed and is_behind and self.typed[0].size > layout.size:
            return moved
        if place.flags & facts.SPREAD:
            start = place.offset - place.layout_offset
            return ArgumentWrite(start, NONE, 0, True, self.rights, self.via, (layout, 0))
        return moved._replace(
            typed=(layout, place.layout_offset + self.offset),
            indexed=self.indexed or bool(place.flags & facts.WITHIN),
            array=self.array if self.typed else place.array,
        )


class _Pass(NamedTuple):
    caller: Symbol
    place: facts.Place
    line: int


def passes(unit: Unit, call: facts.Call) -> Iterator[tuple[int, facts.Place]]:
    """Yield each argument's index with each place that it may point to."""
    flat = call.passes
    return zip(flat[::2], map(unit.facts.places.__getitem__, flat[1::2]), strict=True)


class Summaries:
    """Summaries of all functions."""

    def __init__(
        self,
        program: Program,
        graph: CallGraph,
        protected: Collection[str],
        borrowers: Collection[str],
        path: DataPath,
    ) -> None:
        """`borrowers` are the compartments that run the functions of lending.py themselves."""
        self._borrowers, self.path = borrowers, path
        self._graph = graph
        self._protected = protected
        self._flags: dict[tuple[Symbol, int], int] = {}
        self._uses: dict[Symbol, tuple[tuple[int, Use], ...]] = {}
        self._forwarded: dict[tuple[Callee, int], list[_Pass]] = defaultdict(list)
        self._callers: dict[Symbol, list[Symbol]] = defaultdict(list)
        #: For each function that must switch rights, why.
        self._reasons: dict[Symbol, str] = {}
        self.writes: dict[Callee, dict[int, dict[ArgumentWrite, Evidence | None]]] = {}
        for unit in program.units:
            for symbol, function in unit.functions:
                self._read(unit, symbol, function)
        self._spread_flags()
        self._decide_rights(program)
        self.lent = Lendable(
            program, graph, path, self._reasons.get, lambda f, n: self.flags(f, n) & WRITTEN
        ).functions
        self._spread_flags()
        self._lift_writes(program)

    def callee(self, unit: Unit, call: facts.Call) -> Callee:
        """Return what a call calls."""
        return (
            unit.symbols[call.callee] if call.site == NONE else self._graph.sites[unit][call.site]
        )

    def _read(self, unit: Unit, symbol: Symbol, function: facts.Function) -> None:
        places = unit.facts.places
        for call in function.calls:
            callee = self.callee(unit, call)
            if not call.doomed and isinstance(callee, Symbol):
                self._callers[callee].append(symbol)
            flat = call.passes
            for at in range(0, len(flat), 2):
                place = places[flat[at + 1]]
                if place.root == Root.ARGUMENT:
                    self._forwarded[callee, flat[at]].append(_Pass(symbol, place, call.line))

    def passing_to(self, callees: Iterable[Symbol], position: int) -> set[Symbol]:
        """Return the callees, and each function whose own argument becomes theirs, unchanged."""
        work = [(callee, position) for callee in callees]
        found = set(work)
        for key in work:
            sources = self._forwarded.get(key, ())
            new = {(p.caller, p.place.reference) for p in sources if not p.place.offset} - found
            found |= new
            work += new
        return {function for function, _ in found}

    def flags(self, callee: Callee, position: int) -> int:
        """Return what may happen to the object that an argument points to."""
        if isinstance(callee, Site):
            return _EVERYTHING
        if (found := self._flags.get((callee, position))) is None:
            found = self._flags[callee, position] = _own_flags(callee, position)
        return found

    def effect(self, caller: str, callee: Callee, position: int) -> int:
        """Return `flags` as seen from the compartment `caller`, for which another's are lent."""
        flags = self.flags(callee, position)
        if isinstance(callee, Symbol) and callee.compartment != caller:
            switches = callee in self._reasons or caller == CORE
            flags |= LENT if flags & WRITTEN and switches else 0
        return flags

    def uses(self, callee: Symbol) -> tuple[tuple[int, Use], ...]:
        """Return the pointers that a gate to a function has to check."""
        if callee not in self._uses:
            self._uses[callee] = tuple(self._find_uses(callee))
        return self._uses[callee]

    def _find_uses(self, callee: Symbol) -> list[tuple[int, Use]]:
        parameters = callee.code.parameters[:_CHECKED] if callee.code else []
        changed: dict[int, Use] = {
            position: "changes"
            for position, parameter in enumerate(parameters)
            if parameter.kind == "pointer" and self.may_change(callee, position)
        }
        return sorted((changed | knowledge.known_uses(callee.name)).items())

    def may_change(self, callee: Callee, position: int) -> bool:
        """Say whether a call may write through an argument, now or later."""
        code = callee.code if isinstance(callee, Symbol) else None
        is_const = code and position < len(code.parameters) and code.parameters[position].is_const
        # What it keeps, even in a local, it may write later.
        return bool(self.flags(callee, position) & (WRITTEN if is_const else WRITTEN | CAPTURED))

    def escapes(self, caller: str, callee: Callee, position: int) -> bool:
        """Say whether a call may keep an argument, or write it with another's rights."""
        return bool(self.effect(caller, callee, position) & (CAPTURED | LENT))

    def _spread_flags(self) -> None:
        work = list(self._forwarded)
        while work:
            callee, position = key = work.pop()
            for caller, place, _ in self._forwarded.get(key, ()):
                old = self.flags(caller, place.reference)
                new = old | self.effect(caller.compartment, callee, position)
                if new != old and not knowledge.is_modelled(caller.name):
                    self._flags[caller, place.reference] = new
                    work.append((caller, place.reference))

    def _own_reason(self, symbol: Symbol) -> str | None:
        name, unit = symbol.name, symbol.unit
        if name in knowledge.ALWAYS_SWITCH:
            return "it may run the scheduler or softirqs"
        if name in knowledge.NEVER_SWITCH:
            return None
        if not symbol.code or not unit:
            return "its IR was not seen" if knowledge.borrowed_arguments(name) is None else None
        for write in symbol.code.writes:
            if reason := self._why_not_writable(unit, unit.facts.places[write.place]):
                return f"it writes {reason}"
        for call in symbol.code.calls:
            if call.doomed:
                continue
            if call.site != NONE:
                return "it makes an indirect call"
            for position, place in passes(unit, call):
                if self.flags(unit.symbols[call.callee], position) & WRITTEN and (
                    reason := self._why_not_writable(unit, place)
                ):
                    return f"it has {unit.symbols[call.callee].name} write {reason}"
        return (
            "it manages the heap or the log"
            if knowledge.is_allocator(name) or name in knowledge.INERT
            else None
        )

    def _why_not_writable(self, unit: Unit, place: facts.Place) -> str | None:
        """Name the memory, unless it is the caller's to hand over."""
        layout = unit.layout(place.layout)
        if place.root == Root.GLOBAL:
            name = unit.symbols[place.reference].name
            return None if name in knowledge.COMMON else name
        if place.root == Root.LOCAL:
            return None
        if place.root == Root.ARGUMENT and not (layout and layout.name in self._protected):
            return None
        return layout.name if layout else "memory that it was not given"

    def _decide_rights(self, program: Program) -> None:
        imports = (s for part in program.parts for s in part.symbols)
        candidates = dict.fromkeys([*program.functions, *(s for s in imports if s.is_function)])
        work = []
        for symbol in candidates:
            if reason := self._own_reason(symbol):
                self._reasons[symbol] = reason
                work.append(symbol)
        for callee in work:
            for caller in self._callers.get(callee, ()):
                if caller not in self._reasons and caller.name not in knowledge.NEVER_SWITCH:
                    self._reasons[caller] = f"it calls {callee.name}, which must switch"
                    work.append(caller)

    def why_switch(self, source: str, callee: Symbol) -> str | None:
        """Say why a direct call from `source` must change rights; None if it need not."""
        if source == CORE:
            return "the core's rights are never lent"
        return None if self.is_lent(source, callee) else self._reasons.get(callee)

    def why_not_borrowed(self, callee: Symbol) -> str | None:
        """Say why a function cannot run with its caller's rights from start to end."""
        return self._reasons.get(callee)

    def is_lent(self, source: str, callee: Callee) -> bool:
        return source in self._borrowers and callee in self.lent

    def is_pure(self, callee: Symbol) -> bool:
        """Say whether a function of the core writes nothing but its locals."""
        is_known = callee.compartment == CORE and callee.code
        return bool(is_known and callee not in self._reasons and not self.writes.get(callee))

    def seen_from(self, source: str, callee: Callee, write: ArgumentWrite) -> list[ArgumentWrite]:
        """Return a callee's write as its caller accounts for it; nothing if the callee does."""
        if (
            isinstance(callee, Site)
            or callee.compartment == source
            or self.why_switch(source, callee)
        ):
            is_own = isinstance(callee, Symbol) and callee.compartment == source
            return [write] if write.typed is None or is_own else []
        borrowed = write._replace(rights=source, via=callee.name)
        # A lent function may make the write itself, or call on to one that does.
        return [borrowed, write] if callee in self.lent else [borrowed]

    def _lift_writes(self, program: Program) -> None:
        work: list[tuple[Callee, int, ArgumentWrite, Evidence | None]] = []

        def add(callee: Callee, position: int, write: ArgumentWrite, at: Evidence | None) -> None:
            if write.typed and callee in self._reasons:
                return
            known = self.writes.setdefault(callee, {}).setdefault(position, {})
            if len(known) >= _MOST_WRITES:
                write = ArgumentWrite(0, NONE, 0, True, write.rights, write.via, None)
            if write not in known:
                known[write] = at
                work.append((callee, position, write, at))

        for seed in _own_writes(program):
            add(*seed)
        sites: dict[Callee, list[Site]] = defaultdict(list)
        for unit_sites in self._graph.sites.values():
            for site in unit_sites:
                for target in site.targets:
                    sites[target].append(site)
        for callee, position, write, at in work:
            for site in sites.get(callee, ()) if write.typed is None else ():
                add(site, position, write, at)
            for caller, place, line in self._forwarded.get((callee, position), ()):
                if not caller.unit or knowledge.is_modelled(caller.name):
                    continue
                # Where the caller knows the struct, the write ends there, as a row.
                for seen in self.seen_from(caller.compartment, callee, write):
                    lifted = seen.through(caller.unit, place)
                    add(caller, place.reference, lifted, at or caller.unit.evidence(line))


def _written_by_name(symbol: Symbol) -> list[int] | None:
    """Return the arguments that a function writes, if that is taken from knowledge and not IR."""
    if knowledge.is_modelled(symbol.name):
        return knowledge.FORMATTING.get(symbol.name, [])
    return None if symbol.code else knowledge.borrowed_arguments(symbol.name)


def _own_flags(symbol: Symbol, position: int) -> int:
    if (written := _written_by_name(symbol)) is not None:
        copies = symbol.name in knowledge.DUPLICATORS or (written and not symbol.code and position)
        return WRITTEN if position in written else OPENED if copies and position < 2 else 0
    if not symbol.code or not symbol.unit or position >= len(symbol.code.parameters):
        return _EVERYTHING
    parameter, places = symbol.code.parameters[position], symbol.unit.facts.places
    targets = (places[write.place] for write in symbol.code.writes)
    writes = any(p.root == Root.ARGUMENT and p.reference == position for p in targets)
    return CAPTURED * parameter.captured | OPENED * parameter.opened | WRITTEN * writes


def _own_writes(program: Program) -> Iterator[tuple[Symbol, int, ArgumentWrite, Evidence | None]]:
    symbols = dict.fromkeys(s for unit in program.units for s in unit.symbols if s.is_function)
    for symbol in symbols:
        unit, written = symbol.unit, _written_by_name(symbol)
        for position in written or ():
            yield (
                symbol,
                position,
                ArgumentWrite(0, NONE, 0, True, symbol.compartment, None, None),
                None,
            )
        if written is not None or not unit or not symbol.code:
            continue
        for write in symbol.code.writes:
            place = unit.facts.places[write.place]
            if place.root == Root.ARGUMENT:
                shape = (write.size, write.mask, write.is_block)
                own = ArgumentWrite(0, *shape, symbol.compartment, None, None).through(unit, place)
                yield symbol, place.reference, own, unit.evidence(write.line)
