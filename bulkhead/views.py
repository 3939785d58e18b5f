"""The answers of a `Policy` that Jupyter displays as HTML.

The generators are imported late, so that a program which displays nothing does not wait for them.
"""

from bulkhead_policy import model, why


class Compartment:
    """One compartment. Get one from `Policy.compartment`."""

    def __init__(self, policy: model.Policy, name: str) -> None:
        self._policy, self._name = policy, name

    @property
    def name(self) -> str:
        """Its name in the policy, whichever of its modules was asked for."""
        return self._name

    def __repr__(self) -> str:
        return f"<Compartment {self._name!r}>"

    def _repr_html_(self) -> str:
        from bulkhead_generators import report

        return report.compartment_card(self._policy, self._name)


class Explanation:
    """A chain of evidence, from `Policy.why`. It is true if the policy allows what was asked."""

    def __init__(self, content: why.Explanation) -> None:
        self._content = content

    @property
    def verdict(self) -> str:
        """`yes`, `no`, or `unknown` where the policy cannot tell."""
        return self._content.verdict

    def __bool__(self) -> bool:
        return self.verdict == "yes"

    def __repr__(self) -> str:
        return "\n".join(self._content.lines())

    def _repr_html_(self) -> str:
        from bulkhead_generators import report

        return report.explanation_card(self._content)


class Drawing:
    """The interactive graph, from `Policy.draw`."""

    def __init__(self, policy: model.Policy, focus: str | None) -> None:
        self._policy, self._focus = policy, focus

    def __repr__(self) -> str:
        return "<Drawing: Jupyter displays it, and `bulkhead report` writes it to a file>"

    def _repr_html_(self) -> str:
        from bulkhead_generators import report

        return report.graph_frame(self._policy, self._focus)
