"""What the analyzer and the points-to worker say to each other."""

from typing import Literal

from msgspec import Struct

#: Others can read pointers from the object.
SHOWN = 1
#: Pointers from outside may be put into it, although no other compartment's rights write it.
FILLED = 2
#: Others can do anything with it.
ESCAPES = 4


class Function(Struct, array_like=True, tag=True):
    """A function of the compartment, with IR."""

    parameters: int
    is_entry: bool


class Import(Struct, array_like=True, tag=True):
    """A function that is known by its summary."""

    #: What it does to each argument's object. The last is for all further arguments too.
    effects: list[int]
    #: It is an allocator that copies its first argument, or returns it.
    duplicates: bool


class Variable(Struct, array_like=True, tag=True):
    kind: Literal["own", "constant", "foreign"]
    effect: int


class File(Struct):
    #: For each of the file's symbols, its index in `Job.symbols`.
    symbols: list[int]
    #: The functions that each indirect call may reach, as such indices.
    sites: list[list[int]]


class Job(Struct):
    """Each file's pointer slice follows it, on a line of its own."""

    files: list[File]
    symbols: list[Function | Import | Variable]


class FileAnswer(Struct):
    """What stays within the compartment, by the numbers of one file's facts."""

    writes: set[int]
    #: Pairs of a call and an argument's index.
    passes: set[tuple[int, int]]
    allocations: set[int]
    locals: set[int]
    #: For the indirect calls whose pointer is never set from outside, the symbols that it holds.
    sites: dict[int, list[int]]


class Answer(Struct):
    files: list[FileAnswer]
    #: The variables that stay within the compartment.
    variables: set[int]
