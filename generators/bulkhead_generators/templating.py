"""The Jinja settings that every generator shares."""

from typing import Any

import jinja2


def environment(**options: Any) -> jinja2.Environment:
    """Return an environment for the files in `templates/`, in which a missing name is an error."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("bulkhead_generators"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
