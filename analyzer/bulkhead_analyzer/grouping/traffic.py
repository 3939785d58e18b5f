"""How much each compartment calls each other: by a profile, by its code, and through pointers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bulkhead_policy.model import CORE, Gate

from ..program import Program

#: By caller and callee, of which either may be the core.
Weights = Mapping[tuple[str, str], int]

#: The weight of one calling place. Weights are whole, so that every machine adds them alike.
_PLACE = 1000


@dataclass(frozen=True)
class Traffic:
    """Three kinds of evidence. One unit of a kind outweighs all of the kinds that are weaker."""

    #: Imports and direct calls, which are certainly in the code.
    direct: Weights
    #: The weakest: where a pointer may lead.
    callbacks: Weights = field(default_factory=dict)
    #: The strongest: the calls of a profile.
    counted: Weights = field(default_factory=dict)

    def is_certain(self, caller: str, callee: str) -> bool:
        """Say whether more than a pointer's possible target ties two compartments."""
        return (caller, callee) in self.direct or (caller, callee) in self.counted

    def between_modules(self) -> Counter[tuple[str, str]]:
        """Return one weight for each pair."""
        weights: Counter[tuple[str, str]] = Counter()
        for table in (self.callbacks, self.direct, self.counted):
            unit = weights.total() + 1
            weights.update({pair: n * unit for pair, n in table.items() if CORE not in pair})
        return +weights

    def hottest(self, modules: Iterable[str]) -> list[str]:
        """Sort modules by the calls that could change space, and then by those to the core."""
        heat = {name: [0, 0, 0, 0] for name in modules}
        entries = {pair: n for pair, n in self.callbacks.items() if pair[0] == CORE}
        for rank, table in ((0, self.counted), (2, self.direct), (2, entries)):
            for pair, weight in table.items():
                for name in heat.keys() & pair:
                    heat[name][rank + (pair[1] == CORE)] -= weight
        return sorted(heat, key=lambda name: (heat[name], name))


def imports(program: Program) -> Weights:
    """Count the functions and variables that each compartment names in each other."""
    named = {
        (part.compartment, symbol)
        for part in program.parts
        for symbol in part.symbols
        if symbol.compartment not in (part.compartment, CORE)
    }
    return Counter((importer, symbol.compartment) for importer, symbol in named)


def weigh(imported: Weights, gates: Sequence[Gate], counted: Weights) -> Traffic:
    """Weigh imports and calling places. A place that calls a pointer is shared by its targets."""
    targets: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for gate in gates:
        if gate.kind != "call":
            targets[gate.source, gate.through].add(gate.target)
    direct = Counter({pair: _PLACE * count for pair, count in imported.items()})
    callbacks: Counter[tuple[str, str]] = Counter()
    for gate in gates:
        if gate.kind == "call":
            direct[gate.source, gate.target] += _PLACE * gate.sites
        else:
            shares = len(targets[gate.source, gate.through])
            callbacks[gate.source, gate.target] += max(1, _PLACE * gate.sites // shares)
    return Traffic(direct, callbacks, counted)
