"""Applies the rules that name objects: `protect`, and `[[allow]]` and `[[deny]]` of writes."""

from collections.abc import Collection
from functools import cached_property

from bulkhead_policy.errors import closest
from bulkhead_policy.model import Denial
from bulkhead_policy.rules import Access, Allow, Rules

from .. import knowledge
from ..call_rules import CompartmentNames
from ..layouts import Field
from ..program import Program
from .object_names import ObjectNames
from .objects import Object, Objects
from .rule_extents import Extent, Extents
from .usage import Handover, Usage, Usages
from .writes import Permission


def _overlap(first: Field, second: Field) -> bool:
    def bits(part: Field) -> range:
        start, width = part.bits or (0, 8 * (part.size or 2**32))
        return range(8 * part.offset + start, 8 * part.offset + start + width)

    return bits(first).start < bits(second).stop and bits(second).start < bits(first).stop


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

    @cached_property
    def _extents(self) -> Extents:
        return Extents(self._program, self._objects, self._protected)

    def protect(self) -> None:
        """Mark the protected objects, and those that hold one."""
        for found in sorted(self._protected, key=lambda found: found.order):
            self._usages.include(found).protected = True
        layouts = {found.layout for found in self._protected if found.kind == "type"}
        for found, usage in self._usages.items():
            usage.protected |= bool(found.layout and not layouts.isdisjoint(found.layout.embedded))

    def _fields(self, rule: Access, candidates: list[Object]) -> list[Extent]:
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

    def _bytes(self, rule: Allow, candidates: list[Object], sources: list[str]) -> list[Extent]:
        assert rule.offset is not None and rule.size is not None
        span, extents = (rule.offset, rule.offset + rule.size), self._extents
        # A log gives one name to all that a function allocates, as a struct and its buffer.
        overrun = [found for found in candidates if rule.widen and extents.is_overrun(found, *span)]
        likely = [found for found in candidates if found not in overrun] or candidates
        for found in overrun:
            # Else the monitor would know it by its function, and give it the buffer's rows.
            self._usages.holder(found)
        name = extents.widened if rule.widen else extents.exact
        fitting = {found: named for found in likely if (named := name(found, *span))}
        if not fitting:
            first = candidates[0]
            raise self._rules.error(
                rule, f"these bytes lie past the end of {first.name}, which has {first.size}."
            )
        hosts = list(fitting)
        for host in hosts:
            elements = extents.arrays[host].values()
            self._open(host, sources).parts.update(elements)
            hosts += [inner.object for inner in elements]
        return [part for named in fitting.values() for part in named]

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
        parts = (
            self._bytes(rule, candidates, sources) if rule.size else self._fields(rule, candidates)
        )
        for found, part in parts:
            permissions = self._open(found, sources).permissions
            held = {p.compartment for p in permissions if (p.field, p.via) == (part, None)}
            new = (source for source in sources if source not in held)
            permissions += [Permission(s, part, None, {rule.evidence: False}) for s in new]

    def _deny(self, rule: Access) -> Denial:
        assert rule.object
        parts = self._fields(rule, self._object_names.find(rule, rule.object))
        sources, removed = self._names.find(rule, rule.source), 0
        # The loop also meets what it adds, so it reaches the elements at any depth.
        for found, part in parts:
            arrays = self._extents.arrays[found].items()
            elements = (inner.object for array, inner in arrays if _overlap(array, part))
            parts += [(element, Field(None, 0, element.size)) for element in elements]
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
