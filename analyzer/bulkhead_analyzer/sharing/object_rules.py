"""Applies the rules that name objects: `protect`, and `[[allow]]` and `[[deny]]` of writes."""

from collections.abc import Collection
from functools import cached_property

from bulkhead_policy import ranges
from bulkhead_policy.errors import closest
from bulkhead_policy.model import Denial
from bulkhead_policy.rules import Access, Allow, Rules

from .. import knowledge
from ..call_rules import CompartmentNames
from ..layouts import Field, Layout
from ..program import Program
from .object_names import ObjectNames
from .objects import Object, Objects
from .usage import Handover, Usage, Usages
from .writes import Permission

_Part = tuple[Object, Field]


def _overlap(first: Field, second: Field) -> bool:
    def bits(part: Field) -> range:
        start, width = part.bits or (0, 8 * (part.size or 2**32))
        return range(8 * part.offset + start, 8 * part.offset + start + width)

    return bits(first).start < bits(second).stop and bits(second).start < bits(first).stop


def _covering(layout: Layout, start: int, end: int) -> list[Field]:
    """Return the fields that hold some bytes, and the padding among those bytes."""
    named = layout.fields(start, end - start, is_block=True)
    held = ((f.offset, f.offset + f.size - 1 if f.size else end) for f in named)
    gaps = ranges.complement(held, (start, end - 1))
    return [*named, *(Field(None, low, high - low + 1) for low, high in gaps)]


class ObjectRules:
    """The rules file's view of the objects."""

    def __init__(
        self,
        program: Program,
        objects: Objects,
        usages: Usages,
        rules: Rules,
        compartments: Collection[str],
    ) -> None:
        self._program, self._objects, self._usages, self._rules = program, objects, usages, rules
        self._names = CompartmentNames(program, compartments, rules)
        self._object_names = ObjectNames(program, objects, usages, rules)

    @cached_property
    def _protected(self) -> set[Object]:
        """The objects that are protected by name, and the structs that hold one."""
        find, layouts = self._object_names.find, self._program.layouts
        chosen = {found for rule in self._rules.protect for found in find(rule, rule.object)}
        for name in knowledge.PROTECTED:
            chosen.update(map(self._objects.of_type, layouts.by_name.get(name, ())))
        symbols = (s for unit in self._program.units for s in unit.symbols)
        built_in = set(knowledge.PROTECTED)
        chosen.update(self._objects.of_variable(s) for s in symbols if s.name in built_in)
        # Holders are listed even if no module uses them, so that `learn` knows them for protected.
        held = {found.layout for found in chosen if found.kind == "type"}
        holders = (layout for layout in layouts.all() if not held.isdisjoint(layout.embedded))
        return chosen.union(map(self._objects.of_type, holders))

    def protect(self) -> None:
        """Mark the protected objects, and those that hold one."""
        for found in sorted(self._protected, key=lambda found: found.order):
            self._usages.include(found).protected = True
        layouts = {found.layout for found in self._protected if found.kind == "type"}
        for found, usage in self._usages.items():
            usage.protected |= bool(found.layout and not layouts.isdisjoint(found.layout.embedded))

    def _fields(self, rule: Access, candidates: list[Object]) -> list[_Part]:
        if not rule.field:
            return [(found, Field(None, 0, found.size)) for found in candidates]
        parts = [(o, part) for o in candidates if o.layout and (part := o.layout.find(rule.field))]
        if not parts:
            known = [f.path or "" for o in candidates if o.layout for f in o.layout.leaves]
            hint = closest(rule.field, known)
            raise self._rules.error(
                rule, f"{candidates[0].name} has no field {rule.field!r}.{hint}"
            )
        return parts

    def _bytes(self, found: Object, start: int, end: int) -> list[_Part]:
        """Name some bytes of an object. There is no name if they do not lie in it."""
        layout, size = found.layout, found.size
        if found.kind != "type" and size and end > size:
            return []
        if not layout or (found.kind != "type" and size != layout.size):
            return [(found, Field(None, start, end - start))]
        if end <= layout.size or layout.is_flexible_at(end - 1):
            return [(found, part) for part in _covering(layout, start, end)]
        # A protected struct has no parts, and so no tail.
        if found in self._protected:
            return []
        inside = _covering(layout, start, layout.size) if start < layout.size else []
        first = max(start, layout.size)
        behind = Field(None, first - layout.size, end - first)
        return [*((found, part) for part in inside), (self._objects.tail(layout), behind)]

    def _open(self, found: Object, sources: list[str]) -> Usage:
        """Return the usage of an object that the sources reach, whatever the analysis found."""
        usage = self._usages.include(found)
        usage.escapes = True
        usage.allocations = [
            site._replace(is_private=site.is_private and sources == [site.compartment])
            for site in usage.allocations
        ]
        return usage

    def _allow(self, rule: Allow, candidates: list[Object]) -> None:
        sources = self._names.find(rule, rule.source)
        if rule.free:
            for found in candidates:
                whole = Field(None, 0, found.size)
                for source in sources:
                    grants = self._open(found, sources).grants
                    grants.setdefault(Handover(source, "free", whole), (rule.evidence, ""))
            return
        if rule.offset is None or rule.size is None:
            parts = self._fields(rule, candidates)
        else:
            span = (rule.offset, rule.offset + rule.size)
            fitting = {found: named for found in candidates if (named := self._bytes(found, *span))}
            if not fitting:
                first = candidates[0]
                raise self._rules.error(
                    rule, f"these bytes lie past the end of {first.name}, which has {first.size}."
                )
            for found in fitting:
                self._open(found, sources)
            parts = [part for named in fitting.values() for part in named]
        for found, part in parts:
            permissions = self._open(found, sources).permissions
            held = {p.compartment for p in permissions if (p.field, p.via) == (part, None)}
            new = (source for source in sources if source not in held)
            permissions += [Permission(s, part, None, {rule.evidence: False}) for s in new]

    def _deny(self, rule: Access) -> Denial:
        assert rule.object
        parts = self._fields(rule, self._object_names.find(rule, rule.object))
        sources, removed = self._names.find(rule, rule.source), 0
        for found, part in parts:
            permissions = self._usages[found].permissions if found in self._usages else []
            for permission in [p for p in permissions if p.compartment in sources]:
                if not _overlap(permission.field, part):
                    continue
                if certain := [at for at, widened in permission.sites.items() if not widened]:
                    what = ".".join(filter(None, [found.name, permission.field.path]))
                    raise self._rules.error(
                        rule,
                        f"this contradicts {min(certain)}, by which {permission.compartment} "
                        f"writes {what}. Change that, or the rule.",
                    )
                permissions.remove(permission)
                removed += 1
        return Denial(rule.source, None, None, parts[0][0].name, rule.field, removed, rule.evidence)

    def _owners(self, rule: Allow) -> list[str]:
        return self._names.find(rule, rule.owner) if rule.owner else []

    def apply_access(self) -> list[Denial]:
        """Add the allowed writes, and then remove the denied ones."""
        # All names are resolved first, so that the order of the rules does not matter.
        allowed = [
            (rule, self._object_names.find(rule, rule.object, self._owners(rule)))
            for rule in self._rules.allow
            if rule.object
        ]
        for rule, candidates in allowed:
            self._allow(rule, candidates)
        return [self._deny(rule) for rule in self._rules.deny if rule.object]
