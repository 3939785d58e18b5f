import itertools

import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

import bulkhead
from bulkhead_analyzer import grouping

NAMES = [f"m{n:02}" for n in range(14)]
EDGES = st.dictionaries(
    st.sampled_from(list(itertools.combinations(NAMES, 2))), st.integers(1, 50), max_size=40
)


def graph_of(edges, names=NAMES):
    graph = nx.Graph()
    graph.add_nodes_from(names)
    graph.add_weighted_edges_from((*pair, weight) for pair, weight in sorted(edges.items()))
    return graph


def crossing(edges, spaces):
    home = {name: index for index, space in enumerate(spaces) for name in space}
    return sum(weight for (a, b), weight in edges.items() if home[a] != home[b])


@given(EDGES, st.integers(1, 11))
def test_each_module_has_one_space_and_no_two_spaces_would_fit_in_one(edges, room):
    spaces = grouping.partition(graph_of(edges), room)
    assert sorted(itertools.chain(*spaces)) == NAMES
    assert all(0 < len(space) <= room for space in spaces)
    assert all(len(a) + len(b) > room for a, b in itertools.combinations(spaces, 2))


@given(EDGES, st.integers(2, 8))
def test_modules_that_fit_together_are_not_parted(edges, room):
    graph = graph_of(edges)
    if all(len(part) <= room for part in nx.connected_components(graph)):
        assert crossing(edges, grouping.partition(graph, room)) == 0
    else:
        assert crossing(edges, grouping.partition(graph, room)) < sum(edges.values())


@given(st.permutations(NAMES[:12]))
def test_planted_groups_are_found(order):
    planted = [sorted(order[start : start + 4]) for start in (0, 4, 8)]
    edges = dict.fromkeys(itertools.combinations(NAMES[:12], 2), 1)
    edges |= {pair: 10 for group in planted for pair in itertools.combinations(group, 2)}
    assert sorted(grouping.partition(graph_of(edges, NAMES[:12]), 4)) == sorted(planted)


def test_a_swap_undoes_a_greedy_mistake():
    edges = {("a", "b"): 4, ("b", "c"): 5, ("c", "d"): 4}
    assert grouping.partition(graph_of(edges, "abcd"), 2) == [["a", "b"], ["c", "d"]]


def test_callers_share_a_space_with_what_they_call(analyse):
    sources = {f"p{n}": f"static volatile int n; void p{n}(void) {{ n++; }}" for n in range(7)}
    sources |= {f"u{n}": f"void p{n}(void); void u{n}(void) {{ p{n}(); }}" for n in range(7)}
    spaces = {row["compartment"]: row["space"] for row in analyse(**sources).query("spaces")}
    assert set(spaces.values()) == {0, 1}
    assert all(spaces[f"p{n}"] == spaces[f"u{n}"] for n in range(7))


def test_a_profile_outweighs_the_static_graph(analyse, tmp_path):
    sources = {f"p{n}": f"static volatile int n; void p{n}(void) {{ n++; }}" for n in range(14)}
    declared = "".join(f"void p{n}(void);" for n in range(14))
    calls = "".join(f"p{n}();\n" * (14 - n) for n in range(14))
    paths = analyse.compile(declared, user=f"void user(void) {{ {calls} }}", **sources)
    stats = tmp_path / "stats"
    stats.write_text('{"kind":"crossing","source":"user","target":"p13","count":1}')

    def beside_user(**options):
        rows = bulkhead.analyze(paths, svf=False, **options).query("spaces")
        (home,) = (row["space"] for row in rows if row["compartment"] == "user" and row["home"])
        return {row["compartment"] for row in rows if row["space"] == home}

    assert beside_user() == {"user", *(f"p{n}" for n in range(10))}
    assert beside_user(crossings=stats) == {"user", "p13", *(f"p{n}" for n in range(9))}
