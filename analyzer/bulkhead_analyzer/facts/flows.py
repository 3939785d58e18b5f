"""How pointers to functions move, and the calls through them."""

from typing import Literal

from .names import Names, Row


class Node(Row):
    """Something that holds pointers to functions or to tables.

    `function` and `table` are the address of the symbol `reference`. `parameter`, `argument` and
    `result` belong to that symbol, `site-argument` and `site-result` to an indirect call, and
    `static` to a static call's trampoline. `load` and `store` are memory: at `position` in the
    variable `reference` if there is one, and else any with that `chain`. `local` is memory that
    only one function writes; `reference` tells those of a file apart. As sources, `other` is a
    value of a type that is not followed, and `any` one from memory of unknown type. As
    destinations, `cast` and `scattered` are the same two.
    """

    kind: Literal[
        "function", "table", "parameter", "argument", "result", "site-argument", "site-result",
        "static", "load", "store", "local", "other", "any", "cast", "scattered",
    ]  # fmt: skip
    reference: int
    position: int
    #: Pairs of a layout and a member's offset, outermost first, flattened.
    chain: list[int]
    #: The nodes that hold the table which this is loaded from, where they are all known.
    tables: list[int]


class Site(Row):
    """An indirect call."""

    line: int
    signature: str
    shape: str
    nodes: list[int]
    #: A bit for each argument that may be of a type that is not followed.
    loose: int
    in_union: bool


class Assembly(Row):
    """What the assembly outside a file's functions does."""

    #: The symbols that it calls or jumps to, and those whose addresses it uses.
    called: list[int]
    taken: list[int]
    #: It may write memory, or call through a pointer.
    is_opaque: bool


class Flows(Names):
    nodes: list[Node]
    #: Pairs of a source node and a destination node, flattened.
    edges: list[int]
    sites: list[Site]
    #: For a callee, a bit for each argument that may be of a type that is not followed.
    loose_arguments: list[tuple[int, int]]
    #: The layouts of tables whose pointers are stored in memory of unknown type.
    untraceable: list[int]
    #: The calls that take one pointer and return another: the callee, the string that it is given
    #: (empty if it is no constant), and the line.
    lookups: list[tuple[int, str, int]]
    assembly: Assembly
