"""DOT is judged by Graphviz, and GraphML by networkx's reader."""

import io
import json
import subprocess

import networkx as nx
import pytest
from hypothesis import given

import sample_policy as build
from bulkhead_generators import dot, graphml
from bulkhead_policy import graph
from bulkhead_policy.text import printable
from policy_strategies import HOSTILE_NAMES, hostile, policies


def drawn_by_graphviz(policy):
    """Return the text that Graphviz draws in each cluster, and each edge's gates by its ends."""
    result = subprocess.run(
        ["dot", "-Tjson"], input=dot.render(policy), capture_output=True, check=True
    )
    assert result.stderr == b""
    layout = json.loads(result.stdout)
    texts = [
        "\n".join(step["text"] for step in part["_ldraw_"] if step["op"] == "T")
        for part in layout["objects"]
    ]
    clusters = {
        text: sorted(texts[node] for node in part["nodes"])
        for text, part in zip(texts, layout["objects"], strict=True)
        if "nodes" in part
    }
    return clusters, {(texts[e["tail"]], texts[e["head"]]): e["gates"] for e in layout["edges"]}


@pytest.mark.parametrize("name", ["", r"\N", *HOSTILE_NAMES])
def test_graphviz_draws_the_spaces_and_names_as_they_are(name):
    e1000, ipv6, netfilter = (printable(stem + name) for stem in ("e1000", "ipv6", "netfilter"))
    assert drawn_by_graphviz(hostile(name)) == (
        {"space 0": [e1000, netfilter], "space 1": [ipv6]},
        {
            ("core", e1000): "3",
            ("core", netfilter): "0",
            (e1000, "core"): "2",
            (ipv6, netfilter): "1",
            (netfilter, "core"): "1",
        },
    )


def read_graphml(policy):
    return nx.read_graphml(io.BytesIO(graphml.render(policy)))


def test_graphml_keeps_the_attributes_and_their_types():
    read = read_graphml(build.sample())
    assert dict(read.edges) == dict(graph.digraph(build.sample()).edges)
    assert read.nodes["netfilter"] == {
        "origin": "ir",
        "confined": "calls writes values",
        "modules": "nf_tables nft_ct",
        "space": 0,
        "spaces": "0 1",
        "key": 6,
    }


def test_graphml_keeps_markup_as_text():
    name = "<script>\"'\n&amp;]]>"
    assert read_graphml(hostile(name)).nodes[f"ipv6{name}"]["modules"] == f"ipv6{name}"


@pytest.mark.slow
@given(policies())
def test_graphml_holds_the_graph_whatever_the_names(policy):
    assert nx.is_isomorphic(read_graphml(policy), graph.digraph(policy), edge_match=dict.__eq__)
