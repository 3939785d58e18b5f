"""The routes from a module to root that a policy leaves open, the worst first."""

from collections import Counter
from collections.abc import Iterable

from bulkhead_policy.model import Policy
from bulkhead_policy.rights import Rights

from . import calls, chains, memory
from .row import Risk

__all__ = ["Risk", "find"]


def _ranked(found: Iterable[Risk]) -> list[Risk]:
    """Of equal scores, what few modules can do comes first. A row that repeats is left out."""
    unique: dict[tuple[str, str, str], Risk] = {}
    for risk in sorted(found, key=lambda risk: -risk.score):
        unique.setdefault((risk.compartment, risk.kind, risk.object), risk)
    alike = Counter((risk.score, risk.object) for risk in unique.values())
    return sorted(
        unique.values(),
        key=lambda r: (-r.score, alike[r.score, r.object], r.object, r.compartment, r.kind),
    )


def find(policy: Policy, rights: Rights | None = None) -> list[Risk]:
    """Return every risk of a valid policy."""
    rights = rights or Rights(policy)
    direct = _ranked(
        (
            *memory.objects(policy, rights),
            *memory.pointers(policy, rights),
            *calls.callees(policy),
            *calls.lengths(policy),
            *calls.blind_spots(policy),
        )
    )
    return _ranked((*direct, *chains.find(policy, rights, direct)))
