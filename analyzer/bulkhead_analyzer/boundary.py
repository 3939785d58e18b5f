"""The gates: the calls that cross between compartments, as the code and the rules have them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from bulkhead_policy.model import CORE, BlindSpot, Denial, Evidence, Gate
from bulkhead_policy.rules import Access, Rules

from .call_rules import CallRules
from .crossings import Crossing, Crossings, Key, Places
from .failures import Failures
from .pointees import Pointees
from .program import Program
from .summaries import Summaries

_BORROWED = "it writes only what its caller hands it"
_LENT = "it runs as its caller, whose gates its own calls go through"
_BY_POINTER = "it is called through a pointer"


def _compartments(program: Program, found: Iterable[Key]) -> set[str]:
    names = {part.compartment for part in program.parts}
    if CORE not in names:
        symbols = (symbol for part in program.parts for symbol in part.symbols)
        names.update(symbol.compartment for symbol in symbols if not symbol.is_function)
    for source, callee, _, _ in found:
        names.add(source)
        names.add(callee.compartment)
    return names


def _allowed(code: Crossings, rules: CallRules) -> Iterator[tuple[Key, Crossing]]:
    known = {key[:2] for key in code.found} if rules.allowed else set()
    for rule, pairs in rules.allowed:
        for source, callee in (pair for pair in pairs if pair not in known):
            known.add((source, callee))
            if callee.exported or not callee.taken:
                key: Key = (source, callee, callee.name, "call")
                yield key, Crossing(*key, {rule.evidence: (False, None)})
            else:
                key = code.callback_key(source, callee)
                yield key, Crossing(*key, {rule.evidence: (False, "a rule")})


def _require_indirect(denied: Iterable[Crossing], rule: Access, rules: Rules) -> None:
    if direct := [crossing for crossing in denied if crossing.kind == "call"]:
        first = min(direct, key=lambda crossing: (min(crossing.sites), crossing.name))
        raise rules.error(
            rule,
            f"this contradicts {min(first.sites)}, by which {first.source} calls "
            f"{first.name}. Change that, or the rule.",
        )


def _first_place(sites: Places) -> tuple[Evidence, bool, str | None]:
    widened, at = min((widened, at) for at, (widened, _) in sites.items())
    return at, widened, sites[at][1]


class Boundary:
    """The crossings that the code makes or a rule allows, and that no rule denies."""

    def __init__(
        self, program: Program, summaries: Summaries, code: Crossings, rules: Rules
    ) -> None:
        self._program, self._summaries = program, summaries
        #: For each compartment, the core's functions that it runs with its own rights.
        self.lent = code.lent
        #: The inputs' compartments, and those that they use and that are no input.
        self.compartments = _compartments(program, code.found)
        calls = CallRules(program, self.compartments, rules)
        #: With the denied ones, which `audit` lets through.
        self.possible = code.found | dict(_allowed(code, calls))
        self.crossings = dict(self.possible)
        self.denials: list[Denial] = []
        for rule, pairs in calls.denied:
            covered = set(pairs)
            denied = [self.crossings.pop(k) for k in list(self.crossings) if k[:2] in covered]
            _require_indirect(denied, rule, rules)
            what = (rule.source, rule.target, rule.function, None, None)
            self.denials.append(Denial(*what, len(denied), rule.evidence))

    def _why_switch(self, crossing: Crossing) -> str | None:
        source, callee, summaries = crossing.source, crossing.callee, self._summaries
        if crossing.kind != "call":
            return None if summaries.is_pure(callee) else _BY_POINTER
        # A rule allows one call, and not a lent function's own calls and writes with it.
        if callee in summaries.lent and callee not in self.lent.get(source, ()):
            return summaries.why_not_borrowed(callee)
        return summaries.why_switch(source, callee)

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
                    merged[key] = replace(first, callee=kept, sites={**found.sites, **first.sites})
            yield from map(merged.__getitem__, sorted(merged))

    def gates(self, failures: Failures) -> list[Gate]:
        """Return the gates in order, numbering those that switch rights."""
        gates, next_id = [], 0
        firsts: dict[int, tuple[Evidence, bool, str | None]] = {}
        merged, pointees = list(self._merged()), Pointees(self._program, self._summaries)
        for crossing in merged:
            callee, is_direct = crossing.callee, crossing.kind == "call"
            reason = self._why_switch(crossing)
            if id(crossing.sites) not in firsts:
                firsts[id(crossing.sites)] = _first_place(crossing.sites)
            at, widened, through = firsts[id(crossing.sites)]
            aliases = callee.aliases and sorted({callee.name, *callee.aliases} - {crossing.name})
            failure = failures.of(callee, crossing.kind == "interrupt")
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
                    pointees=pointees.of(callee) if reason else (),
                    failure=failure.answer,
                    fenced=failure.fenced,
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
