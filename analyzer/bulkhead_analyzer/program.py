"""The inputs as one kernel: its files, and their functions and variables."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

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
        """Nothing is known of what this function does. The core's `.S` files call no module."""
        name, unit = self.name, self.unit
        if unit:
            return self.is_function and not self.code and unit.has_opaque_assembly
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

    @cached_property
    def has_opaque_assembly(self) -> bool:
        """Whether assembly outside its functions may write memory, or call through a pointer."""
        found = self.facts.assembly
        names = (self.facts.symbols[index].name for index in found.called)
        return found.is_opaque or any(name in knowledge.INDIRECT_THUNKS for name in names)

    def evidence(self, line: int) -> Evidence:
        return Evidence(self.facts.source, 0) if line == NONE else Evidence(*self.facts.lines[line])

    def is_device_table(self, allocation: int) -> bool:
        allocator = self.symbols[self.facts.allocations[allocation].allocator]
        return allocator.name in knowledge.DEVICE_TABLES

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


def _called_or_changed(unit: Unit) -> Iterator[Symbol]:
    """Yield the functions that a file calls, and the variables that it may write or pass on."""
    for _, function in unit.functions:
        yield from (unit.symbols[call.callee] for call in function.calls if call.site == NONE)
    yield from (unit.symbols[p.reference] for p in unit.facts.places if p.root == Root.GLOBAL)


@dataclass(eq=False)
class Program:
    """All inputs as one kernel."""

    units: Sequence[Unit]
    binaries: Sequence[Binary]
    layouts: Layouts
    #: The symbols that are visible outside their files.
    by_name: Mapping[str, Sequence[Symbol]]
    #: The compartment of each symbol that is known to be exported by something else.
    elsewhere: Mapping[str, str]
    #: The damaged modules that were left out, each with the cause.
    skipped: Sequence[tuple[str, str]]
    #: The kernel release, where it is known.
    release: str | None

    @cached_property
    def parts(self) -> list[Unit | Binary]:
        return [*self.units, *self.binaries]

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
    def _linked(self) -> set[str]:
        return {binary.module for binary in self.binaries if binary.source.is_module}

    def is_whole(self, unit: Unit) -> bool:
        """Say whether all files of a unit's module are among the inputs, as after a build."""
        return not unit.source.is_loose or unit.module in self._linked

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
        return list(self.by_name.get(name, ()))

    def module_entries(self) -> Iterable[Symbol]:
        """Yield the functions that the module loader calls."""
        for name in knowledge.MODULE_ENTRIES:
            yield from (symbol for symbol in self.named(name) if symbol.definition)
