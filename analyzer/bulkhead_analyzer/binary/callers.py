"""Who may call, through a pointer, the functions whose addresses a module without IR holds.

The core may call them all. Code with IR may call those that fit one of its calls. A module without
IR that calls through pointers may call those that reach it along imports, and those of a rare type
that it has pointers to, which may reach it through the core.
"""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import CORE

from .. import knowledge
from ..callgraph import Callback, CallGraph
from ..program import Binary, Program, Symbol
from . import btf

#: A function type is rare if matching by it alone makes no more gates than this. Matching by every
#: type would let each module of a distribution call into nearly every other.
_RARE = 64


def _is_opaque_module(binary: Binary) -> bool:
    return binary.is_opaque and binary.source.is_module


def _may_call(binary: Binary, function: Symbol) -> bool:
    """Say whether a module has pointers of a function's type, as far as its own types are known."""
    if binary.pointed_to is None:
        return True
    return function.spelling in binary.pointed_to or function.spelling in binary.shared_pointed_to


class Callers:
    """The callbacks that involve a module without IR."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._modules = list(filter(_is_opaque_module, program.binaries))
        self._homes: dict[Symbol, tuple[Binary, int]] = {
            symbol: (binary, index)
            for binary in self._modules
            for index, symbol in enumerate(binary.symbols)
            if binary.facts.symbols[index].exported and symbol.is_binary
        }
        followed = [
            (symbol, row)
            for binary in self._modules
            for row, symbol in zip(binary.facts.symbols, binary.symbols, strict=True)
            if row.use
        ]
        self._uses = {symbol: row.use for symbol, row in followed}
        #: The functions that were seen to be registered for a hardware interrupt.
        self.handlers = {symbol for symbol, row in followed if row.is_handler}
        self._for_loader = set(program.module_entries())
        #: For each module, the functions whose addresses it may hold.
        self._held = {binary: self._find_held(binary) for binary in self._modules}
        self._direct: dict[Binary, list[Binary]] = {}

    def _given(self, export: Symbol) -> Iterator[Symbol]:
        if home := self._homes.get(export):
            binary, index = home
            yield from (binary.symbols[n] for n in binary.facts.symbols[index].gives)
        elif export.unit and export.data:
            yield from (export.unit.symbols[n] for n in export.data.mentions)

    def _find_held(self, binary: Binary) -> list[Symbol]:
        found: list[Symbol] = []
        for row, symbol in zip(binary.facts.symbols, binary.symbols, strict=True):
            found += [symbol] * row.taken
            if row.linkage == "undefined":
                found += self._given(symbol)
        for name in binary.facts.looked_up:
            found += (symbol for symbol in self._program.named(name) if symbol.exported)
        return [s for s in dict.fromkeys(found) if s.is_function and s not in self._for_loader]

    def _providers(self, binary: Binary) -> list[Binary]:
        """Return the modules that `binary` imports from, directly or through others."""
        found = {binary: None}
        work = [binary]
        for user in work:
            if user not in self._direct:
                homes = (self._homes.get(symbol) for symbol in user.symbols)
                self._direct[user] = list(dict.fromkeys(home[0] for home in homes if home))
            for provider in self._direct[user]:
                if provider not in found:
                    found[provider] = None
                    work.append(provider)
        return work

    def held_by_type(self) -> dict[str, list[Symbol]]:
        """Return the held functions by signature and by shape, for the indirect calls in IR."""
        by_type: dict[str, list[Symbol]] = defaultdict(list)
        held = (function for found in self._held.values() for function in found)
        for function in dict.fromkeys(held if self._program.units else ()):
            keys: tuple[str | None, ...]
            if function.code:
                keys = (function.code.signature, function.code.shape)
            else:
                keys = btf.as_in_ir(function.spelling) if function.spelling else ()
            for key in filter(None, keys):
                by_type[key].append(function)
        return by_type

    def _static_calls(self, binary: Binary, graph: CallGraph) -> Iterator[Callback]:
        """Where static calls are patched in place, the module calls their targets itself."""
        for row, trampoline in zip(binary.facts.symbols, binary.symbols, strict=True):
            if not row.called or not row.name.startswith(knowledge.STATIC_CALL_TRAMPOLINE):
                continue
            key = row.name.replace(knowledge.STATIC_CALL_TRAMPOLINE, knowledge.STATIC_CALL_KEY, 1)
            targets = [t for symbol in self._program.named(key) for t in self._given(symbol)]
            for target in [*targets, *graph.static_targets(trampoline)]:
                if target.is_function:
                    yield Callback([binary.compartment], target, binary.evidence, row.name)

    def _strangers(self) -> Iterator[Callback]:
        """Yield the callbacks that only a rare type suggests."""
        functions: dict[str, dict[Symbol, None]] = defaultdict(dict)
        for function in (f for held in self._held.values() for f in held if f.spelling):
            functions[function.spelling][function] = None
        callers: dict[str, list[Binary]] = defaultdict(list)
        for binary in self._modules:
            for spelling in functions.keys() & (binary.pointed_to or ()):
                callers[spelling].append(binary)
        for spelling, found in callers.items():
            if len(found) * len(functions[spelling]) <= _RARE:
                yield from (
                    Callback([binary.compartment], f, binary.evidence, "a pointer of its type")
                    for binary in found
                    for f in functions[spelling]
                )

    def callbacks(self, graph: CallGraph) -> Iterator[Callback]:
        """Yield the calls that are made or received without IR."""
        with_calls = {unit.compartment: None for unit, s in graph.sites.items() if s}
        for binary, held in self._held.items():
            yield from self._static_calls(binary, graph)
            usual, at = f"a pointer that {binary.module} holds", binary.evidence
            callers = [b for b in self._providers(binary) if b.facts.calls_pointers]
            # Of the core, and of exporters that are no input, nothing rules a call out.
            unseen = dict.fromkeys(
                [CORE, *(s.compartment for s in binary.symbols if not s.definition)]
            )
            untyped = [*unseen, *(caller.compartment for caller in callers)]
            for function in held:
                if function.spelling:
                    sources = [*unseen, *(b.compartment for b in callers if _may_call(b, function))]
                elif with_calls and not function.code:
                    sources = [*untyped, *with_calls]
                else:
                    sources = untyped
                yield Callback(sources, function, at, self._uses.get(function, usual))
        yield from self._strangers()
