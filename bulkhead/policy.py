"""A policy, as programs and notebooks use it."""

from typing import Any

from bulkhead_policy import model, query, storage
from bulkhead_policy.files import StrPath


class Policy:
    """A valid policy. Get one from `bulkhead.analyze` or `bulkhead.load`."""

    def __init__(self, content: model.Policy) -> None:
        self._content = content

    @property
    def fingerprint(self) -> str:
        """A digest of the struct layouts that the policy's offsets belong to."""
        return self._content.fingerprint

    def query(
        self,
        kind: str,
        *,
        source: str | None = None,
        target: str | None = None,
        object: str | None = None,
    ) -> list[dict[str, Any]]:
        """Return the rows that `bulkhead query POLICY KIND --json` prints."""
        return [query.as_row(r) for r in query.select(self._content, kind, source, target, object)]

    def save(self, path: StrPath) -> None:
        """Write the policy. If that fails, a file already at `path` stays intact."""
        storage.save(self._content, path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self._content == other._content

    def __repr__(self) -> str:
        content = self._content
        return f"<Policy: {len(content.compartments)} compartments, {len(content.gates)} gates>"


def load(path: StrPath) -> Policy:
    """Read a policy. Raises `BulkheadError` if it is missing, damaged, invalid or too new."""
    return Policy(storage.load(path))
