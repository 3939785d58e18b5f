"""Two ways to put each module into exactly one space, to compare the grouping with."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import networkx as nx

if TYPE_CHECKING:
    Graph = nx.Graph[str]


def first_fit(needs: Mapping[str, Sequence[str]], room: int) -> list[list[str]]:
    """Go through `modules.dep`: a module joins the first of its dependencies' spaces with room.

    Failing that, it starts a space, or joins the first with room if it depends on nothing.
    """
    spaces: list[list[str]] = []
    home: dict[str, list[str]] = {}
    for user, dependencies in needs.items():
        for name in (*reversed(dependencies), user):
            if name not in home:
                near = [home[other] for other in needs[name] if other in home]
                space = next((s for s in near or spaces if len(s) < room), None)
                if space is None:
                    spaces.append(space := [])
                space.append(name)
                home[name] = space
    return spaces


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


def partition(
    modules: Iterable[str], weights: Mapping[tuple[str, str], int], room: int
) -> list[list[str]]:
    """Merge along the heaviest edges, and improve that by moves and swaps."""
    graph: Graph = nx.Graph()
    graph.add_nodes_from(sorted(modules))
    for (a, b), weight in sorted(weights.items()):
        graph.add_edge(a, b, weight=weight + weights.get((b, a), 0))
    spaces = _pack(_merge(graph, room), room)
    _refine(graph, spaces, room)
    return _pack(filter(None, spaces), room)
