"""`why` says yes to a field only if the monitor would allow a store to every byte of it."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import model, validate
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.why import explain
from models.rows import Instance, Monitor

WRITERS = ("core", "e1000", "netfilter")


def mediated(name, **changes):
    return build.placement(name, "mediate", WRITERS, **changes)


def ask(subject, objects, writes, who="e1000", **tables):
    policy = build.sample(objects=tuple(objects), writes=tuple(writes), grants=(), **tables)
    return "\n".join(explain(policy, who, subject).lines())


def test_a_field_that_is_covered_in_part_says_which_bytes():
    union = mediated("union reply", size=34)
    writes = [
        build.write("e1000", union, "byte", 0, 1),
        build.write("e1000", union, "word", 0, 2),
        build.write("core", union, "block", 0, 34),
    ]
    assert ask("reply.block", [union], writes).startswith(
        "No: e1000 may write only part of union reply.block: bytes 0..1 of bytes 0..33."
    )
    assert ask("reply.word", [union], writes).startswith("Yes")


def test_a_flexible_array_must_be_covered_without_end():
    note = mediated("note", size=8)
    text = build.write("core", note, "text", 8, None)
    tail = mediated("tail of note", kind="buffer", size=None)
    note = replace(note, parts=(model.Part(tail.object, None, 8),))
    some, every = (build.write("e1000", tail, None, 0, size) for size in (10**6, None))
    assert "bytes 8..1000007 of bytes 8 on" in ask("note.text", [note, tail], [text, some])
    assert ask("note.text", [note, tail], [text, every]).startswith("Yes")


def test_the_neighbour_of_a_bit_field_has_no_row_though_the_monitor_opens_it():
    flags = mediated("flags")
    writes = [
        build.write("e1000", flags, "low", 0, 1, bits=(0, 1)),
        build.write("core", flags, "next", 4, 4),
    ]
    answer = ask("flags.next", [flags], writes)
    assert answer.startswith("No") and "shares the word" in answer


@pytest.mark.parametrize(("name", "kind"), [("unknown", "unknown"), ("*struct x.buf", "buffer")])
def test_a_row_for_memory_that_the_monitor_cannot_name_is_no_yes(name, kind):
    memory = mediated(name, kind=kind, size=None)
    writes = [build.write("e1000", memory, None, 0, None)]
    assert "Unknown: e1000 has a write to" in ask(name, [memory], writes)
    assert ask(name, [memory], writes, who="core").startswith("No")
    if kind == "buffer":
        host = mediated("allocation in f", size=None, parts=(model.Part(name, None, 0),))
        assert ask(name, [memory, host], writes).startswith("Yes")


def test_an_owner_needs_rows_for_the_instances_of_others():
    site = model.Site("netfilter", "kmalloc", "mediate", build.WHERE)
    job = mediated("job", sites=(replace(site, compartment="core"), site))
    writes = [build.write("e1000", job, "state", 0, 8)]
    answer = ask("job.state", [job], writes, who="core")
    assert answer.startswith("No") and "which it allocates itself" in answer


def test_a_namesake_without_the_field_gives_no_yes():
    own = build.placement("debug", "private", ("e1000",), kind="global", file="a.c")
    other = mediated("debug", kind="global", file="b.c")
    writes = [build.write("netfilter", other, "level", 0, 4)]
    assert ask("debug.level", [own, other], writes).startswith("No")
    assert "but not     1 other object" in ask("debug", [own, other], writes)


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


def verdict(policy, subject):
    try:
        return explain(policy, "e1000", subject).verdict
    except BulkheadError:
        return "error"


def test_yes_means_every_byte_and_a_located_field_gets_the_monitors_answer():
    seen = Counter()
    for seed in range(150):
        policy, structs = random_policy(random.Random(seed))
        monitor = Monitor(policy)
        for placed, fields in structs:
            instance = Instance(placed.size, name="variable", type=placed.object)
            located = {w.field for w in policy.writes if w.object == placed.object}
            for path, (offset, size) in fields.items():
                span = range(offset, offset + size)
                is_open = all(monitor.allows("e1000", instance, byte) for byte in span)
                said = verdict(policy, f"{placed.object}.{path}")
                assert is_open or said != "yes", (seed, placed.object, path)
                if path in located:
                    assert said == ("yes" if is_open else "no"), (seed, placed.object, path)
                assert verdict(policy, f"{placed.object}.{path}.typo") == "error"
                seen[said] += 1
    assert all(seen[said] > 20 for said in ("yes", "no", "unknown", "error")), seen
