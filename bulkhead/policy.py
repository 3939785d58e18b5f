"""A policy, as programs and notebooks use it."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from bulkhead_policy import audit, columns, learn, model, names, query, storage, why
from bulkhead_policy.files import StrPath

from . import rows
from .lesson import Lesson
from .views import Compartment, Drawing, Explanation

# What needs networkx or Jinja imports it late, since every command loads this module.
if TYPE_CHECKING:
    import networkx as nx


class _Only(TypedDict, total=False):
    source: str | None
    target: str | None
    object: str | None


class Policy:
    """A valid policy. Get one from `bulkhead.analyze` or `bulkhead.load`."""

    def __init__(self, content: model.Policy) -> None:
        self._content = content

    @property
    def fingerprint(self) -> str:
        """A digest of the struct layouts that the policy's offsets belong to."""
        return self._content.fingerprint

    @overload
    def query(
        self, kind: Literal["compartments"], **only: Unpack[_Only]
    ) -> list[rows.Compartment]: ...
    @overload
    def query(self, kind: Literal["gates"], **only: Unpack[_Only]) -> list[rows.Gate]: ...
    @overload
    def query(self, kind: Literal["lent"], **only: Unpack[_Only]) -> list[rows.Lent]: ...
    @overload
    def query(
        self, kind: Literal["writes", "borrowed-writes"], **only: Unpack[_Only]
    ) -> list[rows.Write]: ...
    @overload
    def query(self, kind: Literal["writers"], **only: Unpack[_Only]) -> list[rows.Writer]: ...
    @overload
    def query(self, kind: Literal["risks"], **only: Unpack[_Only]) -> list[rows.Risk]: ...
    @overload
    def query(self, kind: Literal["grants"], **only: Unpack[_Only]) -> list[rows.Grant]: ...
    @overload
    def query(self, kind: Literal["reads"], **only: Unpack[_Only]) -> list[rows.Read]: ...
    @overload
    def query(self, kind: Literal["transfers"], **only: Unpack[_Only]) -> list[rows.Placement]: ...
    @overload
    def query(self, kind: Literal["classes"], **only: Unpack[_Only]) -> list[rows.SharingClass]: ...
    @overload
    def query(self, kind: Literal["pointers"], **only: Unpack[_Only]) -> list[rows.Pointer]: ...
    @overload
    def query(self, kind: Literal["checks"], **only: Unpack[_Only]) -> list[rows.Check]: ...
    @overload
    def query(self, kind: Literal["findings"], **only: Unpack[_Only]) -> list[rows.Finding]: ...
    @overload
    def query(self, kind: Literal["spaces"], **only: Unpack[_Only]) -> list[rows.Residence]: ...
    @overload
    def query(
        self, kind: Literal["blind-spots"], **only: Unpack[_Only]
    ) -> list[rows.BlindSpot]: ...
    @overload
    def query(self, kind: Literal["groups"], **only: Unpack[_Only]) -> list[rows.Grouped]: ...
    @overload
    def query(self, kind: Literal["openings"], **only: Unpack[_Only]) -> list[rows.Opening]: ...
    @overload
    def query(self, kind: str, **only: Unpack[_Only]) -> list[Any]: ...
    def query(
        self,
        kind: str,
        *,
        source: str | None = None,
        target: str | None = None,
        object: str | None = None,
    ) -> list[Any]:
        """Return the rows that `bulkhead query POLICY KIND --json` prints."""
        return [query.as_row(r) for r in query.select(self._content, kind, source, target, object)]

    def risks(self, source: str | None = None) -> list[rows.Risk]:
        """Return the routes from a module to root, the worst first, as `bulkhead risks` does."""
        return self.query("risks", source=source)

    def table(
        self,
        kind: str,
        *,
        source: str | None = None,
        target: str | None = None,
        object: str | None = None,
    ) -> dict[str, list[Any]]:
        """Return the rows of `query` as flat columns, which `pandas.DataFrame` takes."""
        records = query.select(self._content, kind, source, target, object)
        return columns.of(query.find_table(kind).record, records)

    def graph(self) -> "nx.DiGraph[str]":
        """Return a new graph, with an edge where one compartment may call or write another."""
        from bulkhead_policy import graph

        return graph.digraph(self._content)

    def compartment(self, name: str) -> Compartment:
        """Return the compartment with this name, or the one that holds this module."""
        return Compartment(self._content, names.compartment(self._content, name))

    def draw(self, focus: str | None = None) -> Drawing:
        """Return the interactive graph for Jupyter, of all compartments or around `focus`."""
        return Drawing(self._content, None if focus is None else self.compartment(focus).name)

    def why(self, compartment: str, subject: str) -> Explanation:
        """Explain a function or an `OBJECT[.FIELD]`, as `bulkhead why` does."""
        return Explanation(why.explain(self._content, compartment, subject))

    def why_logged(self, record: str | Mapping[str, Any]) -> Explanation:
        """Explain one record of an audit log, given as its line or as a dictionary."""
        from bulkhead_policy.why import records

        line = record if isinstance(record, str) else json.dumps(dict(record))
        (explanation,) = records.explain(self._content, [audit.parse(self._content, line)])
        return Explanation(explanation)

    def learn(self, audit_log: StrPath) -> Lesson:
        """Propose the rules that allow what an audit log records, as `bulkhead learn` does."""
        return Lesson(learn.learn(self._content, audit.load(self._content, audit_log)))

    def diff(self, new: "Policy") -> dict[str, list[Any]]:
        """Return the changes that `bulkhead diff` finds from this policy to `new`, as a table."""
        from bulkhead_policy import diff

        return columns.of(diff.Change, diff.compare(self._content, new._content))

    def save(self, path: StrPath) -> None:
        """Write the policy. If that fails, a file already at `path` stays intact."""
        storage.save(self._content, path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self._content == other._content

    def __repr__(self) -> str:
        content = self._content
        return f"<Policy: {len(content.compartments)} compartments, {len(content.gates)} gates>"

    def _repr_html_(self) -> str:
        from bulkhead_generators import report

        return report.policy_card(self._content)


def load(path: StrPath) -> Policy:
    """Read a policy. Raises `BulkheadError` if it is missing, damaged, invalid or too new."""
    return Policy(storage.load(path))
