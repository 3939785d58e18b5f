"""Resolves indirect calls, by following function pointers from where they are taken to their calls.

Memory is told apart by the chain of struct members that leads to it, and tables of operations by
which table a pointer leads to. A signature decides only where a pointer has lost its type.

    facts -> network (integers) -> fixpoint (bitmaps) -> graph
                                      ^ Outside

A local that only its own function writes holds what is copied into it. A table that is filled from
another, with both walked as arrays as libata does, gets what the same member of the other holds.
Any other store at an unknown place in a table lets its calls reach every function of their type
whose address is taken. A struct that is passed or returned in registers yields the functions in it
that have the call's type. `symbol_get()` yields the export that it names, or any of the call's type
if the name is no constant.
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
