"""The compartment graph as GraphML, for Gephi, yEd, Cytoscape and networkx."""

import io
import re

import networkx as nx

from bulkhead_policy import graph
from bulkhead_policy.model import Policy

#: XML cannot hold these, or reads them back as something else.
_UNFIT = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def _fit(name: str) -> str:
    return ascii(name) if _UNFIT.search(name) else name


def render(policy: Policy) -> bytes:
    """Return the GraphML file of a valid policy."""
    compartments = nx.relabel_nodes(graph.digraph(policy), _fit)
    for node in compartments.nodes.values():
        # GraphML has no lists.
        lists = {key: value for key, value in node.items() if isinstance(value, tuple)}
        node.update({key: " ".join(_fit(str(v)) for v in value) for key, value in lists.items()})
    stream = io.BytesIO()
    # The plain `write_graphml` gives other bytes where lxml happens to be installed.
    nx.write_graphml_xml(compartments, stream, named_key_ids=True)
    return stream.getvalue()
