"""One difference, and how the rows of two policies are matched."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Literal, TypeVar

from bulkhead_policy import ranges
from bulkhead_policy.model import Evidence, Policy, Record

_K = TypeVar("_K", bound=Hashable)
_R = TypeVar("_R")

Verb = Literal["added", "removed", "changed"]


class Change(Record, frozen=True):
    """One difference in meaning."""

    change: Verb
    #: Whether something is allowed, or unknown, that was not before.
    widening: bool
    kind: str
    compartment: str
    subject: str
    detail: str
    #: In the new policy; in the old one for what was removed.
    evidence: Evidence | None = None


def verb(before: object, after: object) -> Verb:
    """Name the change between two sides, of which an absent one is false."""
    return "changed" if before and after else "added" if after else "removed"


def grew(before: ranges.Ranges, after: ranges.Ranges) -> bool:
    """Say whether `after` holds a value that `before` does not."""
    return ranges.union((*before, *after)) != ranges.union(before)


def _repeated(files: Iterable[tuple[_K, str | None]]) -> set[_K]:
    first: dict[_K, str | None] = {}
    return {name for name, file in files if first.setdefault(name, file) != file}


def _functions(policy: Policy) -> Iterator[tuple[tuple[str, str], str | None]]:
    yield from (((row.target, row.function), row.file) for row in policy.gates)
    yield from (((row.target, row.function), row.file) for row in policy.checks)
    for pointer in policy.pointers:
        yield from (((row.compartment, row.function), row.file) for row in pointer.targets)


def _objects(policy: Policy) -> Iterator[tuple[str, str | None]]:
    for table in (policy.objects, policy.pointers, policy.reads):
        yield from ((row.object, row.file) for row in table)


class Pair:
    """Two policies. Code moves between files, so a file counts only where a name needs it."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self.old, self.new = old, new
        self._functions = _repeated(_functions(old)) | _repeated(_functions(new))
        self._objects = _repeated(_objects(old)) | _repeated(_objects(new))

    def function(self, compartment: str, name: str, file: str | None) -> str:
        """Return a name that means the same function of `compartment` in both policies."""
        return f"{name} ({file})" if file and (compartment, name) in self._functions else name

    def object(self, name: str, file: str | None) -> str:
        """Return a name that means the same object in both policies."""
        return f"{name} ({file})" if file and name in self._objects else name

    def match(
        self, rows: Callable[[Policy], Iterable[tuple[_K, _R]]]
    ) -> dict[_K, tuple[list[_R], list[_R]]]:
        """Return the old and the new rows under each key that `rows` gives them."""
        matched: dict[_K, tuple[list[_R], list[_R]]] = defaultdict(lambda: ([], []))
        for side, policy in enumerate((self.old, self.new)):
            for key, row in rows(policy):
                matched[key][side].append(row)
        return dict(matched)
