"""The functions that get checks: those behind a gate, and those that unseen code may call.

The latter are a module's exports, and all its non-static functions if the core or the module's
`.ko` is not among the inputs.
"""

from collections import defaultdict

from bulkhead_policy.model import CORE

from ..boundary import Boundary
from ..program import Program, Symbol


class Entries:
    def __init__(self, program: Program, boundary: Boundary) -> None:
        #: The names that its gates know each function by, which may be aliases.
        self.names: dict[Symbol, set[str]] = defaultdict(set)
        #: The compartments that are known to call each function.
        self.callers: dict[Symbol, set[str]] = defaultdict(set)
        #: The functions that may have other callers too.
        self.open: set[Symbol] = set()
        for crossing in boundary.crossings.values():
            self.names[crossing.callee].add(crossing.name)
            self.callers[crossing.callee].add(crossing.source)
        for unit in program.units:
            if unit.compartment == CORE:
                continue
            is_loose = unit.module != CORE and not program.is_whole(unit)
            for function, code in unit.functions:
                is_visible = unit.facts.symbols[code.symbol].linkage != "local"
                if function.exported or (is_visible and (is_loose or not program.has_core)):
                    self.open.add(function)
                    self.names.setdefault(function, {function.name})
