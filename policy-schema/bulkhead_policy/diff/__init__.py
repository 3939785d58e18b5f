"""What changed between two policies, by meaning. docs/review.md says what counts as widening."""

from bulkhead_policy.model import Policy

from . import calls, coverage, groups, memory
from .change import Change, Pair

__all__ = ["Change", "compare"]

#: In the order of the result.
_COMPARISONS = (
    coverage.risks,
    coverage.compartments,
    coverage.modules,
    coverage.returns,
    groups.members,
    groups.openings,
    calls.gates,
    calls.checks,
    calls.pointers,
    memory.objects,
    memory.writes,
    memory.grants,
    memory.access,
    memory.parts,
    memory.transfers,
    memory.allocations,
    coverage.findings,
    coverage.blind_spots,
    coverage.denials,
    memory.reads,
    calls.spaces,
)


def compare(old: Policy, new: Policy) -> list[Change]:
    """Return the changes from `old` to `new`, those that widen first."""
    pair = Pair(old, new)
    changes = [
        change
        for comparison in _COMPARISONS
        for change in sorted(comparison(pair), key=lambda c: (c.compartment, c.subject, c.detail))
    ]
    return sorted(changes, key=lambda change: not change.widening)
