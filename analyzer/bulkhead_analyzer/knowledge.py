"""What knowledge.toml says of Linux, in the forms that the analysis asks for."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import msgspec

from bulkhead_policy.knowledge import DATA as _DATA
from bulkhead_policy.knowledge import allocators
from bulkhead_policy.model import Allocator, Answer, Use
from bulkhead_policy.rules import KnownArgument


class Names:
    """A set of names and glob patterns."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = list(patterns)
        self._plain = set(self.patterns)
        globs = [fnmatch.translate(p) for p in self.patterns if "*" in p or "[" in p]
        self._match = re.compile("|".join(globs) or "(?!)").match

    def __contains__(self, name: object) -> bool:
        return name in self._plain or self._match(str(name)) is not None


class Buffer(msgspec.Struct, frozen=True):
    """Memory without a C type."""

    name: str
    mode: Literal["share", "transfer"]
    pointers: tuple[str, ...]
    size: int | None = None
    #: The fields that hold one of its pages, or any other memory's.
    pages: tuple[str, ...] = ()
    #: A module that writes that buffer means it wherever it seems to write this one.
    yields_to: str | None = None


def _with_profiled_twins(names: list[str]) -> list[str]:
    return names + [f"{name}_noprof" for name in names]


_functions = _DATA["functions"]
DUPLICATORS = Names(_with_profiled_twins(_functions["duplicators"]))
INERT = Names(_functions["inert"])
ALWAYS_SWITCH = Names(_functions["always_switch"])
COUNTING: list[str] = _functions["counting"]
QUICK = Names(_functions["quick"])
COMPILER_CALLS = Names(_functions["compiler_calls"])
NEVER_SWITCH = frozenset(_functions["never_switch"])
LIMITED = Names(_functions["limited"])
FORMATTING: dict[str, list[int]] = _functions["formatting"]
_BORROWING: list[tuple[Names, list[int]]] = [
    (Names([name]), written) for name, written in _functions["borrowing"].items()
]
_ANY_BORROWING = Names(_functions["borrowing"])
_USES = [
    (Names(_with_profiled_twins(names.split())), use, positions)
    for use, table in _DATA["arguments"].items()
    for names, positions in table.items()
]

MODULE_ENTRIES: list[str] = _DATA["symbols"]["module_entries"]
MODULE_DATA: list[str] = _DATA["symbols"]["module_data"]
LINK_ERRORS = Names(_DATA["symbols"]["link_errors"])
EXPORT_PREFIXES: list[str] = _DATA["symbols"]["export_prefixes"]
EXPORT_SECTIONS = Names(_DATA["binary"]["export_sections"])
BOOKKEEPING_SECTIONS = Names(_DATA["binary"]["bookkeeping_sections"])
INDIRECT_THUNKS = Names(_DATA["binary"]["indirect_thunks"])
RETURN_THUNKS: list[str] = _DATA["binary"]["return_thunks"]
PROFILING_HOOKS: list[str] = _DATA["binary"]["profiling_hooks"]
SYMBOL_LOOKUPS: list[str] = _DATA["binary"]["symbol_lookups"]
STATIC_CALL_KEY: str = _DATA["static_calls"]["key"]
STATIC_CALL_TRAMPOLINE: str = _DATA["static_calls"]["trampoline"]
STATIC_CALL_UPDATERS: list[str] = _DATA["static_calls"]["updaters"]
INTERRUPT_FIELDS: list[str] = _DATA["interrupts"]["fields"]
INTERRUPT_REGISTRARS: dict[str, int] = _DATA["interrupts"]["registrars"]

_failures = _DATA["failures"]
ANSWERS: dict[Answer, Names] = {kind: Names(names) for kind, names in _failures["answers"].items()}
NOTIFIERS = Names(_failures["notifiers"])
FINISHERS: list[str] = _failures["finishers"]
LOCKS, UNLOCKS = Names(_failures["locks"]), Names(_failures["unlocks"])

DEVICE_TABLES = {row.function for row in allocators() if row.memory == "devices"}
DIRECT_MAP: str = _DATA["pages"]["direct_map"]
PAGE_STRUCTS: list[str] = _DATA["pages"]["structs"]
PROTECTED: list[str] = _DATA["objects"]["protected"]
COMMON: list[str] = _DATA["objects"]["common"]
PREEMPT_COUNT: str = _DATA["objects"]["preempt_count"]
MAPPED: list[str] = _DATA["objects"]["mapped"]
CARVED: dict[str, list[str]] = _DATA["objects"]["carved"]
BUFFERS = msgspec.convert(_DATA["buffers"], list[Buffer])
#: The structs that have a pointer into a buffer, and those that have one of its pages.
BUFFER_HOLDERS = {name.partition(".")[0] for b in BUFFERS for name in b.pointers if "." in name}
SHARED_BUFFER_HOLDERS = BUFFER_HOLDERS & {
    name.partition(".")[0] for b in BUFFERS if b.mode == "share" for name in b.pointers
}
PAGE_HOLDERS = {name.partition(".")[0] for buffer in BUFFERS for name in buffer.pages}
_BUFFER_POINTERS = [(Names(buffer.pointers), buffer) for buffer in BUFFERS]


class _Functions:
    """The part that rules can add to."""

    def __init__(
        self, added: Iterable[Allocator] = (), arguments: Sequence[KnownArgument] = ()
    ) -> None:
        called = [row.function for row in allocators(added) if row.memory != "pages"]
        self.allocators = Names(
            called + _with_profiled_twins(_functions["inline_allocators"]) + DUPLICATORS.patterns
        )
        self._uses = _USES + [(Names([row.function]), row.use, [row.index]) for row in arguments]
        self.is_modelled = functools.cache(self._is_modelled)
        self.known_uses = functools.cache(self._known_uses)

    def _is_modelled(self, function: str) -> bool:
        return function in INERT or function in FORMATTING or function in self.allocators

    def _known_uses(self, function: str) -> dict[int, Use]:
        return {n: use for names, use, at in self._uses if function in names for n in at}


_BUILT_IN = _Functions()
_current = ContextVar("functions", default=_BUILT_IN)


@contextmanager
def extended(added: Iterable[Allocator], arguments: Sequence[KnownArgument]) -> Iterator[None]:
    """Know some more for the time of one analysis."""
    token = _current.set(_Functions(added, arguments))
    try:
        yield
    finally:
        _current.reset(token)


def is_allocator(function: str) -> bool:
    return function in _current.get().allocators


def is_cache_allocator(function: str) -> bool:
    return function.startswith("kmem_cache_") and is_allocator(function)


def is_vmalloc(function: str) -> bool:
    return function.lstrip("_").startswith(("vmalloc", "vzalloc")) and is_allocator(function)


def is_percpu(function: str) -> bool:
    return function.startswith(("__alloc_percpu", "pcpu_alloc")) and is_allocator(function)


def is_modelled(function: str) -> bool:
    """Say whether what a function does with its arguments is taken from here, not from its IR."""
    return _current.get().is_modelled(function)


@functools.cache
def borrowed_arguments(function: str) -> list[int] | None:
    """Return the arguments that a function known to keep the caller's rights writes through."""
    if function not in _ANY_BORROWING:
        return None
    return next(written for names, written in _BORROWING if function in names)


def known_uses(function: str) -> dict[int, Use]:
    """Return what a function is known to do with its arguments, by their index."""
    return _current.get().known_uses(function)


@functools.cache
def buffer_behind(pointer: str) -> Buffer | None:
    """Return the buffer that a field, a variable or a function's result points into."""
    return next((buffer for names, buffer in _BUFFER_POINTERS if pointer in names), None)


def buffers_in_pages_of(field: str) -> list[Buffer]:
    """Return the buffers that a field's page may belong to, if it can be one of several."""
    return [buffer for buffer in BUFFERS if field in buffer.pages]


def for_binaries() -> bytes:
    """Return the part that the facts of an ELF file depend on."""
    parts = ("symbols", "binary", "static_calls", "interrupts")
    return msgspec.json.encode([_DATA[part] for part in parts])


def for_extractor() -> bytes:
    """Return the part that the C++ extractor reads, as one line of JSON."""
    allocating = _current.get().allocators.patterns
    return msgspec.json.encode(
        {
            "modelled": [
                *allocating,
                *INERT.patterns,
                *ALWAYS_SWITCH.patterns,
                *_DATA["static_calls"]["updaters"],
            ],
            "allocators": allocating,
            "discarded_sections": _DATA["symbols"]["discarded_sections"],
            "discarded_variables": _DATA["symbols"]["discarded_variables"],
            "export_prefixes": _DATA["symbols"]["export_prefixes"],
            "percpu_offsets": _DATA["percpu"]["offsets"],
            "static_call_key": STATIC_CALL_KEY,
            "static_call_trampoline": _DATA["static_calls"]["trampoline"],
            "static_call_updaters": _DATA["static_calls"]["updaters"],
        }
        | _DATA["assembly"]
        | _DATA["pages"]
    )
