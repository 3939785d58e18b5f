"""Least-privilege compartment policies for Linux kernel modules.

The names here are the public API, and stay compatible. The `bulkhead_*` packages are not.
"""

from bulkhead_policy.errors import BulkheadError

from . import rows
from .analysis import analyze
from .lesson import Lesson
from .policy import Policy, load
from .views import Compartment, Drawing, Explanation

__all__ = [
    "BulkheadError",
    "Compartment",
    "Drawing",
    "Explanation",
    "Lesson",
    "Policy",
    "analyze",
    "load",
    "rows",
]
