"""Fills the HTML templates. Every value is escaped, and its control characters are spelt out."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from bulkhead_generators import templating
from bulkhead_policy import text
from bulkhead_policy.model import Policy
from bulkhead_policy.why import Explanation

from . import explorer, objects, picture, sections


def _visible(value: object) -> object:
    return text.printable(value) if type(value) is str else value


@cache
def _environment() -> jinja2.Environment:
    environment = templating.environment(autoescape=True, finalize=_visible, lstrip_blocks=True)
    environment.tests |= {
        "link": lambda cell: isinstance(cell, sections.Link),
        "fold": lambda cell: isinstance(cell, sections.Fold),
    }
    environment.filters |= {"counted": text.counted, "listed": text.listed}
    return environment


def _fill(template: str, **values: Any) -> str:
    return _environment().get_template(f"report/{template}.html.j2").render(values)


def _packed(cell: sections.Cell) -> object:
    if isinstance(cell, sections.Link):
        return {"text": text.printable(cell.text), "address": cell.address}
    if isinstance(cell, sections.Fold):
        return {"text": text.printable(cell.summary), "lines": [*map(text.printable, cell.lines)]}
    return _visible(cell)


def _page(
    template: str, policy: Policy, focus: str | None = None, **values: Any
) -> tuple[str, dict[str, int]]:
    """Return a page with the graph, and the order of its compartments."""
    # Imported late, since Bokeh takes longer to load than a card takes to make.
    from bokeh.settings import settings

    folder = settings.bokehjs_path() / "js"
    library = [(folder / f"{name}.min.js").read_text("utf-8") for name in ("bokeh", "bokeh-api")]
    index, data = explorer.build(policy)
    data |= objects.build(policy, index)
    data["focus"] = index[focus] if focus else None
    data["tables"] = {
        section.anchor: explorer.pack([[*map(_packed, row)] for row in section.rows])
        for section in values.get("sections", ())
    }
    return _fill(template, library=map(Markup, library), data=data, **values), index


def _overview(policy: Policy) -> dict[str, Any]:
    return {
        "made_by": policy.made_by,
        "totals": sections.totals(policy),
        "sections": sections.needing_attention(policy),
    }


def render(policy: Policy) -> bytes:
    """Return the report of a valid policy: one page that needs nothing else."""
    if policy.subject == "program":
        return _fill("program", **_overview(policy)).encode()
    return _page("report", policy, fingerprint=policy.fingerprint, **_overview(policy))[0].encode()


def graph_frame(policy: Policy, focus: str | None) -> str:
    """Return the report's graph in a frame, where its scripts and a notebook's cannot meet."""
    page, order = _page("page", policy, focus)
    image, caption = picture.ring(policy, order, focus)
    return _fill("frame", page=Markup.escape(page), image=image, caption=caption)


def policy_card(policy: Policy) -> str:
    """Return a policy's size and the first rows of what needs attention."""
    return _fill("policy_card", **_overview(policy))


def compartment_card(policy: Policy, name: str) -> str:
    """Return what a compartment is made of, where it runs, and what it reaches."""
    return _fill(
        "compartment_card",
        compartment=next(row for row in policy.compartments if row.name == name),
        spaces=[row for row in policy.spaces if row.compartment == name],
        classes=[row.name for row in policy.classes if name in row.members],
        sections=[sections.neighbours(policy, name), *sections.needing_attention(policy, name)],
    )


def explanation_card(explanation: Explanation) -> str:
    """Return a chain of evidence as a table."""
    return _fill("explanation_card", answers=explanation.answers)
