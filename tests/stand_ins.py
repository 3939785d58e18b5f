"""Puts a test module into the compartments of real ones."""

from msgspec.structs import replace


def policy_with(policy, module, names):
    """Give each compartment a copy of a module by its name there, with its gates and no rows."""
    homes = [name for name in names if name != "core"]
    compartments = (
        replace(row, modules=(*row.modules, names[row.name])) if row.name in homes else row
        for row in policy.compartments
    )

    def moved(row, home):
        return replace(row, function=row.function.replace(module, names[home]), file=None)

    gates = {(g.source, g.target, g.function, g.file, g.kind): g for g in policy.gates}
    for gate, home in ((g, home) for g in policy.gates for home in homes):
        if module in (gate.source, gate.target):
            new = replace(gate, source=home)
            if gate.target == module:
                new = replace(moved(gate, home), target=home)
            gates.setdefault((new.source, new.target, new.function, new.file, new.kind), new)

    def targets(row):
        own = (t for t in row.targets if t.compartment == module)
        return (*row.targets, *(replace(moved(t, h), compartment=h) for t in own for h in homes))

    pointers = tuple(replace(row, targets=targets(row)) for row in policy.pointers)
    return replace(
        policy, compartments=tuple(compartments), gates=tuple(gates.values()), pointers=pointers
    )
