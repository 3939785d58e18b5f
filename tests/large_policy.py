"""A made-up policy of any size, shaped like a distribution's: all use the core, and some a hub."""

import random

import sample_policy as build
from bulkhead_policy import model

PER_SPACE = 8


def module(number):
    return f"driver_{number:04}"


def large(count, gates_each=20, writes_each=20):
    """`count` modules. The first is a hub that every fourth calls, and the rest call neighbours."""
    chance = random.Random(count)
    names = [module(number) for number in range(count)]
    calls = []
    for number, name in enumerate(names):
        calls += [(name, "core", f"core_{n}") for n in chance.sample(range(2000), gates_each)]
        calls += [("core", name, f"{name}_probe")]
        targets = {max(0, number - chance.randint(1, 12)) for _ in range(2)}
        for target in sorted((targets | ({0} if number % 4 == 0 else set())) - {number}):
            calls += [
                (name, names[target], f"{names[target]}_op{n}") for n in range(number % 9 + 1)
            ]
    written = {name: chance.sample(range(400), writes_each) for name in names}
    objects = [
        build.placement(f"struct s{n}", "mediate", ("core", *(m for m in names if n in written[m])))
        for n in range(400)
    ]
    return build.empty(
        compartments=tuple(map(build.compartment, ["core", *names])),
        spaces=tuple(
            model.Residence(n // PER_SPACE, name, 5 + n % PER_SPACE, True)
            for n, name in enumerate(names)
        ),
        gates=tuple(build.gate(2 * n, *call) for n, call in enumerate(calls)),
        objects=tuple(objects),
        writes=tuple(
            build.write(name, objects[n], f"f{n % 8}", n % 8 * 8, 8)
            for name in names
            for n in written[name]
        ),
    )
