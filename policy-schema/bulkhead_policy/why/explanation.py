"""The shape of an explanation, and the steps that calls and writes have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bulkhead_policy.model import BlindSpot, Compartment, Confinement, Denial, Evidence
from bulkhead_policy.text import counted, dotted, printable

Verdict = Literal["yes", "no", "unknown"]

#: How many steps of one kind are spelt out before the rest are counted.
_MOST_STEPS = 12


class Step(NamedTuple):
    """One link in the chain of evidence."""

    label: str
    text: str
    evidence: Evidence | None = None

    @property
    def place(self) -> str:
        if self.evidence is None or not self.evidence.file:
            return ""
        inside = f" in {self.evidence.function}" if self.evidence.function else ""
        return f"{self.evidence}{inside}"


class Answer(NamedTuple):
    """The answer for one function or object. Static names repeat, so a name may have several."""

    verdict: Verdict
    summary: str
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Explanation:
    """The answers for everything that has the name."""

    answers: tuple[Answer, ...]

    @property
    def verdict(self) -> Verdict:
        given = {answer.verdict for answer in self.answers}
        return "yes" if "yes" in given else "unknown" if "unknown" in given else "no"

    def lines(self) -> Iterator[str]:
        for answer in self.answers:
            yield printable(f"{answer.verdict.capitalize()}: {answer.summary}.")
            for step in answer.steps:
                place = f" ({step.place})" if step.place else ""
                yield printable(f"  {step.label:<12}{step.text}{place}")


def describe_denial(rule: Denial) -> str:
    """Say what a `[[deny]]` rule does."""
    if rule.object:
        what = f"writes to {dotted(rule.object, rule.field)}"
    else:
        what = "calls to " + " in ".join(filter(None, (rule.function, rule.target)))
    removed = counted(rule.removed, "write" if rule.object else "gate")
    return f"denies {rule.source} {what}, and removed {removed}"


def denial_step(rule: Denial) -> Step:
    return Step("rule", describe_denial(rule), rule.evidence)


def shortened(steps: Iterable[Step], query: str) -> list[Step]:
    """Keep the first steps, and name the query that lists the rest."""
    kept = list(steps)
    if len(kept) > _MOST_STEPS:
        rest = f"and {len(kept) - _MOST_STEPS:,} more, which `bulkhead query POLICY {query}` lists"
        kept[_MOST_STEPS:] = [Step(kept[0].label, rest)]
    return kept


def blind_steps(spots: Iterable[BlindSpot]) -> list[Step]:
    steps = (Step("blind spot", f"{s.kind}, {s.subject}: {s.detail}", s.evidence) for s in spots)
    return shortened(steps, "blind-spots")


def unseen(compartment: Compartment, what: Confinement) -> str | None:
    """Say why the absence of a row proves nothing, if that is so."""
    if what in compartment.confined:
        return None
    cause = "is binary-only" if compartment.origin == "binary" else "was not seen in full"
    return f"{compartment.name} {cause}, so its {what} are not known and not confined"
