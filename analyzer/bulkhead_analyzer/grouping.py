"""Groups modules into address spaces, so that those which talk most need no change of space."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import networkx as nx

from bulkhead_policy import keys
from bulkhead_policy.model import CORE, Gate, Residence
from bulkhead_policy.profile import Profile

if TYPE_CHECKING:
    Graph = nx.Graph[str]


def traffic(modules: Iterable[str], gates: Iterable[Gate], profile: Profile) -> "Graph":
    """Weigh each pair of modules by the calls counted between them, and then by calling places."""
    graph: Graph = nx.Graph()
    graph.add_nodes_from(sorted(modules))
    weights: Counter[tuple[str, ...]] = Counter()
    for gate in gates:
        if CORE not in (gate.source, gate.target):
            weights[tuple(sorted((gate.source, gate.target)))] += gate.sites
    per_call = weights.total() + 1
    for pair, count in profile.crossings.items():
        if CORE not in pair:
            weights[tuple(sorted(pair))] += count * per_call
    graph.add_weighted_edges_from((a, b, weight) for (a, b), weight in sorted(weights.items()))
    return graph


def _merge(graph: "Graph", room: int) -> list[list[str]]:
    """Join the groups at the ends of each edge, heaviest first, as long as they fit."""
    groups = {name: [name] for name in graph}
    for first, second, _ in sorted(graph.edges(data="weight"), key=lambda e: (-e[2], e[:2])):
        ours, theirs = groups[first], groups[second]
        if ours is not theirs and len(ours) + len(theirs) <= room:
            ours += theirs
            groups |= dict.fromkeys(theirs, ours)
    return [group for name, group in groups.items() if name == group[0]]


def _pack(groups: Iterable[list[str]], room: int) -> list[list[str]]:
    """Put small groups together, so that there are few spaces."""
    spaces: list[list[str]] = []
    with_room: list[list[str]] = []
    for group in sorted(groups, key=lambda group: (-len(group), group)):
        space = next((space for space in with_room if len(space) + len(group) <= room), None)
        if space is None:
            spaces.append(space := [])
            with_room.append(space)
        space += group
        if len(space) == room:
            with_room.remove(space)
    return spaces


def _refine(graph: "Graph", spaces: Sequence[list[str]], room: int) -> None:
    """Move or swap modules while that leaves less weight between spaces."""
    home = {name: index for index, space in enumerate(spaces) for name in space}

    def pulls(name: str) -> Counter[int]:
        found: Counter[int] = Counter()
        for neighbour, edge in graph[name].items():
            found[home[neighbour]] += edge["weight"]
        return found

    def move(name: str, to: int) -> None:
        spaces[home[name]].remove(name)
        spaces[to].append(name)
        home[name] = to

    def improve(name: str) -> bool:
        here, pull = home[name], pulls(name)
        for there, weight in pull.most_common():
            gain = weight - pull[here]
            if gain <= 0:
                return False
            if len(spaces[there]) < room:
                move(name, there)
                return True
            for other in spaces[there]:
                theirs, between = pulls(other), graph.get_edge_data(name, other, {"weight": 0})
                if gain + theirs[here] - theirs[there] - 2 * between["weight"] > 0:
                    move(name, there)
                    move(other, here)
                    return True
        return False

    while sum(map(improve, graph)):
        pass


def partition(graph: "Graph", room: int) -> list[list[str]]:
    """Split the modules into spaces of at most `room`, the busiest space first."""
    spaces = _pack(_merge(graph, room), room)
    _refine(graph, spaces, room)
    packed = _pack(filter(None, spaces), room)
    return sorted(map(sorted, packed), key=lambda s: (-graph.subgraph(s).size("weight"), s))


def group(
    modules: Iterable[str], gates: Iterable[Gate], classes: int, profile: Profile
) -> list[Residence]:
    """Give each module a space and a key, leaving the top keys to the classes."""
    usable = keys.ASSIGNABLE[: len(keys.ASSIGNABLE) - classes]
    spaces = partition(traffic(modules, gates, profile), len(usable))
    return [
        Residence(number, name, key, home=True)
        for number, space in enumerate(spaces)
        for name, key in zip(space, usable, strict=False)
    ]
