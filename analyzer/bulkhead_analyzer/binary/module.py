"""From the bytes of a module, or of an assembled object, to its facts."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import Struct

from .. import knowledge
from ..facts import NONE, Linkage, ObjectFacts, ObjectSymbol
from ..inputs.source import module_name
from . import btf, compression, dwarf, elf, instructions, recovery
from .elf import Elf
from .errors import Unreadable
from .recovered import Tool
from .references import Reference, References, offset_of, place, section_of

_EXPORT_LABEL = re.compile(
    b"(?:%s)([^\0]+)" % b"|".join(prefix.encode() for prefix in knowledge.EXPORT_PREFIXES)
)
#: GCC moves a function's unlikely paths to a symbol of their own.
_FRAGMENT = re.compile(r"\.cold(\.\d+)?$")
_IDENTIFIER = re.compile(rb"(?<![^\0])[A-Za-z_]\w{2,127}(?=\0)")


class Options(Struct, frozen=True):
    #: It has no IR, so find its entry points and their types as well.
    is_alone: bool = False
    kernel_types: btf.Extent | None = None
    tool: Tool | None = None


def _modinfo(file: Elf) -> dict[str, str]:
    entries = file.content(file.find(".modinfo")).decode(errors="replace").split("\0")
    return {key: value for key, _, value in (entry.partition("=") for entry in entries)}


def _linkage(found: References, index: int) -> Linkage:
    if not section_of(found.places[index]):
        return "undefined"
    binding = found.infos[index] >> 4
    return "local" if binding == elf.STB_LOCAL else "weak" if binding == elf.STB_WEAK else "global"


class _Rows:
    """The symbols that matter outside the object, by place."""

    def __init__(self, found: References, is_alone: bool) -> None:
        self._found, self._is_alone = found, is_alone
        self._exports = {n.decode(errors="replace") for n in _EXPORT_LABEL.findall(found.strings)}
        self.rows: list[ObjectSymbol] = []
        self.at: dict[int, int] = {}
        for where, symbols in found.at.items():
            # ELF lists the local symbols first.
            if found.infos[symbols[-1]] >> 4 != elf.STB_LOCAL:
                self.add(where)

    def add(self, where: int) -> ObjectSymbol:
        """Return the row for a place. Its other names become aliases."""
        if where in self.at:
            return self.rows[self.at[where]]
        found, first = self._found, len(self.rows)
        self.at[where] = first
        is_code = section_of(where) in found.code
        named = [(found.name(index), index) for index in found.at.get(where, ())]
        if len(named) > 1:
            named.sort(key=lambda pair: (pair[0] in knowledge.MODULE_ENTRIES, pair[0]))
        for name, index in named:
            if not self._is_alone and found.infos[index] >> 4 == elf.STB_LOCAL:
                continue
            linkage, called = _linkage(found, index), index in found.called
            exported = linkage != "local" and (name in self._exports or index in found.listed)
            alias_of = first if is_code and len(self.rows) > first else NONE
            self.rows.append(
                ObjectSymbol(name, is_code or called, linkage, exported, called, alias_of)
            )
        if not named:
            name = f"{found.file.sections[section_of(where)].name}+{offset_of(where):#x}"
            self.rows.append(ObjectSymbol(name, True, "local", False, False, NONE, is_named=False))
        return self.rows[first]


def _is_entry(found: References, target: int) -> bool:
    """Say whether an address can be that of a function: not of data, and not within a function."""
    if not section_of(target):
        return target in found.at
    if section_of(target) not in found.code:
        return False
    if target in found.at:
        return not _FRAGMENT.search(found.name(found.at[target][0]))
    if found.holder(target) or offset_of(target) >= found.file.sections[section_of(target)].size:
        return False
    # One past a function's last instruction is where a `switch` sends what cannot happen.
    # Only where the static functions have lost their symbols may one of them start there.
    return not found.holder(target - 1) or elf.STT_FUNC not in found.infos


def _starts(found: References) -> set[int]:
    """Return where functions start, as far as symbols and relocations leave no doubt."""
    in_doubt = {slot for _, table in instructions.code_tables(found) for slot in table}
    places = {*found.at, *(value.target for value in found.values if value not in in_doubt)}
    return {where for where in places if section_of(where) and _is_entry(found, where)}


def _mark_taken(found: References, rows: _Rows, values: list[Reference]) -> None:
    first = {target: origin for origin, target in reversed(values)}
    for target in sorted(first):
        if _is_entry(found, target):
            row, holder = rows.add(target), found.holder(first[target])
            row.taken, row.holder = True, found.name(found.at[holder][0]) if holder else ""


def _mark_given(found: References, rows: _Rows, values: list[Reference]) -> None:
    """Note the addresses that each export holds or hands out, itself or through variables."""
    exports = [where for where, index in rows.at.items() if rows.rows[index].exported]
    if not exports:
        return

    def owner(where: int) -> int:
        """All of a section's bytes that have no symbol count as one variable."""
        return found.holder(where) or place(section_of(where) + 1, 0) - 1

    edges: dict[int, set[int]] = defaultdict(set)
    for origin, target in values:
        if section_of(target) in found.code or not section_of(target):
            if target in rows.at:
                edges[owner(origin)].add(target)
        else:
            edges[owner(origin)].add(owner(target))
    for start in exports:
        seen: set[int] = set()
        work = [start]
        for where in work:
            new = edges.get(where, set()) - seen
            seen |= new
            work += (variable for variable in new if section_of(variable) not in found.code)
        given = (rows.at[where] for where in seen if where in rows.at)
        rows.rows[rows.at[start]].gives = tuple(sorted(n for n in given if rows.rows[n].taken))


def _tell_apart(found: References, rows: _Rows) -> set[str]:
    """Number the static functions that share a name, and return those names."""
    counts: Counter[str] = Counter()
    numbers = {}
    for where in sorted(found.at):
        if section_of(where) in found.code:
            name = found.name(found.at[where][0])
            counts[name] += 1
            numbers[where] = counts[name]
    for where, index in rows.at.items():
        if counts[rows.rows[index].name] > 1 and rows.rows[index].linkage == "local":
            rows.rows[index].namesake = numbers[where]
    return {name for name, count in counts.items() if count > 1}


def _read_types(
    file: Elf, section: str, options: Options, wanted: Collection[str]
) -> tuple[dict[str, str], set[str]]:
    data = file.content(file.find(".BTF")) if section == ".BTF" else dwarf.to_btf(file.data)
    # An external module may bring the few types of the kernel's that its own BTF continues.
    brought = file.find(".BTF.base")
    base = None if brought is None else btf.Types(file.content(brought))
    types = btf.Types(data, base.extent if base else options.kernel_types)
    complete = base.complete if base else str
    signatures = {name: complete(text) for name, text in types.functions(wanted).items()}
    return signatures, set(map(complete, types.pointed_to()))


def _add_types(file: Elf, facts: ObjectFacts, options: Options, repeated: Collection[str]) -> None:
    """Types only narrow what may call what, so a module without them can still be analysed."""
    firsts = {
        row.name: row if row.alias_of == NONE else facts.symbols[row.alias_of]
        for row in facts.symbols
    }
    wanted = {name for name, row in firsts.items() if row.taken and name not in repeated}
    has_dwarf = file.find(".debug_info") is not None
    facts.why_untyped = "it has neither BTF nor DWARF"
    for section in [".BTF"] * (file.find(".BTF") is not None) + [".debug_info"] * has_dwarf:
        try:
            signatures, pointed_to = _read_types(file, section, options, wanted)
        except btf.NeedsKernel:
            facts.why_untyped = "its BTF needs the kernel's, so give vmlinuz as an input too"
            continue
        except Unreadable as error:
            facts.why_untyped = str(error)
            continue
        for name, spelling in signatures.items():
            firsts[name].spelling = spelling
        facts.pointed_to = tuple(sorted(pointed_to)) if facts.calls_pointers else ()
        facts.why_untyped = ""
        return


def _looked_up(file: Elf) -> set[str]:
    """Return the strings that could be the name in a call of `symbol_get()`."""
    strings = (file.content(s) for s in file.sections if s.name.startswith(".rodata.str"))
    return {name.decode() for text in strings for name in _IDENTIFIER.findall(text)}


def read(data: bytes, options: Options) -> ObjectFacts:
    """Return the facts of a relocatable object, which may be compressed."""
    file = Elf(compression.unpack(data))
    if file.type != elf.ET_REL:
        raise Unreadable("it is a linked program")
    found, info = References(file), _modinfo(file)
    rows = _Rows(found, options.is_alone)
    facts = ObjectFacts(
        name=module_name(info.get("name", "")),
        release=info.get("vermagic", "").partition(" ")[0],
        depends=[module_name(name) for name in info.get("depends", "").split(",") if name],
        symbols=rows.rows,
    )
    if not options.is_alone:
        return facts
    more = (
        recovery.recover(options.tool, found, _starts(found))
        if options.tool
        else recovery.Findings()
    )
    facts.recovered_by = options.tool
    switches, slots = instructions.jump_tables(found, more.labels)
    values = [v for v in found.values if v.origin not in slots and v.origin not in more.idle]
    values += [*instructions.unrelocated(found), *more.references]
    _mark_taken(found, rows, values)
    for where in more.uses.keys() & rows.at.keys():
        row = rows.rows[rows.at[where]]
        row.use, row.is_handler = recovery.describe(more.uses[where])
    _mark_given(found, rows, values)
    called = {row.name for row in rows.rows if row.called}
    has_retpolines = info.get("retpoline") == "Y"
    facts.calls_pointers = instructions.calls_pointers(found, called, switches, has_retpolines)
    if called.intersection(knowledge.SYMBOL_LOOKUPS):
        facts.looked_up = tuple(sorted(_looked_up(file)))
    _add_types(file, facts, options, _tell_apart(found, rows))
    return facts
