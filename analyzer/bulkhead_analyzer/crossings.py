"""Finds every call that may cross from one compartment into another."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from bulkhead_policy.model import CORE, Evidence, GateKind

from . import knowledge, lending, unseen
from .callgraph import Callback, CallGraph, Site
from .facts import NONE
from .program import Program, Symbol, Unit
from .summaries import Summaries

#: Each place that makes a call: whether it was widened, and the pointer that it goes through.
Places = Mapping[Evidence, tuple[bool, str | None]]
#: A crossing's source, callee, name and kind.
Key = tuple[str, Symbol, str, GateKind]


class Crossing(Struct, frozen=True, gc=False):
    """The calls from one compartment to one function."""

    source: str
    callee: Symbol
    #: The name that the source uses, which may be an alias.
    name: str
    kind: GateKind
    #: A distribution has a million crossings, so those that the same places make share this.
    sites: Places
    #: Some of those places are outside the source's IR: in a lent function, or in assembly.
    is_onward: bool = False


class Crossings:
    """What the code shows, before any rule."""

    def __init__(
        self,
        program: Program,
        graph: CallGraph,
        summaries: Summaries,
        callbacks: Iterable[Callback],
        handlers: Iterable[Symbol],
    ) -> None:
        """`callbacks` and interrupt `handlers` are those that are known without IR."""
        self._program, self._graph = program, graph
        self._handlers = graph.interrupt_handlers().union(handlers)
        self._direct: dict[Key, dict[Evidence, tuple[bool, None]]] = defaultdict(dict)
        self._onward: set[Key] = set()
        self._indirect: dict[str, list[Site]] = defaultdict(list)
        self.found: dict[Key, Crossing] = {}
        imports = {
            binary.module: {row.name for row in binary.facts.symbols if row.linkage == "undefined"}
            for binary in program.binaries
            if binary.source.is_module
        }
        for unit in program.units:
            self._note_calls(unit, imports.get(unit.module))
        self._add_direct()
        self._add_imports()
        #: For each compartment, the core's functions that it runs with its own rights.
        self.lent = self._note_lent_calls(summaries)
        self._add_direct()
        for source, sites in self._indirect.items():
            self._add_indirect(source, sites)
        for entry in program.module_entries():
            self._add([CORE], entry, {entry.evidence: (False, "the module loader")})
        for source, callee, places in unseen.through_arguments(program, graph):
            key = self.callback_key(source, callee)
            known = self.found.pop(key, None)
            self._add([source], callee, {**places, **known.sites} if known else places)
        self._add_guesses(unseen.from_ir(program))
        has_core = any(CORE in (c.source, c.callee.compartment) for c in self.found.values())
        self._add_guesses(unseen.by_the_core(program, graph, is_involved=has_core))
        self._add_guesses(callbacks)
        self._add_guesses(unseen.of_exports(program, {c.callee for c in self.found.values()}))

    def callback_key(self, source: str, callee: Symbol) -> Key:
        """Return the key of a call through a pointer."""
        is_interrupt = source == CORE and callee in self._handlers
        return source, callee, callee.name, "interrupt" if is_interrupt else "callback"

    def _add(self, sources: Iterable[str], callee: Symbol, places: Places) -> None:
        """Add calls through a pointer, from those sources that have none yet."""
        for source in sources:
            key = self.callback_key(source, callee)
            if source != callee.compartment and key not in self.found:
                self.found[key] = Crossing(*key, places)

    def _add_guesses(self, callbacks: Iterable[Callback]) -> None:
        for sources, callee, at, through in callbacks:
            self._add(sources, callee, {at: (True, through)})

    def _note_calls(self, unit: Unit, imports: set[str] | None) -> None:
        source, rows = unit.compartment, unit.facts.symbols
        sites = self._graph.sites[unit]
        if len(unit.functions) < len(unit.facts.functions):
            calls = (call for _, function in unit.functions for call in function.calls)
            sites = [sites[call.site] for call in calls if call.site != NONE]
        self._indirect[source] += sites
        keys: dict[int, Key] = {}
        for index, callee in enumerate(unit.symbols):
            if callee.compartment == source:
                continue
            name = rows[index].name
            same_module = callee.unit is not None and callee.unit.module == unit.module
            # What the linked module does not import was optimised away.
            dead = imports is not None and name not in imports and not same_module
            if not dead and (callee.definition or name not in knowledge.LINK_ERRORS):
                keys[index] = (source, callee, name, "call")
        for _, function in unit.functions if keys else ():
            for call in function.calls:
                if call.callee in keys:
                    self._direct[keys[call.callee]][unit.evidence(call.line)] = False, None
        for index in unit.facts.assembly.called:
            name = rows[index].name
            is_thunk = name in knowledge.RETURN_THUNKS or name in knowledge.INDIRECT_THUNKS
            if index in keys and not is_thunk:
                self._note_onward(keys[index], unit.evidence(NONE))

    def _note_onward(self, key: Key, at: Evidence) -> None:
        if key[0] != key[1].compartment:
            self._direct[key][at] = False, None
            self._onward.add(key)

    def _note_lent_calls(self, summaries: Summaries) -> dict[str, list[Symbol]]:
        called = defaultdict(list)
        for source, callee, *_ in self.found:
            if summaries.is_lent(source, callee):
                called[source].append(callee)
        lent = {source: lending.reached(summaries, found) for source, found in called.items()}
        for source, function in ((s, f) for s, functions in lent.items() for f in functions):
            assert function.unit and function.code
            for unit, call, callee in lending.onward(summaries, function):
                name = unit.facts.symbols[call.callee].name
                self._note_onward((source, callee, name, "call"), unit.evidence(call.line))
            sites = self._graph.sites[function.unit]
            self._indirect[source] += (sites[c.site] for c in function.code.calls if c.site != NONE)
        return lent

    def _add_direct(self) -> None:
        for key, places in self._direct.items():
            known = self.found.get(key)
            sites = {**known.sites, **places} if known else places
            self.found[key] = Crossing(*key, sites, key in self._onward)
        self._direct.clear()

    def _add_indirect(self, source: str, sites: Iterable[Site]) -> None:
        """Sites with the same targets are taken together, as are targets with the same sites."""
        groups = list(self._graph.grouped(sites))
        reached: dict[Symbol, list[tuple[int, bool]]] = defaultdict(list)
        for number, (targets, _) in enumerate(groups):
            for callee, is_exact in targets.items():
                if callee.compartment != source:
                    reached[callee].append((number, is_exact))
        shared: dict[tuple[tuple[int, bool], ...], Places] = {}
        for callee, ways in reached.items():
            if (key := tuple(ways)) not in shared:
                # Of several calls on one line, an exact one stands for all.
                calls = sorted(
                    (
                        (not exact, site.through, site.evidence)
                        for n, exact in ways
                        for site in groups[n][1]
                    ),
                    reverse=True,
                )
                shared[key] = {at: (widened, through) for widened, through, at in calls}
            self._add([source], callee, shared[key])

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
            sites: Places = {binary.evidence: (False, None)}
            for row, callee in zip(binary.facts.symbols, binary.symbols, strict=True):
                if not row.called or row.linkage != "undefined":
                    continue
                keys: list[Key] = [(source, callee, row.name, "call") for source in sources]
                if self.found.keys().isdisjoint(keys):
                    for key in keys:
                        if key[0] != callee.compartment:
                            self.found[key] = Crossing(*key, sites)
