"""What an audit log teaches, as programs use it."""

import msgspec

from bulkhead_policy import learn
from bulkhead_policy.learn import writing

from .rows import Proposal, Unfixed


class Lesson:
    """The answer of `Policy.learn`. `str()` gives the rules file that `bulkhead learn` prints."""

    def __init__(self, content: learn.Lesson) -> None:
        self._content = content

    def _proposals(self, withheld: bool) -> list[Proposal]:
        return [
            {
                "rule": writing.keys(proposal.rule),
                "records": msgspec.to_builtins(proposal.records),
                "caution": proposal.caution or None,
                "reason": proposal.objection or None,
            }
            for proposal in self._content.proposals
            if bool(proposal.objection) == withheld
        ]

    @property
    def proposed(self) -> list[Proposal]:
        """Each `rule` as the keys of an `[[allow]]`, with its `records` and any `caution`."""
        return self._proposals(withheld=False)

    @property
    def withheld(self) -> list[Proposal]:
        """The same for the rules that a person must decide on, each with its `reason`."""
        return self._proposals(withheld=True)

    @property
    def unfixed(self) -> list[Unfixed]:
        """The `records` that no rule can or should fix, by the `reason`."""
        return [
            {"records": msgspec.to_builtins(records), "reason": reason}
            for reason, records in self._content.unfixed.items()
        ]

    def __repr__(self) -> str:
        return "".join(f"{line}\n" for line in writing.lines(self._content))
