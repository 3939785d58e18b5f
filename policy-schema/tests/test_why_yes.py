"""`why` says yes to a field only if the monitor would allow a store to every byte of it."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import model
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.why import explain
from models.rows import Instance, Monitor
from random_structs import mediated, random_policy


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


def test_the_neighbour_of_a_bit_field_has_no_row():
    flags = mediated("flags")
    writes = [
        build.write("e1000", flags, "low", 0, 1, bits=(0, 1)),
        build.write("core", flags, "next", 4, 4),
    ]
    answer = ask("flags.next", [flags], writes)
    assert answer.startswith("No")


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


def verdict(policy, subject):
    try:
        return explain(policy, "e1000", subject).verdict
    except BulkheadError:
        return "error"


def instances(structs, name):
    """Yield each variable that holds a struct, with the struct's offset in it."""
    known = {placed.object: placed for placed, _ in structs}

    def offsets(placed):
        yield from [0] * (placed.object == name)
        for part in placed.parts:
            inner = known[part.object]
            starts = (part.offset + n * inner.size for n in range(part.count))
            yield from (start + offset for start in starts for offset in offsets(inner))

    for placed in known.values():
        variable = Instance(placed.size, name="variable", type=placed.object)
        yield from ((variable, offset) for offset in offsets(placed))


def test_yes_means_every_byte_and_a_located_field_gets_the_monitors_answer():
    seen = Counter()
    for seed in range(150):
        policy, structs = random_policy(random.Random(seed))
        monitor = Monitor(policy)
        for placed, fields in structs:
            located = {w.field for w in policy.writes if w.object == placed.object}
            for path, (offset, size) in fields.items():
                span = range(offset, offset + size)
                said = verdict(policy, f"{placed.object}.{path}")
                is_open = any(
                    all(monitor.allows("e1000", around, start + byte) for byte in span)
                    for around, start in instances(structs, placed.object)
                )
                assert is_open or said != "yes", (seed, placed.object, path)
                if path in located:
                    assert said == ("yes" if is_open else "no"), (seed, placed.object, path)
                assert verdict(policy, f"{placed.object}.{path}.typo") == "error"
                seen[said] += 1
    assert all(seen[said] > 20 for said in ("yes", "no", "unknown", "error")), seen
