"""Lowers a valid policy to the monitor's tables: names become indices, and lists become slices.

Tables are sorted here, so that the monitor can search them and can spot a repeat in one pass.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from bulkhead_policy import errno_names, keys, model
from bulkhead_policy.errors import BulkheadError

from . import layout
from .layout import NONE, UNBOUNDED, Slice, Tables

_T = TypeVar("_T")
#: Compartment, name and file.
_FunctionKey = tuple[str, str, str | None]


def lower(policy: model.Policy) -> Tables:
    """Return the tables of a policy that has passed validation."""
    lowering = _Lowering(policy)
    lowering.compartments()
    functions = lowering.functions()
    lowering.gates_and_pointers(functions)
    lowering.failures(functions)
    lowering.objects()
    _refuse_nul(lowering.tables)
    return lowering.tables


def _append(table: list[_T], records: Iterable[_T]) -> Slice:
    first = len(table)
    table.extend(records)
    return Slice(first, len(table) - first) if len(table) > first else Slice(0, 0)


def _or(value: int | None, absent: int) -> int:
    return absent if value is None else value


def _by_name(name: str, file: str | None) -> tuple[str, bool, str]:
    return name, file is not None, file or ""


def _refuse_nul(tables: Tables) -> None:
    # The monitor would read such a name as a shorter one, and grant its rights to that.
    for name in layout.RECORDS:
        for value in (value for record in getattr(tables, name) for value in record):
            if isinstance(value, str) and "\0" in value:
                raise BulkheadError(
                    f"the name {value!r} holds a NUL, which a C string cannot. Rename it."
                )


class _Lowering:
    def __init__(self, policy: model.Policy) -> None:
        self.policy = policy
        self.tables = Tables()
        names = sorted(row.name for row in policy.compartments)
        self.index = {name: number for number, name in enumerate(names)}

    def members(self, names: Iterable[str]) -> Slice:
        numbers = sorted({self.index[name] for name in names})
        return _append(self.tables.members, map(layout.Member, numbers))

    def names(self, names: Iterable[str]) -> Slice:
        return _append(self.tables.names, map(layout.Name, sorted(set(names))))

    def ranges(self, ranges: Iterable[model.Range]) -> Slice:
        records = (layout.Range(low % 2**64, high % 2**64) for low, high in ranges)
        return _append(self.tables.ranges, records)

    def compartments(self) -> None:
        homes = {row.compartment: row for row in self.policy.spaces if row.home}
        for row in sorted(self.policy.compartments, key=lambda row: row.name):
            home = homes.get(row.name)
            record = layout.Compartment(
                name=row.name,
                key=home.key if home else keys.CORE,
                home=home.space if home else NONE,
                binary=row.origin == "binary",
                confine_calls="calls" in row.confined,
                confine_writes="writes" in row.confined,
                confine_values="values" in row.confined,
                modules=self.names(row.modules),
            )
            self.tables.compartments.append(record)
        self.tables.spaces.extend(
            sorted(layout.Residence(r.space, self.index[r.compartment]) for r in self.policy.spaces)
        )
        self.tables.classes.extend(
            layout.SharingClass(row.name, row.key, self.members(row.members))
            for row in sorted(self.policy.classes, key=lambda row: row.key)
        )

    def functions(self) -> dict[_FunctionKey, int]:
        aliases: dict[_FunctionKey, list[str]] = defaultdict(list)
        checks: dict[_FunctionKey, list[model.Check]] = defaultdict(list)
        uses: dict[_FunctionKey, dict[int, model.Use]] = defaultdict(dict)
        pointees: dict[_FunctionKey, dict[int, model.Pointee]] = defaultdict(dict)
        for gate in self.policy.gates:
            own = pointees[gate.target, gate.function, gate.file]
            own.update((row.argument, row) for row in gate.pointees)
            aliases[gate.target, gate.function, gate.file] += gate.aliases
            uses[gate.target, gate.function, gate.file].update(gate.uses)
        for check in self.policy.checks:
            checks[check.target, check.function, check.file].append(check)
        held = {(t.compartment, t.function, t.file) for p in self._pointers() for t in p.targets}
        ordered = sorted({*aliases, *checks, *held}, key=lambda key: (key[0], _by_name(*key[1:])))
        for number, key in enumerate(ordered):
            codes = {n: int(layout.Use[use]) for n, use in uses[key].items()}
            for n, row in sorted(pointees[key].items()):
                what = (row.length_bytes, row.is_limit, self.names(row.structs))
                self.tables.pointees.append(layout.Pointee(number, n, *what))
                codes[n] = codes.get(n, 0) | layout.USE_COUNTED * bool(row.length_bytes)
            record = layout.Function(
                compartment=self.index[key[0]],
                name=key[1],
                file=key[2],
                aliases=self.names(aliases[key]),
                checks=_append(self.tables.checks, map(self.check, checks[key])),
                uses=sum(code << n * layout.USE_BITS for n, code in codes.items()),
            )
            self.tables.functions.append(record)
        return {key: number for number, key in enumerate(ordered)}

    def check(self, row: model.Check) -> layout.Check:
        return layout.Check(
            value=row.value,
            source=NONE if row.source is None else self.index[row.source],
            argument=_or(row.operand.argument, NONE),
            offset=_or(row.operand.offset, NONE),
            width=row.width,
            is_signed=row.signed,
            big_endian=row.operand.big_endian,
            origin=layout.Origin[row.origin],
            error=errno_names.NUMBERS[row.error] if row.error else 0,
            ranges=self.ranges(row.ranges),
        )

    def _pointers(self) -> list[model.Pointer | model.CorePointer]:
        return [*self.policy.pointers, *self.policy.core_pointers]

    def gates_and_pointers(self, functions: dict[_FunctionKey, int]) -> None:
        gates = (
            layout.Gate(
                id=_or(row.id, NONE),
                source=self.index[row.source],
                target=self.index[row.target],
                function=functions[row.target, row.function, row.file],
                kind=layout.GateKind[row.kind],
            )
            for row in self.policy.gates
        )
        self.tables.gates.extend(sorted(gates, key=lambda g: (g.source, g.function, g.kind)))
        for row in sorted(self._pointers(), key=lambda r: (_by_name(r.object, r.file), r.offset)):
            targets = sorted({functions[t.compartment, t.function, t.file] for t in row.targets})
            record = layout.Pointer(
                offset=row.offset,
                object=row.object,
                file=row.file,
                field=row.field,
                writers=self.members(row.writers if isinstance(row, model.Pointer) else ()),
                callers=self.members(
                    row.callers if isinstance(row, model.Pointer) else [model.CORE]
                ),
                targets=_append(self.tables.targets, map(layout.Target, targets)),
                is_cores=isinstance(row, model.CorePointer),
            )
            self.tables.pointers.append(record)

    def failures(self, functions: dict[_FunctionKey, int]) -> None:
        """Where a function's gates differ, the first with an answer stands for all."""
        rows: dict[int, layout.Failure] = {}
        for gate in self.policy.gates:
            if gate.failure:
                number = functions[gate.target, gate.function, gate.file]
                row = layout.Failure(number, layout.Answer[gate.failure], gate.fenced)
                rows.setdefault(number, row)
        self.tables.failures.extend(sorted(rows.values()))

    def objects(self) -> None:
        classes = {record.name: number for number, record in enumerate(self.tables.classes)}
        writes = defaultdict(list)
        for write in self.policy.writes:
            writes[write.object, write.file].append(self.write(write))
        for grant in self.policy.grants:
            writes[grant.object, grant.file].append(self.grant(grant))
        for records in writes.values():
            records.sort(key=lambda record: (record.compartment, record.offset))
        ordered = sorted(self.policy.objects, key=lambda row: _by_name(row.object, row.file))
        numbers = {(row.object, row.file): number for number, row in enumerate(ordered)}
        for row in ordered:
            parts = {
                layout.Part(p.offset, _or(p.count, UNBOUNDED), numbers[p.object, p.file])
                for p in row.parts
            }
            pairs = (
                layout.Pair(self.index[p.source], self.index[p.target], self.ranges(p.checks))
                for p in sorted(row.pairs, key=lambda pair: (pair.source, pair.target))
            )
            record = layout.Object(
                size=_or(row.size, UNBOUNDED),
                name=row.object,
                file=row.file,
                kind=layout.ObjectKind[row.kind],
                mode=layout.Mode[row.mode],
                owner=self.index[row.owner],
                sharing_class=classes.get(row.sharing_class, NONE),
                is_protected=row.protected,
                members=self.members(row.members),
                writes=_append(self.tables.writes, writes[row.object, row.file]),
                pairs=_append(self.tables.pairs, pairs),
                parts=_append(self.tables.parts, sorted(parts)),
            )
            self.tables.objects.append(record)
        sites = {self.site(site, n) for n, row in enumerate(ordered) for site in row.sites}
        self.tables.sites.extend(sorted(sites))

    def site(self, row: model.Site, placed: int) -> layout.Site:
        if row.evidence.line > NONE:
            raise BulkheadError(
                f"the allocation at {row.evidence} has a line number that does not fit 32 bits."
                " Derive the policy again."
            )
        return layout.Site(
            function=row.evidence.function,
            line=row.evidence.line,
            compartment=self.index[row.compartment],
            object=placed,
            mode=layout.Mode[row.mode],
        )

    def write(self, row: model.Write) -> layout.Write:
        first_bit, bit_width = row.bits or (0, 0)
        return layout.Write(
            offset=row.offset,
            size=_or(row.size, UNBOUNDED),
            first_bit=first_bit,
            bit_width=bit_width,
            compartment=self.index[row.compartment],
            field=row.field,
            via=row.via,
            percpu=row.percpu,
            right=layout.Right["store"],
        )

    def grant(self, row: model.Grant) -> layout.Write:
        return layout.Write(
            offset=row.offset,
            size=_or(row.size, UNBOUNDED),
            first_bit=0,
            bit_width=0,
            compartment=self.index[row.compartment],
            field=row.field,
            via=row.function,
            percpu=False,
            right=layout.Right[row.right],
        )
