"""The compartment graph: who calls whom, and who writes whose objects."""

from collections import defaultdict
from dataclasses import dataclass, field

import networkx as nx

from .model import CORE, UNKNOWN, Check, Gate, Policy, Write


@dataclass
class Edge:
    """What a source may do to a target."""

    #: A module calls another that does not run in the caller's home space.
    changes_space: bool = False
    gates: list[Gate] = field(default_factory=list)
    #: To objects that the target owns, borrowed writes included.
    writes: list[Write] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    @property
    def fields(self) -> int:
        """Count the written fields. A field has a row for each function that writes it."""
        return len({(write.object, write.file, write.field) for write in self.writes})

    @property
    def weight(self) -> int:
        return len(self.gates) + self.fields


def edges(policy: Policy) -> dict[tuple[str, str], Edge]:
    """Return the edge of each source and target that has one, sorted by their names."""
    homes = {row.compartment: row.space for row in policy.spaces if row.home}
    residents = {(row.compartment, row.space) for row in policy.spaces}
    found: dict[tuple[str, str], Edge] = defaultdict(Edge)
    callers: dict[tuple[str, str, str | None], set[str]] = defaultdict(set)
    for gate in policy.gates:
        found[gate.source, gate.target].gates.append(gate)
        callers[gate.target, gate.function, gate.file].add(gate.source)
    for (source, target), edge in found.items():
        if CORE not in (source, target):
            edge.changes_space = (target, homes[source]) not in residents
    for check in policy.checks:
        for source in callers[check.target, check.function, check.file]:
            if check.source in (None, source):
                found[source, check.target].checks.append(check)
    owners = {(row.object, row.file): row.owner for row in policy.objects}
    for write in policy.writes:
        owner = owners[write.object, write.file]
        # Memory that has no name is listed under some module, but is no more that one's than any.
        if owner != write.compartment and (write.object != UNKNOWN or owner == CORE):
            found[write.compartment, owner].writes.append(write)
    return dict(sorted(found.items()))


def digraph(policy: Policy) -> "nx.DiGraph[str]":
    """Return the graph with the attributes that docs/api.md lists."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    for row in sorted(policy.compartments, key=lambda row: row.name):
        graph.add_node(row.name, origin=row.origin, confined=row.confined, modules=row.modules)
    for residence in sorted(policy.spaces, key=lambda row: row.space):
        node = graph.nodes[residence.compartment]
        node["spaces"] = (*node.get("spaces", ()), residence.space)
        if residence.home:
            node.update(space=residence.space, key=residence.key)
    for (source, target), edge in edges(policy).items():
        graph.add_edge(
            source,
            target,
            weight=edge.weight,
            gates=len(edge.gates),
            switches=sum(gate.switch for gate in edge.gates),
            sites=sum(gate.sites for gate in edge.gates),
            fields=edge.fields,
            checks=len(edge.checks),
            changes_space=edge.changes_space,
        )
    return graph
