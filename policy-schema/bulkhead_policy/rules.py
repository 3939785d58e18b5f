"""`rules.toml`, the person's part of a policy: its syntax, and the line of each rule.

Whether a rule matches the kernel is for the analyzer to say, through `Rules.error`.
"""

import bisect
import hashlib
import re
import tomllib
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec

from . import errno_names, files, knowledge, names, ranges
from .errors import BulkheadError, closest
from .model import (
    MOST_GROUPS,
    Allocator,
    AllocatorArgument,
    Evidence,
    Grouping,
    GroupName,
    GroupRight,
    Identifier,
    Inlining,
    Key,
    Name,
    Outside,
    Range,
    Returns,
    Scope,
)

MAX_BYTES = 4 * files.MIB
#: A dotted key costs `tomllib` the square of its length, and so can a pattern cost `fnmatch`.
MAX_KEY_PARTS, MAX_WORD = 4, 1024
#: Rows that come from a rule cite this name, so that a policy does not depend on a path.
CITED_AS = "rules.toml"

#: Bounds `offset` and `size`. No kernel object is as large.
MAX_EXTENT = 2**32

_TABLES = (
    "protect",
    "compartments",
    "deny",
    "allow",
    "check",
    "pin",
    "allocator",
    "argument",
    "returns",
    "group",
)
_ALWAYS_HASHED = 5
_HEADER = re.compile(r"""\s*\[\[?\s*["']?([\w-]+)["']?\s*\]\]?\s*(#.*)?""")
#: TOML's four kinds of string, a bare word, a comment, or any other sign. None reads ahead twice.
_TOKEN = re.compile(
    r'"""((?:[^"\\]|\\.|"(?!""))*+)"{0,5}|"((?:[^"\\\n]|\\.)*+)"?'
    r"|'''((?:[^']|'(?!''))*+)'{0,5}|'([^'\n]*+)'?"
    r"|([\w-]+)|#[^\n]*|[^ \t]",
    re.DOTALL,
)


class _Rule(msgspec.Struct, frozen=True, kw_only=True):
    line: int = 0

    @property
    def evidence(self) -> Evidence:
        return Evidence(CITED_AS, self.line)


class Protect(_Rule, frozen=True):
    """An object that is never shared or transferred."""

    object: Name


class Member(_Rule, frozen=True):
    """A pattern of module names, or of source paths, whose code goes into `compartment`."""

    compartment: Name
    pattern: Name

    @property
    def is_path(self) -> bool:
        return "/" in self.pattern or self.pattern.endswith((".c", ".S"))


class Access(_Rule, frozen=True):
    """An `[[allow]]` or `[[deny]]`: of writes if it has an `object`, and else of calls.

    With a `group` it is about a program: `source` is a function, and `function` a library's.
    """

    source: Name
    target: Name | None = None
    function: Name | None = None
    object: Name | None = None
    field: Name | None = None
    group: Name | None = None


class Allow(Access, frozen=True):
    """An `[[allow]]`, which can also name bytes, or let the source free an object."""

    offset: Annotated[int, msgspec.Meta(ge=0, le=MAX_EXTENT)] | None = None
    size: Annotated[int, msgspec.Meta(ge=1, le=MAX_EXTENT)] | None = None
    free: bool = False
    #: The compartment that declares or allocates the object.
    owner: Name | None = None
    #: The bytes are only an example: the rule is for the array, tail or allocation that has them.
    widen: bool = False
    right: GroupRight | None = None


class ValueCheck(_Rule, frozen=True):
    """A `[[check]]`."""

    function: Name
    value: Name
    ranges: tuple[Range, ...]
    error: Name | None = None
    source: Name | None = None
    #: Tells apart static functions of one name.
    file: Name | None = None


class Pin(_Rule, frozen=True):
    """A `[[pin]]`: compartments that share their home space, and perhaps its number or a key."""

    compartments: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    space: Annotated[int, msgspec.Meta(ge=0, lt=2**16)] | None = None
    key: Key | None = None


class KnownAllocator(_Rule, frozen=True):
    """An `[[allocator]]`."""

    function: Identifier
    memory: Literal["other", "percpu", "range", "order", "pages", "device"] = "other"
    size: AllocatorArgument | None = None
    flags: AllocatorArgument | None = None

    @property
    def row(self) -> Allocator:
        return Allocator(self.function, self.memory, self.size, self.flags)


class KnownArgument(_Rule, frozen=True):
    """An `[[argument]]`: what a function does with a pointer that it is handed."""

    function: Identifier
    index: Annotated[int, msgspec.Meta(ge=0, le=5)]
    use: Literal["writes", "releases", "frees"]


class GuardedReturns(_Rule, frozen=True):
    """The `[returns]`."""

    scope: Scope
    core: bool = False
    inline: Inlining | None = None

    @property
    def row(self) -> Returns:
        return Returns(self.scope, self.core, self.inline)


class Group(_Rule, frozen=True):
    """A `[[group]]`."""

    name: str
    objects: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    outside: Outside = "none"

    @property
    def members(self) -> list[tuple[Grouping, str]]:
        """Return the kind and the name of each object."""
        return [
            (_UNCHANGED[text.lower()], text.lower())
            if text.lower() in _UNCHANGED
            else ("allocation" if text.startswith(_SITE) else "global", text.removeprefix(_SITE))
            for text in self.objects
        ]


_SITE = "allocation in "
#: The objects of code that is not built again.
_UNCHANGED: dict[str, Grouping] = {"keys in openssl": "keys", "generated code": "code"}

_R = TypeVar("_R", bound=_Rule)
_A = TypeVar("_A", bound=Access)


def _meaning(rule: _Rule) -> dict[str, Any]:
    # A key that is not in use stays out, so that adding one to the syntax changes no digest.
    unused = (set(Allow.__struct_fields__) - set(Access.__struct_fields__)) | {"group"}
    keys = msgspec.structs.asdict(rule) | {"line": 0}
    return {k: v for k, v in keys.items() if k not in unused or not (v is None or v is False)}


class Rules(msgspec.Struct, frozen=True):
    """A parsed rules file."""

    path: str = CITED_AS
    protect: tuple[Protect, ...] = ()
    members: tuple[Member, ...] = ()
    deny: tuple[Access, ...] = ()
    allow: tuple[Allow, ...] = ()
    checks: tuple[ValueCheck, ...] = ()
    pins: tuple[Pin, ...] = ()
    allocators: tuple[KnownAllocator, ...] = ()
    arguments: tuple[KnownArgument, ...] = ()
    #: At most one.
    returns: tuple[GuardedReturns, ...] = ()
    groups: tuple[Group, ...] = ()

    def error(self, rule: _Rule, message: str) -> BulkheadError:
        """Return the error for a rule that matches nothing or contradicts the code."""
        return BulkheadError(f"{self.path}:{rule.line}: {message}")

    def digest(self) -> str | None:
        """Hash what the rules mean, not how or where they are written."""
        tables = msgspec.structs.astuple(self)[1:]
        # Without the later tables, rules keep the digest that stored policies have.
        while len(tables) > _ALWAYS_HASHED and not tables[-1]:
            tables = tables[:-1]
        meaning = [list(map(_meaning, table)) for table in tables]
        return hashlib.sha256(msgspec.json.encode(meaning)).hexdigest() if any(tables) else None


class _Reader:
    """Converts parsed TOML to rules. TOML parsers drop positions, so lines are found again."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.headers: dict[str, list[int]] = {}
        for number, line in enumerate(text.split("\n"), 1):
            if header := _HEADER.fullmatch(line):
                self.headers.setdefault(header[1], []).append(number)
        #: The lines that have each key or string.
        self.words: dict[str, list[int]] = {}
        self._index(text)

    def _index(self, text: str) -> None:
        line = parts = 1
        for token in _TOKEN.finditer(text):
            if token.lastindex:
                word = token[token.lastindex]
                if len(word) > MAX_WORD:
                    raise self.error(line, f"a name is longer than {MAX_WORD:,} characters.")
                self.words.setdefault(word.strip(), []).append(line)
            else:
                parts = parts + 1 if token[0] == "." else 1
                if parts > MAX_KEY_PARTS:
                    raise self.error(line, "nested too deeply. Put a name with dots in quotes.")
            line += token[0].count("\n")

    def find(self, word: str, start: int = 1) -> int:
        lines = self.words.get(word.strip(), [])
        index = bisect.bisect_left(lines, start)
        return lines[index] if index < len(lines) else start

    def start(self, table: str, index: int = 0) -> int:
        headers = self.headers.get(table, [])
        return headers[index] if index < len(headers) else self.find(table)

    def error(self, line: int, message: str) -> BulkheadError:
        return BulkheadError(f"{self.path}:{line}: {message}")

    def known_keys(self, given: Iterable[str], known: Iterable[str], start: int) -> None:
        for key in given:
            if key not in known:
                hint = closest(key, known) or f" Use {', '.join(known)}."
                if key == "protect":
                    hint = " Move it above the first table."
                raise self.error(self.find(key, start), f"unknown key {key!r}.{hint}")

    def strings(self, value: Any, key: str, start: int) -> list[tuple[str, int]]:
        line = self.find(key, start)
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(i, str) and i.strip() for i in items):
            raise self.error(line, f'{key!r} must be a list of names, such as ["a", "b"].')
        found = []
        for item in items:
            line = self.find(item, line)
            found.append((item.strip(), line))
        return found

    def members(self, table: Any) -> Iterable[Member]:
        start = self.start("compartments")
        if not isinstance(table, dict):
            raise self.error(start, "write [compartments], with single brackets.")
        for name, patterns in table.items():
            if name == "protect":
                self.known_keys([name], (), start)
            if not name.strip() or patterns == []:
                raise self.error(self.find(name, start), "a compartment needs a name and members.")
            for pattern, line in self.strings(patterns, name, start):
                rule = Member(names.module_name(name), pattern, line=line)
                spelt = (
                    pattern.removeprefix("./") if rule.is_path else names.module_pattern(pattern)
                )
                yield msgspec.structs.replace(rule, pattern=spelt)

    def entries(self, value: Any, table: str, kind: type[_R]) -> Iterable[_R]:
        if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
            raise self.error(self.start(table), f"write [[{table}]], with double brackets.")
        for index, entry in enumerate(value):
            yield self.entry(entry, f"[[{table}]]", self.start(table, index), kind)

    def entry(self, entry: dict[str, Any], header: str, line: int, kind: type[_R]) -> _R:
        self.known_keys(entry, [key for key in kind.__struct_fields__ if key != "line"], line)
        trimmed = {k: v.strip() if isinstance(v, str) else v for k, v in entry.items()}
        try:
            return msgspec.convert(trimmed | {"line": line}, kind)
        except msgspec.ValidationError as error:
            key = re.search(r"`\$\.(\w+)", str(error))
            where = self.find(key[1], line) if key else line
            raise self.error(where, f"in {header}: {error}.") from error

    def returns(self, table: Any) -> GuardedReturns:
        line = self.start("returns")
        if not isinstance(table, dict):
            raise self.error(line, "write [returns], with single brackets, and `scope` below it.")
        self.known_keys(table, Returns.__struct_fields__, line)
        if str(table.get("scope")).strip() not in get_args(Scope):
            raise self.error(
                self.find("scope", line), '[returns] needs a `scope` of "char", "strong" or "all".'
            )
        return self.entry(table, "[returns]", line, GuardedReturns)

    def access(self, value: Any, table: str, kind: type[_A]) -> Iterable[_A]:
        for rule in self.entries(value, table, kind):
            calls, writes = rule.target or rule.function, rule.object or rule.field
            if rule.group:
                if rule.target or writes:
                    raise self.error(rule.line, "`group` takes no `target`, `object` or `field`.")
            elif bool(calls) == bool(writes) or (rule.field and not rule.object):
                raise self.error(
                    rule.line,
                    f"[[{table}]] takes `target` or `function` for calls, "
                    "or else `object` and perhaps `field` for writes.",
                )
            yield msgspec.structs.replace(
                rule,
                source=names.module_pattern(rule.source),
                target=rule.target and names.module_pattern(rule.target),
            )

    def allowances(self, value: Any) -> Iterable[Allow]:
        for rule in self.access(value, "allow", Allow):
            if rule.right and not rule.group:
                raise self.error(rule.line, "`right` needs a `group`.")
            if (rule.offset is None) != (rule.size is None):
                raise self.error(rule.line, "[[allow]] takes `offset` and `size` together.")
            if rule.widen and rule.size is None:
                raise self.error(rule.line, "`widen` needs `offset` and `size`.")
            extents = sum(map(bool, (rule.field, rule.size, rule.free)))
            if (extents or rule.owner) and not rule.object:
                raise self.error(
                    rule.line, "`offset`, `size`, `free` and `owner` need an `object`."
                )
            if extents > 1:
                raise self.error(
                    rule.line, "[[allow]] takes only one of `field`, `offset` and `free`."
                )
            yield msgspec.structs.replace(rule, owner=rule.owner and names.module_name(rule.owner))

    def checks(self, value: Any) -> Iterable[ValueCheck]:
        for rule in self.entries(value, "check", ValueCheck):
            if not rule.ranges or any(low > high for low, high in rule.ranges):
                raise self.error(
                    self.find("ranges", rule.line), "`ranges` needs [low, high] pairs, low first."
                )
            error = rule.error and rule.error.removeprefix("-").upper()
            if error is not None and error not in errno_names.NUMBERS:
                hint = closest(error, errno_names.NUMBERS) or ' Use a name such as "EINVAL".'
                raise self.error(self.find("error", rule.line), f"unknown error {error!r}.{hint}")
            yield msgspec.structs.replace(
                rule,
                value="".join(rule.value.split()),
                ranges=ranges.union(rule.ranges),
                error=error,
                source=rule.source and names.module_name(rule.source),
            )

    def pins(self, value: Any) -> Iterable[Pin]:
        for entry in value if isinstance(value, list) else ():
            if isinstance(entry, dict) and isinstance(entry.get("compartments"), str):
                entry["compartments"] = [entry["compartments"]]
        for rule in self.entries(value, "pin", Pin):
            spelt = tuple(sorted(set(map(names.module_pattern, rule.compartments))))
            yield msgspec.structs.replace(rule, compartments=spelt)

    def groups(self, value: Any) -> Iterable[Group]:
        for entry in value if isinstance(value, list) else ():
            if isinstance(entry, dict) and isinstance(entry.get("objects"), str):
                entry["objects"] = [entry["objects"]]
        seen: set[str] = set()
        for rule in self.entries(value, "group", Group):
            try:
                msgspec.convert(rule.name, GroupName)
            except msgspec.ValidationError as error:
                advice = "a group's name has 1 to 63 ASCII letters, digits, `_`, `.` and `-`."
                raise self.error(self.find("name", rule.line), advice) from error
            if rule.name in seen:
                raise self.error(rule.line, f"there is a group {rule.name!r} already.")
            if len(seen) == MOST_GROUPS:
                raise self.error(rule.line, f"a policy has at most {MOST_GROUPS} groups.")
            seen.add(rule.name)
            spelt = (" ".join(text.split()).removesuffix("()") for text in rule.objects)
            yield msgspec.structs.replace(rule, objects=tuple(dict.fromkeys(spelt)))

    def known_allocators(self, value: Any) -> Iterable[KnownAllocator]:
        known = {row.function for row in knowledge.allocators()}
        for rule in self.entries(value, "allocator", KnownAllocator):
            if rule.function in known:
                raise self.error(rule.line, f"{rule.function!r} is already known as an allocator.")
            if rule.size is None and rule.memory in ("percpu", "range"):
                raise self.error(rule.line, f"{rule.memory!r} memory needs a `size`.")
            known.add(rule.function)
            yield rule


def load(path: files.StrPath) -> Rules:
    """Read a rules file."""
    text = files.read_text(path, "a rules file", MAX_BYTES)
    reader = _Reader(str(path), text)
    try:
        document = tomllib.loads(text)
    except RecursionError as error:
        raise BulkheadError(f"{path}: nested too deeply. Rules need two levels.") from error
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = place[1] if place else text.rstrip().count("\n") + 1
        raise BulkheadError(f"{path}:{line}: not valid TOML: {error}.") from error
    reader.known_keys(document, _TABLES, 1)
    protected = reader.strings(document.get("protect", []), "protect", 1)
    return Rules(
        path=str(path),
        protect=tuple(Protect(" ".join(name.split()), line=line) for name, line in protected),
        members=tuple(reader.members(document.get("compartments", {}))),
        deny=tuple(reader.access(document.get("deny", []), "deny", Access)),
        allow=tuple(reader.allowances(document.get("allow", []))),
        checks=tuple(reader.checks(document.get("check", []))),
        pins=tuple(reader.pins(document.get("pin", []))),
        allocators=tuple(reader.known_allocators(document.get("allocator", []))),
        arguments=tuple(reader.entries(document.get("argument", []), "argument", KnownArgument)),
        returns=(reader.returns(document["returns"]),) if "returns" in document else (),
        groups=tuple(reader.groups(document.get("group", []))),
    )
