"""Makes a file's facts those of the same code in a kernel with the monitor.

There, the preemption count is a variable of its own, and a reader of RCU changes nothing else.
"""

from msgspec.structs import replace

from . import knowledge
from .facts import Root
from .program import Unit


def _places_of_the_count(unit: Unit) -> set[int]:
    variable, _, member = knowledge.PREEMPT_COUNT.partition(".")
    found = set()
    for index, place in enumerate(unit.facts.places):
        if place.root == Root.GLOBAL and unit.facts.symbols[place.reference].name == variable:
            layout = unit.layout(place.layout)
            field = layout.find(member) if layout else None
            if field and field.offset == place.layout_offset:
                found.add(index)
    return found


def adjust(unit: Unit) -> None:
    """Drop each write that any compartment may make, or that the monitor's patches take out."""
    counts = _places_of_the_count(unit)
    for function in unit.facts.functions:
        if unit.facts.symbols[function.symbol].name in knowledge.COUNTING:
            function.writes.clear()
            function.calls[:] = (replace(call, doomed=True) for call in function.calls)
        elif counts:
            function.writes[:] = (write for write in function.writes if write.place not in counts)
