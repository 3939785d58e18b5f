"""Says which definition each name means, as the linker and the module loader would.

A strong definition overrides a weak one, and two strong ones are an error. Of two weak ones, the
first in the build's order counts; for loose files, the first by name.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, Evidence

from . import knowledge
from .facts import NONE
from .program import Binary, Symbol, Unit

_RANK = {"weak": 0, "global": 1}


def _defined_twice(name: str, module: str, first: Unit, second: Unit) -> BulkheadError:
    return BulkheadError(
        f"{second.source.shown}: defines {name}, as does {first.source.shown}, and both would be "
        f"linked into {module}. Leave one out, or give separate modules each their own NAME=."
    )


class _Table:
    def __init__(
        self, units: Sequence[Unit], binaries: Sequence[Binary], elsewhere: Mapping[str, str]
    ) -> None:
        self._elsewhere = elsewhere
        #: The names that a module defines and the module loader lets no other use.
        self._unexported: set[tuple[str, str]] = set()
        self._by_module: dict[tuple[str, str], tuple[int, Symbol]] = {}
        self._by_name: dict[str, list[tuple[str, Symbol]]] = defaultdict(list)
        self._undefined: dict[tuple[str, str], Symbol] = {}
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
            if row.linkage == "undefined":
                continue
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
            owner = compartment if per_module else self._elsewhere.get(name, CORE)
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
        live = set(unit.symbols)
        unit.functions = [
            (defined[function.symbol], function)
            for function in unit.facts.functions
            if defined[function.symbol] in live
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

    def visible(self) -> dict[str, list[Symbol]]:
        found = {name: [symbol for _, symbol in each] for name, each in self._by_name.items()}
        for (module, name), symbol in self._undefined.items():
            if not module:
                found.setdefault(name, []).append(symbol)
        return found


def resolve(
    units: Sequence[Unit], binaries: Sequence[Binary], elsewhere: Mapping[str, str]
) -> dict[str, list[Symbol]]:
    """Fill in each file's symbols, and return by name those that other files can see."""
    return _Table(units, binaries, elsewhere).visible()
