"""Random policies of nested structs and unions, with the true bytes of each field."""

import sample_policy as build
from bulkhead_policy import model, validate

WRITERS = ("core", "e1000", "netfilter")


def mediated(name, **changes):
    return build.placement(name, "mediate", WRITERS, **changes)


def random_struct(rng, name, earlier):
    """Return a struct's row, and the true bytes of each of its fields at any depth."""
    fields, parts, offset, end = {}, [], 0, 0
    for number in range(rng.randint(1, 4)):
        # A member that starts where the last one did makes a union.
        offset = offset if rng.random() < 0.25 else end
        size = rng.choice([1, 2, 4, 8, 24])
        if earlier and rng.random() < 0.5:
            (inner, nested), count = rng.choice(earlier), rng.choice([1, 1, 3])
            size = inner.size * count
            parts.append(model.Part(inner.object, None, offset, count))
            for path, (start, length) in nested.items() if count == 1 else ():
                fields[f"f{number}.{path}"] = (offset + start, length)
        fields[f"f{number}"] = (offset, size)
        end = max(end, offset + size)
    return mediated(name, size=end, parts=tuple(parts)), fields


def random_policy(rng):
    structs, writes, reads = [], [], []
    for number in range(4):
        structs.append(random_struct(rng, f"struct s{number}", list(structs)))
        placed, fields = structs[-1]
        for path, (offset, size) in fields.items():
            writers = [who for who in WRITERS if rng.random() < 0.25]
            writes += [build.write(who, placed, path, offset, size) for who in writers]
        start = rng.randrange(placed.size)
        if rng.random() < 0.3:
            size = rng.randint(1, placed.size - start)
            writes.append(build.write("e1000", placed, None, start, size))
        reads.append(model.Read("e1000", placed.object, None, (rng.choice(list(fields)),)))
    objects = tuple(placed for placed, _ in structs)
    policy = build.sample(objects=objects, writes=tuple(writes), reads=tuple(reads), grants=())
    assert validate.problems(policy) == []
    return policy, structs
