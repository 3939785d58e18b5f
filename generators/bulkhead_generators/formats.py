"""The formats of `bulkhead generate`."""

import importlib
from collections.abc import Callable
from typing import cast

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy

#: Each format's module, which has `render(policy) -> bytes` and is imported only when it is used.
FORMATS = {
    "blob": "blob",
    "c": "c_source",
    "cpm": "cpm",
    "dot": "dot",
    "graphml": "graphml",
}


def renderer(name: str) -> Callable[[Policy], bytes]:
    """Return the function that turns a valid policy into the format `name`."""
    if name not in FORMATS:
        raise BulkheadError(f"There is no format {name!r}. Choose from {', '.join(FORMATS)}.")
    module = importlib.import_module(f".{FORMATS[name]}", __package__)
    return cast(Callable[[Policy], bytes], module.render)
