"""The graph as a still picture, for where no script may run."""

import base64
import math

from markupsafe import escape

from bulkhead_policy import graph
from bulkhead_policy.model import CORE, Policy
from bulkhead_policy.text import printable

_MOST_MODULES, _MOST_LINES = 90, 150
_RADIUS, _LONGEST_LABEL = 220, 20


def ring(policy: Policy, order: dict[str, int], focus: str | None) -> tuple[str, str]:
    """Return an SVG image as a data URL, and a caption that says what it leaves out."""
    edges, middle = graph.edges(policy), focus or CORE
    wanted = (ends for ends in edges if (focus in ends if focus else CORE not in ends))
    lines = sorted(wanted, key=lambda ends: -edges[ends].weight)
    ends = (name for line in lines for name in line)
    everyone = [
        name for name in dict.fromkeys((*ends, *(() if focus else order))) if name != middle
    ]
    members = sorted(everyone[:_MOST_MODULES], key=order.__getitem__)
    angles = {name: 2 * math.pi * n / len(members) for n, name in enumerate(members)}
    at = {name: (_RADIUS * math.cos(a), _RADIUS * math.sin(a)) for name, a in angles.items()}
    at[middle] = (0, 0)
    drawn = [line for line in lines if at.keys() >= set(line)][:_MOST_LINES]
    shapes = []
    for line in drawn:
        (x, y), (u, v) = (at[name] for name in line)
        colour = "#d9730d" if edges[line].changes_space else "#2f6db3"
        path = f"M{x:.0f} {y:.0f}Q{(x + u) / 4:.0f} {(y + v) / 4:.0f} {u:.0f} {v:.0f}"
        shapes.append(f'<path d="{path}" fill="none" stroke="{colour}" opacity=".6"/>')
    for name, (x, y) in at.items():
        turn, side = math.degrees(angles.get(name, 0)), -1 if x < 0 else 1
        label = escape(printable(name)[:_LONGEST_LABEL])
        shapes.append(
            f'<g transform="translate({x:.0f} {y:.0f})rotate({turn + 180 * (x < 0):.0f})">'
            f'<circle r="4"/><text x="{8 * side}" y="4" '
            f'text-anchor="{"end" if x < 0 else "start"}">{label}</text></g>'
        )
    image = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-360 -360 720 720" width="720" '
        f'height="720" font-family="sans-serif" font-size="12" style="background:white">'
        f"{''.join(shapes)}</svg>"
    )
    caption = (
        f"{len(members):,} of {len(everyone):,} compartments around {middle}, "
        f"and {len(drawn):,} of {len(lines):,} lines."
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(image.encode()).decode()}", caption
