"""How much each compartment calls each other: by a profile, by its code, and through pointers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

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
    #: The modules at the ends of a data path, by their kind.
    ends: Sequence[Collection[str]] = ()

    @cached_property
    def loaded(self) -> frozenset[str]:
        """The modules that the machine is known to load. A profile has a call for each."""
        return frozenset(name for pair in self.counted for name in pair) - {CORE}

    def is_certain(self, caller: str, callee: str) -> bool:
        """Say whether more than a pointer's possible target ties two compartments."""
        return (caller, callee) in self.direct or (caller, callee) in self.counted

    def between_modules(self) -> Counter[tuple[str, str]]:
        """Return one weight for each pair. Two loaded modules outweigh all that are not."""
        weights: Counter[tuple[str, str]] = Counter()
        in_code = (self.callbacks, self.direct)
        in_use = ({p: n for p, n in t.items() if self.loaded.issuperset(p)} for t in in_code)
        for table in (*in_code, *in_use, self.counted):
            unit = weights.total() + 1
            weights.update({pair: n * unit for pair, n in table.items() if CORE not in pair})
        return +weights

    def _estimated(self, modules: Iterable[str]) -> list[str]:
        """Sort modules by their code: the ends of data paths first, of each kind in turn."""
        places = dict.fromkeys(modules, 0)
        entries = {pair: n for pair, n in self.callbacks.items() if pair[0] == CORE}
        for table in (self.direct, entries):
            for pair, weight in table.items():
                for name in places.keys() & pair:
                    places[name] += weight
        ranked = sorted(places, key=lambda name: (-places[name], name))
        turns = dict.fromkeys(ranked, len(ranked))
        for kind in self.ends:
            for turn, name in enumerate(name for name in ranked if name in kind):
                turns[name] = min(turns[name], turn)
        return sorted(ranked, key=turns.__getitem__)

    def hottest(self, modules: Collection[str]) -> list[str]:
        """Sort modules by their counted calls in both directions, and then by their code."""
        calls: Counter[str] = Counter()
        for pair, count in self.counted.items():
            calls.update(dict.fromkeys(pair, count))
        loaded = self._estimated(self.loaded.intersection(modules))
        others = self._estimated(name for name in modules if name not in self.loaded)
        return sorted(loaded, key=lambda name: -calls[name]) + others


def imports(program: Program) -> Weights:
    """Count the functions and variables that each compartment names in each other."""
    named = {
        (part.compartment, symbol)
        for part in program.parts
        for symbol in part.symbols
        if symbol.compartment not in (part.compartment, CORE)
    }
    return Counter((importer, symbol.compartment) for importer, symbol in named)


def weigh(
    imported: Weights, gates: Sequence[Gate], counted: Weights, ends: Sequence[Collection[str]] = ()
) -> Traffic:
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
    return Traffic(direct, callbacks, counted, ends)
