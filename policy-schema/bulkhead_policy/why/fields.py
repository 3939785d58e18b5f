"""Where a field lies. A policy has no layouts, so only the rows that name a field can tell."""

import math
from collections import defaultdict
from typing import NamedTuple

from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.extents import enclosing
from bulkhead_policy.model import Placement, Policy
from bulkhead_policy.nesting import Span, span

_POINTER_BITS = 64


class Location(NamedTuple):
    """Two bounds, in bits. They are the same for a field that has a row."""

    #: These are in the field.
    inner: frozenset[Span]
    #: The field is in these.
    outer: frozenset[Span]


class Fields:
    """The fields that a policy names of one object."""

    def __init__(self, policy: Policy, name: str, placed: Placement | None) -> None:
        def is_here(object: str | None, file: str | None) -> bool:
            return object == name and (placed is None or file == placed.file)

        self._whole = frozenset([(0, 8 * placed.size if placed and placed.size else math.inf)])
        self._spans: dict[str, set[Span]] = defaultdict(set)
        #: A pointer's row may be for an array of them, so it gives only the field's start.
        self._starts: dict[str, set[Span]] = defaultdict(set)
        for write in policy.writes:
            if write.field and is_here(write.object, write.file):
                self._spans[write.field].add(span(write))
        for grant in policy.grants:
            if grant.field and grant.field not in self._spans and is_here(grant.object, grant.file):
                end = math.inf if grant.size is None else 8 * (grant.offset + grant.size)
                self._spans[grant.field].add((8 * grant.offset, end))
        for row in policy.pointers:
            if row.field and is_here(row.object, row.file):
                self._starts[row.field].add((8 * row.offset, 8 * row.offset + _POINTER_BITS))
        named: set[str | None] = {*self._spans, *self._starts}
        named |= {rule.field for rule in policy.denials if rule.object == name}
        named.update(*(row.fields for row in policy.reads if is_here(row.object, row.file)))
        self.names = {path for given in named for path in enclosing(given) if path}

    def locate(self, field: str) -> Location:
        """Bound one of `names`."""
        if spans := self._spans.get(field):
            return Location(frozenset(spans), frozenset(spans))
        known = (*self._spans.items(), *self._starts.items())
        inner = [bits for path, spans in known if field in enclosing(path) for bits in spans]
        holder = next((path for path in enclosing(field) if path and path in self._spans), None)
        return Location(frozenset(inner), frozenset(self._spans[holder]) if holder else self._whole)


def unlisted(name: str, field: str, fields: Fields) -> BulkheadError:
    """Return the error for a field that no row names, and that may so be a mistyped one."""
    known = fields.names
    holder = next((path for path in enclosing(field) if path in known), name)
    hint = closest(field, known - {holder}) or f" Ask about {holder!r} as a whole."
    return BulkheadError(
        f"The policy has no field {field!r} of {name!r}: it lists only those that are used "
        f"across a boundary.{hint}"
    )
