"""Applies the rules that name objects: `protect`, and `[[allow]]` and `[[deny]]` of writes."""

from collections.abc import Collection
from functools import cached_property

from bulkhead_policy import names
from bulkhead_policy.errors import closest
from bulkhead_policy.model import Denial
from bulkhead_policy.rules import Access, Protect, Rules

from .. import knowledge
from ..call_rules import CompartmentNames
from ..layouts import Field
from ..program import Program
from .objects import Object, Objects
from .usage import Usages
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

    @cached_property
    def _by_name(self) -> dict[str, list[Object]]:
        found = {
            self._objects.of_type(x) for xs in self._program.layouts.by_name.values() for x in xs
        }
        symbols = (s for unit in self._program.units for s in unit.symbols if not s.is_function)
        found.update(map(self._objects.of_variable, symbols), self._usages)
        index: dict[str, list[Object]] = {}
        for each in sorted(found, key=lambda each: each.order):
            index.setdefault(each.name, []).append(each)
        return index

    def _find(self, rule: Access | Protect, typed: str) -> list[Object]:
        if name := names.find_object(typed, self._by_name):
            return self._by_name[name]
        hint = closest(typed, self._by_name) or closest(f"struct {typed}", self._by_name)
        raise self._rules.error(rule, f"the inputs have no object {typed!r}.{hint}")

    def protect(self) -> None:
        """Mark the protected objects, and those in use that hold one."""
        chosen = [found for rule in self._rules.protect for found in self._find(rule, rule.object)]
        for name in knowledge.PROTECTED:
            chosen += map(self._objects.of_type, self._program.layouts.by_name.get(name, ()))
        symbols = (s for unit in self._program.units for s in unit.symbols)
        built_in = set(knowledge.PROTECTED)
        chosen += [self._objects.of_variable(s) for s in symbols if s.name in built_in]
        for found in chosen:
            self._usages.include(found).protected = True
        layouts = {found.layout for found in chosen if found.kind == "type"}
        for found, usage in self._usages.items():
            usage.protected |= bool(found.layout and not layouts.isdisjoint(found.layout.embedded))

    def _fields(self, rule: Access) -> list[tuple[Object, Field]]:
        assert rule.object
        candidates = self._find(rule, rule.object)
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

    def _deny(self, rule: Access) -> Denial:
        sources, parts, removed = self._names.find(rule, rule.source), self._fields(rule), 0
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

    def apply_access(self) -> list[Denial]:
        """Add the allowed writes, and then remove the denied ones."""
        for rule in (rule for rule in self._rules.allow if rule.object):
            for found, part in self._fields(rule):
                permissions = self._usages.include(found).permissions
                for source in self._names.find(rule, rule.source):
                    if (source, part, None) not in (
                        (p.compartment, p.field, p.via) for p in permissions
                    ):
                        permissions.append(Permission(source, part, None, {rule.evidence: False}))
        return [self._deny(rule) for rule in self._rules.deny if rule.object]
