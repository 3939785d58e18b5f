"""The one exception that Bulkhead raises for problems that a user can fix."""

import difflib
from collections.abc import Iterable


class BulkheadError(Exception):
    """Work could not be done. The message gives the place, the cause and the remedy."""


def closest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the names nearest to `name`, or "" if none is near."""
    matches = difflib.get_close_matches(name, sorted(set(known)), n=3)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
