"""The compartment graph for Graphviz, with a cluster for each address space."""

import math
from collections import defaultdict

from bulkhead_policy import graph, text
from bulkhead_policy.model import CORE, Policy

from . import templating


def _quote(name: str) -> str:
    """Spell a name as an ID. Doubling the backslashes first keeps different names different."""
    return '"' + text.printable(name.replace("\\", "\\\\")).replace('"', '\\"') + '"'


def _label(name: str) -> str:
    """Spell a name as a label, in which Graphviz would expand `\\N` and `&lt;`."""
    return _quote(text.printable(name).replace("&", "&amp;"))


def render(policy: Policy) -> bytes:
    """Return the DOT file of a valid policy."""
    compartments = graph.digraph(policy)
    spaces = defaultdict(list)
    for name, node in compartments.nodes.items():
        if name != CORE:
            spaces[node["space"]].append(name)
    environment = templating.environment()
    environment.filters |= {"quote": _quote, "label": _label, "log": math.log10}
    template = environment.get_template("graph.dot.j2")
    return template.render(graph=compartments, spaces=sorted(spaces.items()), core=CORE).encode()
