"""The gates: every call that may cross from one compartment into another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from bulkhead_policy.model import CORE, BlindSpot, Evidence, Gate, GateKind

from . import knowledge, lending
from .binary.callers import Callers
from .callgraph import CallGraph
from .facts import NONE, Root
from .layouts import Layout
from .program import Program, Symbol, Unit
from .summaries import Summaries, passes

#: Each place that makes a call: whether it was widened, and the pointer that it goes through.
Sites = dict[Evidence, tuple[bool, str | None]]
_Key = tuple[str, Symbol, str, GateKind]


class Crossing(Struct, gc=False):
    """The calls from one compartment to one function."""

    source: str
    callee: Symbol
    #: The name that the source uses, which may be an alias.
    name: str
    kind: GateKind
    #: A distribution has a million crossings, so those with one and the same site share this.
    sites: Sites
    #: Some of those places are outside the source's IR: in a lent function, or in assembly.
    is_onward: bool = False


class Boundary:
    """All crossings. Rules may add and remove some before they become gates."""

    def __init__(
        self, program: Program, graph: CallGraph, summaries: Summaries, callers: Callers
    ) -> None:
        self._program, self._graph, self._summaries = program, graph, summaries
        self._handlers = graph.interrupt_handlers() | callers.handlers
        self.crossings: dict[_Key, Crossing] = {}
        imports = {
            binary.module: {row.name for row in binary.facts.symbols if row.linkage == "undefined"}
            for binary in program.binaries
            if binary.source.is_module
        }
        for unit in program.units:
            self._add_calls(unit, imports.get(unit.module))
            self._add_assembly(unit)
        self._add_imports()
        #: For each compartment, the core's functions that it runs with its own rights.
        self.lent = self._add_lent_calls()
        for entry in program.module_entries():
            if not self._is_called(CORE, entry, entry.name, "callback"):
                self.add_callback(CORE, entry, entry.definition, "the module loader", exact=True)
        for unit in program.units:
            if unit.compartment != CORE or not program.has_whole_core:
                self._add_unseen_callers(unit)
            for symbol, at in unit.looked_up:
                if symbol and not symbol.code and (symbol.is_function or not symbol.definition):
                    self._add_guesses([unit.compartment], symbol, at, "symbol_get()")
        self._add_unseen_callbacks()
        for callbacks in callers:
            self._add_guesses(*callbacks)
        self._add_unused_exports()

    def _is_called(self, *key: object) -> bool:
        return key in self.crossings

    def add(
        self,
        source: str,
        callee: Symbol,
        name: str,
        kind: GateKind,
        at: Evidence,
        through: str | None = None,
        exact: bool = True,
    ) -> None:
        """Note a call, if it leaves its compartment."""
        if callee.compartment == source:
            return
        key = (source, callee, name, kind)
        crossing = self.crossings.get(key)
        if crossing is None:
            self.crossings[key] = Crossing(*key, {at: (not exact, through)})
        elif at not in crossing.sites or (exact and crossing.sites[at][0]):
            if len(crossing.sites) == 1:
                crossing.sites = dict(crossing.sites)
            crossing.sites[at] = (not exact, through)

    def _kind(self, source: str, callee: Symbol) -> GateKind:
        return "interrupt" if source == CORE and callee in self._handlers else "callback"

    def add_callback(
        self, source: str, callee: Symbol, at: Evidence | None, through: str, exact: bool
    ) -> None:
        """Note a call through a pointer."""
        kind = self._kind(source, callee)
        self.add(source, callee, callee.name, kind, at or Evidence("", 0), through, exact)

    def _add_calls(self, unit: Unit, imports: set[str] | None) -> None:
        source = unit.compartment
        for _, function in unit.functions:
            for call in function.calls:
                if call.callee == NONE or unit.symbols[call.callee].compartment == source:
                    continue
                callee, name = unit.symbols[call.callee], unit.facts.symbols[call.callee].name
                same_module = callee.unit is not None and callee.unit.module == unit.module
                # What the linked module does not import was optimised away.
                dead = imports is not None and name not in imports and not same_module
                if not dead and (callee.definition or name not in knowledge.LINK_ERRORS):
                    self.add(source, callee, name, "call", unit.evidence(call.line))
        for site in self._graph.sites[unit]:
            for callee, exact in site.targets.items():
                if callee.compartment != source:
                    self.add_callback(source, callee, site.evidence, site.through, exact)

    def _add_assembly(self, unit: Unit) -> None:
        source, at, found = unit.compartment, unit.evidence(NONE), unit.facts.assembly
        for index in found.called:
            callee, name = unit.symbols[index], unit.facts.symbols[index].name
            if name not in knowledge.RETURN_THUNKS and name not in knowledge.INDIRECT_THUNKS:
                self._add_onward(source, callee, name, at)
        for callee in (unit.symbols[index] for index in found.taken):
            if callee.is_function and callee.definition and unit.has_opaque_assembly:
                self.add_callback(source, callee, at, "a pointer in assembly", exact=False)

    def _add_onward(self, source: str, callee: Symbol, name: str, at: Evidence) -> None:
        self.add(source, callee, name, "call", at)
        if crossing := self.crossings.get((source, callee, name, "call")):
            crossing.is_onward = True

    def _add_lent_calls(self) -> dict[str, list[Symbol]]:
        summaries, called = self._summaries, defaultdict(list)
        for crossing in self.crossings.values():
            if crossing.kind == "call" and summaries.is_lent(crossing.source, crossing.callee):
                called[crossing.source].append(crossing.callee)
        lent = {source: lending.reached(summaries, found) for source, found in called.items()}
        for source, function in ((s, f) for s, functions in lent.items() for f in functions):
            assert function.unit and function.code
            for unit, call, callee in lending.onward(summaries, function):
                name = unit.facts.symbols[call.callee].name
                self._add_onward(source, callee, name, unit.evidence(call.line))
            for call in (call for call in function.code.calls if call.site != NONE):
                site = self._graph.sites[function.unit][call.site]
                for callee, exact in site.targets.items():
                    self.add_callback(source, callee, site.evidence, site.through, exact)
        return lent

    def _why_switch(self, crossing: Crossing) -> str | None:
        source, callee, summaries = crossing.source, crossing.callee, self._summaries
        if crossing.kind != "call":
            return None if summaries.is_pure(callee) else _BY_POINTER
        # What a rule adds comes too late to be given a lent function's calls and writes.
        if callee in summaries.lent and callee not in self.lent.get(source, ()):
            return summaries.why_not_borrowed(callee)
        return summaries.why_switch(source, callee)

    def _add_imports(self) -> None:
        """Add the calls that only an object shows: made by the back end, or in assembly files."""
        compartments: dict[str, set[str]] = {}
        for unit in self._program.units:
            compartments.setdefault(unit.module, set()).add(unit.compartment)
        for binary in self._program.binaries:
            is_module = binary.source.is_module
            sources = sorted(
                (is_module and compartments.get(binary.module)) or [binary.compartment]
            )
            sites: Sites = {binary.evidence: (False, None)}
            for row, callee in zip(binary.facts.symbols, binary.symbols, strict=True):
                if not row.called or row.linkage != "undefined":
                    continue
                keys: list[_Key] = [(source, callee, row.name, "call") for source in sources]
                if self.crossings.keys().isdisjoint(keys):
                    for key in keys:
                        if key[0] != callee.compartment:
                            self.crossings[key] = Crossing(*key, sites)

    def _add_unseen_callers(self, unit: Unit) -> None:
        """Code that was not seen may call any function that it can reach from its arguments."""
        for _, function in unit.functions:
            for call in function.calls:
                callee = unit.symbols[call.callee] if call.site == NONE else None
                if not callee or not callee.is_unseen:
                    continue
                layouts = [
                    unit.layouts[p.layout]
                    for _, p in passes(unit, call)
                    if p.layout != NONE and p.root != Root.GLOBAL
                ]
                handed = [
                    unit.symbols[p.reference]
                    for _, p in passes(unit, call)
                    if p.root == Root.GLOBAL
                ]
                handed += [
                    s for n in range(_MOST_ARGUMENTS) for s in self._graph.passed_to(callee, n)
                ]
                for target in self._reachable(handed, layouts):
                    at, through = unit.evidence(call.line), f"an argument of {callee.name}"
                    self.add_callback(callee.compartment, target, at, through, exact=False)

    def _reachable(self, symbols: list[Symbol], layouts: list[Layout]) -> set[Symbol]:
        seen = set(symbols)
        for symbol in symbols:
            if symbol.unit and symbol.data:
                new = {symbol.unit.symbols[index] for index in symbol.data.mentions} - seen
                seen |= new
                symbols += new
                seen |= self._graph.stored_in_variable(symbol)
        if layouts:
            seen |= self._graph.stored_in(self._program.layouts.reachable(layouts))
        return {symbol for symbol in seen if symbol.is_function}

    def _add_unseen_callbacks(self) -> None:
        """Without IR for one side, any function whose address leaves its code may be called."""
        candidates = [] if self._program.has_whole_core else list(self._graph.stored_in(None))
        if not any(
            c.callee.compartment == CORE or c.source == CORE for c in self.crossings.values()
        ):
            candidates = [f for f in candidates if not self._is_resolved(f)]
        for function in candidates:
            at = function.taken or function.definition
            self._add_guesses([CORE], function, at, "code whose IR was not seen")

    def _add_guesses(
        self, sources: Iterable[str], callee: Symbol, at: Evidence | None, through: str
    ) -> None:
        """Note callbacks that no call is known for, from those sources that have none yet."""
        sites: Sites = {at or Evidence("", 0): (True, through)}
        for source in sources:
            key = (source, callee, callee.name, self._kind(source, callee))
            if source != callee.compartment and key not in self.crossings:
                self.crossings[key] = Crossing(*key, sites)

    def _add_unused_exports(self) -> None:
        """An export is an entry point even if no input imports it. Its user then runs as core."""
        entries = self.entries()
        for binary in self._program.binaries:
            for symbol in binary.symbols if binary.is_opaque else ():
                if (
                    symbol.is_binary
                    and symbol.exported
                    and symbol.is_function
                    and symbol not in entries
                ):
                    self._add_guesses(
                        [CORE], symbol, symbol.definition, "a module that is no input"
                    )

    def _is_resolved(self, function: Symbol) -> bool:
        return any(
            function in site.targets for sites in self._graph.sites.values() for site in sites
        )

    def compartments(self) -> set[str]:
        """Return the inputs' compartments, and the core if they use something that none defines."""
        parts = self._program.parts
        variables = (s for part in parts for s in part.symbols if not s.is_function)
        found = {part.compartment for part in parts}
        if CORE not in found:
            found.update(symbol.compartment for symbol in variables)
        crossings = self.crossings.values()
        return found | {c.source for c in crossings} | {c.callee.compartment for c in crossings}

    def entries(self) -> set[Symbol]:
        """Return the functions that another compartment calls."""
        return {crossing.callee for crossing in self.crossings.values()}

    def _merged(self) -> Iterator[Crossing]:
        """Yield one crossing for each gate, in order."""
        by_source: dict[str, list[Crossing]] = defaultdict(list)
        for crossing in self.crossings.values():
            by_source[crossing.source].append(crossing)
        for source in sorted(by_source):
            merged: dict[tuple[str, str, str, str], Crossing] = {}
            for found in by_source[source]:
                callee = found.callee
                key = (callee.compartment, found.name, callee.file or "", found.kind)
                first = merged.setdefault(key, found)
                # Each file that includes a header has its own copy of its static functions.
                if first is not found:
                    earlier = first.callee.taken
                    kept = (
                        callee
                        if callee.taken and earlier and callee.taken < earlier
                        else first.callee
                    )
                    merged[key] = replace(first, callee=kept, sites=found.sites | first.sites)
            yield from map(merged.__getitem__, sorted(merged))

    def gates(self) -> list[Gate]:
        """Return the gates in order, numbering those that switch rights."""
        gates, next_id = [], 0
        for crossing in self._merged():
            callee, is_direct = crossing.callee, crossing.kind == "call"
            reason = self._why_switch(crossing)
            if len(crossing.sites) == 1:
                ((at, (widened, through)),) = crossing.sites.items()
            else:
                at, (widened, through) = min(crossing.sites.items(), key=lambda s: (s[1][0], s[0]))
            aliases = callee.aliases and sorted({callee.name, *callee.aliases} - {crossing.name})
            gates.append(
                Gate(
                    id=next_id if reason else None,
                    source=crossing.source,
                    target=callee.compartment,
                    function=crossing.name,
                    file=callee.file,
                    kind=crossing.kind,
                    switch=reason is not None,
                    exact=not widened,
                    evidence=at,
                    sites=len(crossing.sites),
                    through=through,
                    registered=None if is_direct else callee.taken,
                    reason=reason or (_LENT if callee in self._summaries.lent else _BORROWED),
                    aliases=tuple(aliases),
                    uses=self._summaries.uses(callee) if reason else (),
                )
            )
            next_id += 2 * bool(reason)
        return gates

    def blind_spots(self) -> Iterable[BlindSpot]:
        """Yield the called functions that no input defines."""
        program = self._program
        opaque = {binary.evidence for binary in program.binaries if binary.is_opaque}
        # With nothing known of the core, nearly every import of a distribution would get a row.
        summed: Counter[tuple[str, Evidence]] = Counter()
        for crossing in self.crossings.values():
            if crossing.callee.definition or crossing.name in program.elsewhere:
                continue
            if (at := min(crossing.sites)) in opaque and not program.knows_core:
                summed[crossing.source, at] += crossing.kind == "call"
            else:
                yield BlindSpot(
                    "undefined",
                    crossing.source,
                    crossing.name,
                    "no input defines it; it is taken to be the core's",
                    at,
                    len(crossing.sites),
                )
        for (source, at), count in (+summed).items():
            detail = "no input defines some of its imports; they are taken to be the core's"
            yield BlindSpot("undefined", source, at.file, detail, at, count)


_MOST_ARGUMENTS = 16
_BORROWED = "it writes only what its caller hands it"
_LENT = "it runs as its caller, whose gates its own calls go through"
_BY_POINTER = "it is called through a pointer"
