"""Links the facts of all files: which definition each name means, and whose it is."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, Evidence

from . import facts, knowledge
from .extractor import Extracted
from .facts import NONE, Function, Root
from .inputs.source import Source
from .layouts import Layout, Layouts


@dataclass(eq=False, slots=True)
class Symbol:
    """A function or a variable."""

    name: str
    is_function: bool
    compartment: str
    #: Where it is defined; None if no input defines it.
    definition: Evidence | None = None
    #: The file that has its IR, if one does.
    unit: "Unit | None" = None
    code: facts.Function | None = None
    data: facts.Global | None = None
    exported: bool = False
    #: It is defined in a module that was given without IR.
    is_binary: bool = False
    #: The first place that uses a function's address as a value.
    taken: Evidence | None = None
    aliases: tuple[str, ...] = ()
    #: The type of a function without IR, as `binary.btf` spells it; empty if it is not known.
    spelling: str = ""

    @property
    def file(self) -> str | None:
        return self.definition.file if self.definition else None

    @property
    def evidence(self) -> Evidence:
        return self.definition or Evidence("", 0)

    @property
    def layout(self) -> Layout | None:
        """The struct that a variable is, or is an array of."""
        return self.unit.layout(self.data.layout) if self.unit and self.data else None

    @property
    def is_unseen(self) -> bool:
        """Nothing is known of what this function does. The core's assembly calls no module."""
        name = self.name
        return (
            (self.is_binary or self.definition is None)
            and not knowledge.is_modelled(name)
            and knowledge.borrowed_arguments(name) is None
            and name not in knowledge.LINK_ERRORS
        )


@dataclass(eq=False)
class Unit:
    """One file's facts, with its indices resolved."""

    extracted: Extracted
    facts: facts.Facts
    #: Stands for the facts, and unlike the IR does not depend on paths.
    digest: str
    compartment: str
    #: The module, or the core, in which each of its names has one definition.
    linked_into: str
    #: Of several weak definitions, the linker takes the one that comes first in this order.
    link_order: int = 0
    symbols: list[Symbol] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    #: The functions whose bodies are linked in: not weak ones that another file replaces.
    functions: list[tuple[Symbol, Function]] = field(default_factory=list)
    #: What it asks `symbol_get()` for, and where. None stands for a name that is no constant.
    looked_up: list[tuple[Symbol | None, Evidence]] = field(default_factory=list)

    @property
    def source(self) -> Source:
        return self.extracted.source

    @property
    def module(self) -> str:
        return self.source.module

    @property
    def file(self) -> str:
        return self.facts.source

    @property
    def has_opaque_assembly(self) -> bool:
        """Whether assembly outside its functions may write memory, or call through a pointer."""
        found = self.facts.assembly
        names = (self.facts.symbols[index].name for index in found.called)
        return found.is_opaque or any(name in knowledge.INDIRECT_THUNKS for name in names)

    def evidence(self, line: int) -> Evidence:
        return Evidence(self.facts.source, 0) if line == NONE else Evidence(*self.facts.lines[line])

    def layout(self, index: int) -> Layout | None:
        return None if index == NONE else self.layouts[index]


@dataclass(eq=False)
class Binary:
    """An ELF file: a linked module, one assembly file, or the kernel's image."""

    source: Source
    facts: facts.ObjectFacts
    digest: str
    module: str
    compartment: str
    #: The module's code was seen nowhere else.
    is_opaque: bool = False
    symbols: list[Symbol] = field(default_factory=list)
    #: The function types that it has pointers to; None if its types are not known.
    pointed_to: frozenset[str] | None = None
    #: Those of the kernel's BTF, which a module's own leaves out.
    shared_pointed_to: frozenset[str] = frozenset()

    @property
    def file(self) -> str:
        return self.source.label

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.file, 0)


_RANK = {"weak": 0, "global": 1}


def _defined_twice(name: str, module: str, first: Unit, second: Unit) -> BulkheadError:
    return BulkheadError(
        f"{second.source.shown}: defines {name}, as does {first.source.shown}, and both would be "
        f"linked into {module}. Leave one out, or give separate modules each their own NAME=."
    )


def _called_or_changed(unit: Unit) -> Iterator[Symbol]:
    """Yield the functions that a file calls, and the variables that it may write or pass on."""
    for _, function in unit.functions:
        yield from (unit.symbols[call.callee] for call in function.calls if call.site == NONE)
    yield from (unit.symbols[p.reference] for p in unit.facts.places if p.root == Root.GLOBAL)


class Program:
    """All inputs as one kernel."""

    def __init__(
        self, units: Sequence[Unit], binaries: Sequence[Binary], elsewhere: Mapping[str, str]
    ) -> None:
        self.units, self.binaries = units, binaries
        #: The compartment of each symbol that is known to be exported by something else.
        self.elsewhere = elsewhere
        #: The damaged modules that were left out, each with the cause.
        self.skipped: list[tuple[str, str]] = []
        #: The kernel release, where it is known.
        self.release: str | None = None
        #: The names that a module defines and the module loader lets no other use.
        self._unexported: set[tuple[str, str]] = set()
        self.parts: list[Unit | Binary] = [*units, *binaries]
        self.layouts = Layouts()
        self._by_module: dict[tuple[str, str], tuple[int, Symbol]] = {}
        self._by_name: dict[str, list[tuple[str, Symbol]]] = defaultdict(list)
        self._undefined: dict[tuple[str, str], Symbol] = {}
        for row in (row for unit in units for row in unit.facts.layouts if row.file):
            self.layouts.add(row)
        for unit in units:
            unit.layouts = [self.layouts.add(row) for row in unit.facts.layouts]
        own = {u: self._define(u) for u in sorted(units, key=lambda unit: unit.link_order)}
        #: Where the names of each module's ELF files are defined.
        self._homes = {unit.module: unit.linked_into for unit in units}
        with_ir = {unit.module for unit in units}
        for binary in binaries:
            is_whole = binary.source.is_module or binary.source.is_image
            binary.is_opaque = is_whole and binary.module not in with_ir
        self._needs = {
            binary.module: binary.facts.depends for binary in binaries if binary.facts.depends
        }
        in_binaries = [self._define_binary(binary) for binary in binaries]
        for (module, name), (_, symbol) in self._by_module.items():
            self._by_name[name].append((module, symbol))
        for unit in units:
            self._resolve(unit, own[unit])
        for binary, found in zip(binaries, in_binaries, strict=True):
            self._resolve_binary(binary, found)

    def _offer(self, module: str, name: str, linkage: str, symbol: Symbol) -> None:
        rank, known = _RANK[linkage], self._by_module.get((module, name))
        if known is None or rank > known[0]:
            self._by_module[module, name] = rank, symbol
        elif linkage == "global" and symbol.unit and known[1].unit:
            raise _defined_twice(name, module, known[1].unit, symbol.unit)

    def _define(self, unit: Unit) -> dict[int, Symbol]:
        rows = unit.facts.symbols
        defined = {
            index: Symbol(
                row.name, row.is_function, unit.compartment, unit.evidence(row.line), unit
            )
            for index, row in enumerate(rows)
            if row.linkage != "undefined" and row.alias_of == NONE
        }
        for function in unit.facts.functions:
            defined[function.symbol].code = function
        for variable in unit.facts.globals:
            defined[variable.symbol].data = variable
        for index, row in enumerate(rows):
            if row.alias_of in defined:
                defined[index] = defined[row.alias_of]
            if row.linkage in _RANK and index in defined:
                self._offer(unit.linked_into, row.name, row.linkage, defined[index])
        return defined

    def _home(self, binary: Binary) -> str:
        return self._homes.get(binary.module, binary.module)

    def _define_binary(self, binary: Binary) -> dict[int, Symbol]:
        # A module with IR still defines what only its assembly or Kbuild's own files do.
        defined: dict[int, Symbol] = {}
        for index, row in enumerate(binary.facts.symbols):
            if row.linkage == "undefined":
                continue
            if row.alias_of != NONE and binary.is_opaque:
                symbol = defined[row.alias_of]
                symbol.aliases += (row.name,)
            else:
                at = (
                    Evidence(f"{binary.file}#{row.namesake}", 0)
                    if row.namesake
                    else binary.evidence
                )
                symbol = Symbol(row.name, row.is_function, binary.compartment, at)
                symbol.is_binary, symbol.spelling = binary.is_opaque, row.spelling
            defined[index] = symbol
            symbol.exported |= row.exported
            if row.linkage in _RANK:
                linkage = "weak" if binary.source.is_module else row.linkage
                self._offer(self._home(binary), row.name, linkage, symbol)
                if binary.facts.release and not row.exported:
                    self._unexported.add((self._home(binary), row.name))
        return defined

    def _find(self, module: str, compartment: str, name: str, is_function: bool) -> Symbol:
        if own := self._by_module.get((module, name)):
            return own[1]
        per_module = name in knowledge.MODULE_DATA
        candidates = [
            found
            for found in (() if per_module else self._by_name.get(name, ()))
            if (found[0], name) not in self._unexported
        ]
        if len(candidates) == 1:
            return candidates[0][1]
        if candidates:
            # Modules may define the same name as long as they are not loaded together.
            needs = self._needs.get(module, ())
            return max(
                candidates,
                key=lambda c: (
                    c[1].compartment == compartment,
                    c[1].exported,
                    self._by_module[c[0], name][0],
                    c[0] in needs,
                    c[0] == CORE,
                ),
            )[1]
        key = (module if per_module else "", name)
        if key not in self._undefined:
            owner = compartment if per_module else self.elsewhere.get(name, CORE)
            self._undefined[key] = Symbol(name, is_function, owner)
        self._undefined[key].is_function |= is_function
        return self._undefined[key]

    def _resolve(self, unit: Unit, defined: dict[int, Symbol]) -> None:
        module, compartment = unit.linked_into, unit.compartment
        for index, row in enumerate(unit.facts.symbols):
            if row.linkage == "local" and index in defined:
                symbol = defined[index]
            else:
                symbol = self._find(module, compartment, row.name, row.is_function)
            symbol.exported |= row.exported
            if row.taken != NONE and symbol.taken is None:
                symbol.taken = unit.evidence(row.taken)
            if row.alias_of != NONE and symbol is defined.get(index):
                symbol.aliases += (row.name,)
            unit.symbols.append(symbol)
        for callee, name, line in unit.facts.lookups:
            if unit.symbols[callee].name in knowledge.SYMBOL_LOOKUPS:
                found, at = None, unit.evidence(line)
                if name:
                    found = self._find(module, compartment, name, is_function=False)
                    found.taken = found.taken or at
                unit.looked_up.append((found, at))
        live = {id(symbol) for symbol in unit.symbols}
        unit.functions = [
            (defined[function.symbol], function)
            for function in unit.facts.functions
            if id(defined[function.symbol]) in live
            or unit.facts.symbols[function.symbol].linkage != "weak"
        ]

    def _resolve_binary(self, binary: Binary, defined: dict[int, Symbol]) -> None:
        home = self._home(binary)
        for index, row in enumerate(binary.facts.symbols):
            if row.linkage == "local" or (binary.is_opaque and index in defined):
                symbol = defined[index]
            else:
                symbol = self._find(home, binary.compartment, row.name, row.is_function)
            symbol.exported |= row.exported
            if row.taken and symbol.taken is None:
                symbol.taken = Evidence(binary.file, 0, row.holder)
            binary.symbols.append(symbol)

    @cached_property
    def has_core(self) -> bool:
        """Whether any of the core's code is among the inputs."""
        return any(unit.compartment == CORE for unit in self.units)

    @cached_property
    def has_whole_core(self) -> bool:
        """Whether the core's code is among the inputs, with no sign that some of it is missing."""
        core = [unit for unit in self.units if unit.compartment == CORE]
        if not core or any(unit.module == CORE and not unit.source.is_loose for unit in core):
            return bool(core)
        return not any(
            symbol.compartment == CORE and symbol.is_unseen
            for unit in self.units
            for symbol in _called_or_changed(unit)
        )

    @cached_property
    def knows_core(self) -> bool:
        """Whether any input says what the core exports."""
        has_image = any(binary.source.is_image for binary in self.binaries)
        return self.has_core or has_image or CORE in self.elsewhere.values()

    @cached_property
    def functions(self) -> list[Symbol]:
        """All functions with IR."""
        return [symbol for unit in self.units for symbol, _ in unit.functions]

    def fingerprint(self) -> str:
        """Hash the names, sizes and offsets of all structs in the debug info."""
        digests = sorted({unit.facts.layout_digest for unit in self.units})
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()

    def named(self, name: str) -> list[Symbol]:
        """Return the symbols with a name that is visible outside their file."""
        undefined = [self._undefined["", name]] if ("", name) in self._undefined else []
        return [symbol for _, symbol in self._by_name.get(name, ())] + undefined

    def module_entries(self) -> Iterable[Symbol]:
        """Yield the functions that the module loader calls."""
        for name in knowledge.MODULE_ENTRIES:
            yield from (symbol for symbol in self.named(name) if symbol.definition)
