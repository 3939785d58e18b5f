"""Resolves indirect calls, by following function pointers from where they are taken to their calls.

Memory is told apart by the chain of struct members that leads to it, and tables of operations by
which table a pointer leads to. A signature decides only where a pointer has lost its type.

    facts -> network (integers) -> fixpoint (bitmaps) -> graph
                                      ^ Outside
"""

from .cells import Cell, CellName, Link, cell_name
from .fixpoint import Outside
from .graph import Callback, CallGraph, resolve
from .sites import Parameter, Site

__all__ = [
    "CallGraph",
    "Callback",
    "Cell",
    "CellName",
    "Link",
    "Outside",
    "Parameter",
    "Site",
    "cell_name",
    "resolve",
]
