"""Chooses each object's mode. docs/analysis.md gives the order of the choices."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bulkhead_policy import ranges
from bulkhead_policy.model import CORE, Mode, Pair, Part, Placement, SharingClass, Site

from .. import knowledge
from ..layouts import Layout
from ..like import Like
from . import classes
from .heat import Heat
from .objects import Object, Objects
from .usage import Usage, Usages

_LAST_BYTE = 2**64 - 1
#: When classes merge, opening packets, sockets or inodes costs this much more than a counter does.
_MAJOR_WEIGHT = 100


@dataclass
class _Choice:
    mode: Mode
    reason: str
    #: The object that stands for all that share one class.
    family: Object | None = None
    #: It is worth a key, but not that anything else is opened for it.
    is_optional: bool = False


class Placer:
    """Places all objects."""

    def __init__(
        self,
        usages: Usages,
        objects: Objects,
        users: Mapping[Layout, set[str]],
        holders: Collection[Layout],
        compartments: Collection[str],
        heat: Heat,
    ) -> None:
        self._usages, self._objects, self._users = usages, objects, users
        self._compartments, self._heat = compartments, heat
        self._embedded = holders
        self._has_core = any(CORE in names for names in users.values())
        self._owners = {found: self._owner(found, usage) for found, usage in usages.items()}

    def _owner(self, found: Object, usage: Usage) -> str:
        if declared := found.owner or usage.maker():
            return declared
        users = self._users.get(found.layout, set()) if found.layout else set()
        # Without the core's IR, a struct that one module alone names may still be the core's.
        if len(users) == 1 and self._has_core and not (found.hot_part or usage.protected):
            return min(users)
        if CORE in self._compartments:
            return CORE
        return min(users - usage.writers or usage.writers or users or self._compartments)

    def _host(self, found: Object, usage: Usage) -> Object | None:
        """Return the object in whose memory all, or most, of this one's instances lie."""
        seen = Counter(host for p in usage.permissions for host in p.hosts if host in self._usages)
        if not seen:
            is_homeless = found.layout and not self._objects.has_home(found.layout)
            hosts = [host for host in usage.lodged if host in self._usages and is_homeless]
            return hosts[0] if len(hosts) == 1 and found.kind == "type" else None
        host = min(seen, key=lambda host: (-seen[host], host.order))
        writes = sum(len(permission.sites) for permission in usage.permissions)
        has_other_home = usage.allocations or found.layout in self._embedded
        return host if not has_other_home or 2 * seen[host] >= writes else None

    def _choose(self, found: Object, inside: tuple[Object, ...] = ()) -> _Choice:
        usage, owner = self._usages[found], self._owners[found]
        others = usage.writers - {owner}
        hot = found.hot_part
        # Each of a module's writes to private memory has been left out already.
        is_alone = not others and (owner == CORE or not usage.permissions)
        is_alone &= not self._parts(found)
        if is_alone and not usage.escapes and (usage.protected or not (hot or found.buffer)):
            return _Choice("private", "no other compartment can get to write it")
        if usage.protected:
            return _Choice("mediate", "it is protected, so each store by another is checked")
        if found.name in knowledge.COMMON:
            return _Choice("mediate", "it lies under the key that every compartment can write")
        if hot:
            reason = "it is" if hot is found.layout else f"it holds a {hot.name}, which is"
            family = self._objects.of_type(hot)
            return _Choice("share", f"{reason} written for each packet or block", family)
        if found.buffer and found.buffer.mode == "share":
            return _Choice("share", "it is written for each packet or block", found)
        if found.buffer:
            return _Choice("transfer", "it has one owner at a time", found)
        if (host := self._host(found, usage)) and host not in inside:
            followed = self._choose(host, (*inside, found))
            if followed.family:
                return _Choice(
                    followed.mode, f"it lies in {host.name}", followed.family, followed.is_optional
                )
        if usage.is_mapped:
            return _Choice("share", "it is mapped into processes, as no private page may be", found)
        if self._heat.is_measured(found):
            return _Choice("share", "the profile shows many faults on it", found, True)
        if self._heat.is_busy_local(found):
            return _Choice(
                "share", "it is filled in for each packet or block, or field by field", found, True
            )
        if self._heat.workers_in(found) - {owner}:
            return _Choice("share", "another compartment works in it, for each block", found, True)
        is_whole = found.kind == "type" and found.layout not in self._embedded
        is_percpu = is_whole and any(p.percpu for p in usage.permissions if p.compartment != owner)
        if found.kind == "allocation" and others and usage.allocations:
            is_percpu = all(knowledge.is_percpu(site.allocator) for site in usage.allocations)
        if is_percpu:
            return _Choice(
                "share", "it is per-CPU data, which is kept so for being hot", found, True
            )
        if others:
            return _Choice("mediate", "other compartments write it")
        if usage.escapes:
            return _Choice("mediate", "its address leaves its compartment")
        if self._parts(found):
            return _Choice("mediate", "other compartments write structs of the kinds that it holds")
        return _Choice("mediate", "it may lie in another compartment's memory")

    def _parts(self, found: Object) -> tuple[Part, ...]:
        usage = self._usages[found]
        # Else a module that may write some `atomic_t` or `kuid_t` could write those in a `cred`.
        if usage.protected and self._owners[found] == CORE:
            return ()
        if usage.allocations and all(site.is_private for site in usage.allocations):
            return ()
        ordered = sorted(
            usage.parts, key=lambda part: (part.offset, part.object.order, part.elements or 0)
        )
        return tuple(
            Part(inner.name, inner.file, offset, count) for inner, offset, count in ordered
        )

    def _own_members(self, found: Object) -> set[str]:
        usage = self._usages[found]
        members = {self._owners[found], *usage.writers, *[CORE] * usage.is_mapped}
        members |= self._heat.workers_in(found)
        if usage.escapes and found.layout and found.kind != "type":
            same = self._usages.get(self._objects.of_type(found.layout))
            members |= same.writers if same else set()
        if found.kind == "local" and (
            self._heat.is_measured(found) or self._heat.is_busy_local(found)
        ):
            members = members.union(*(self._usages[x].writers for x in self._heat.lodgers(found)))
        return members

    def _pairs(self, found: Object, members: set[str]) -> Iterator[Pair]:
        """The owner hands the memory to each writer, and takes it back."""
        owner, everything = self._owners[found], (0, (found.size or _LAST_BYTE + 1) - 1)
        for member in sorted(members - {owner}):
            parts = [p.field for p in self._usages[found].permissions if p.compartment == member]
            written = ((f.offset, f.offset + f.size - 1 if f.size else _LAST_BYTE) for f in parts)
            yield Pair(owner, member, ranges.union(written) or (everything,))
            yield Pair(member, owner, (everything,))

    def place(
        self, like: Like | None, user_keys: int
    ) -> tuple[dict[Object, Placement], list[SharingClass]]:
        """Return each object's row, and the classes."""
        choices = {found: self._choose(found) for found in self._usages}
        families: dict[Object, set[str]] = defaultdict(set)
        for found, choice in choices.items():
            if choice.family and choice.mode == "transfer":
                self._owners[found] = self._owners[choice.family]
            if choice.family:
                families[choice.family] |= self._own_members(found)
        # A protected object gives no one a key, wherever it was seen.
        for usage in (usage for usage in self._usages.values() if not usage.protected):
            for permission in usage.permissions:
                for host in permission.hosts:
                    if host in choices and (family := choices[host].family):
                        families[family].add(permission.compartment)
            for host, names in usage.lodged.items():
                if host in choices and (family := choices[host].family):
                    families[family] |= names
        members = {}
        for found, choice in choices.items():
            own = self._own_members(found)
            is_shared = choice.mode == "share" or found is choice.family
            members[found] = families[choice.family] if choice.family and is_shared else own
            if choice.family and len(members[found]) == 1:
                choices[found] = _Choice("mediate", "only one compartment is seen to write it")
        if like:
            given = {
                x: like.class_of(x.name, x.file, members[x], self._usages[x].protected)
                for x in choices
            }
            made = list(like.policy.classes)
        else:
            merged = self._classes(choices.values(), families, user_keys)
            given = {
                found: merged.get(frozenset(members[found])) if choice.mode == "share" else None
                for found, choice in choices.items()
            }
            made = sorted(set(merged.values()), key=lambda row: row.name)
        for found, choice in choices.items():
            if choice.mode == "share" and not given[found]:
                choices[found] = _Choice("mediate", "no class has all of its writers")
            elif choice.mode != "share" and given[found]:
                choices[found] = _Choice("share", "the policy that this one replaces shares it")
        return {x: self._row(x, choices[x], members[x], given[x]) for x in choices}, made

    def _classes(
        self, choices: Iterable[_Choice], families: Mapping[Object, set[str]], user_keys: int
    ) -> dict[classes.Members, SharingClass]:
        needed, optional = Counter[frozenset[str]](), Counter[frozenset[str]]()
        for family, is_optional in {
            (c.family, c.is_optional) for c in choices if c.mode == "share"
        }:
            assert family
            weight = _MAJOR_WEIGHT if family.hot_part or family.buffer else 1
            (optional if is_optional else needed)[frozenset(families[family])] += weight
        most = classes.budget(len(set(self._compartments) - {CORE}), user_keys)
        measured = {frozenset(families[x]) for x in families if self._heat.is_measured(x)}
        return classes.merge(needed, most, optional, measured, user_keys)

    def _row(
        self, found: Object, choice: _Choice, members: set[str], sharing: SharingClass | None
    ) -> Placement:
        usage, mode = self._usages[found], choice.mode
        hosts = [*usage.lodged, *(host for p in usage.permissions for host in p.hosts)]
        return Placement(
            object=found.name,
            file=found.file,
            kind=found.kind,
            size=found.size,
            mode=mode,
            owner=self._owners[found],
            members=tuple(sorted(members)),
            reason=choice.reason,
            protected=usage.protected,
            sharing_class=sharing.name if sharing else None,
            over_shared=tuple(sorted(set(sharing.members) - members)) if sharing else (),
            pairs=tuple(self._pairs(found, members)) if mode == "transfer" else (),
            hosts=tuple(sorted({host.name for host in hosts if host in self._usages})),
            variables=self._objects.variables[found.layout]
            if found.layout and found.kind == "type"
            else 0,
            sites=tuple(
                Site(a.compartment, a.allocator, "private" if a.is_private else mode, a.evidence)
                for a in usage.allocations
            ),
            parts=self._parts(found),
        )
