"""What each compartment reads of the objects that others write."""

from collections import defaultdict
from collections.abc import Iterator

from bulkhead_policy.model import Read

from ..program import Program, Unit
from .objects import Object, Objects, Target
from .writes import Writes


def _spans(unit: Unit, objects: Objects) -> Iterator[tuple[Object, Target, list[int]]]:
    for index, spans in unit.facts.type_reads:
        found = objects.of_type(unit.layouts[index])
        yield found, Target(found, unit.layouts[index]), spans
    for index, spans in unit.facts.global_reads:
        symbol = unit.symbols[index]
        found, is_array = objects.of_variable(symbol), symbol.data and symbol.data.is_array
        yield found, Target(found, None if is_array else found.layout), spans


def find(program: Program, objects: Objects, writes: Writes) -> list[Read]:
    """Return the rows in order. No fields means the whole object."""
    read: dict[tuple[str, Target], set[tuple[int, int]]] = defaultdict(set)
    for unit in program.units:
        alone = {unit.compartment}
        for found, target, spans in _spans(unit, objects):
            if writes.writers.get(found, alone) != alone:
                read[unit.compartment, target].update(zip(spans[::2], spans[1::2], strict=True))
    names: dict[tuple[str, Object], set[str]] = defaultdict(set)
    for (compartment, target), pairs in read.items():
        fields = (f for offset, size in pairs for f in target.fields(offset, size, 0, False))
        names[compartment, target.object].update(f.path for f in fields if f.path)
    return [
        Read(compartment, found.name, found.file, tuple(sorted(names[compartment, found])))
        for compartment, found in sorted(names, key=lambda key: (key[0], key[1].order))
    ]
