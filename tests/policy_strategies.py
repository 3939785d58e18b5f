"""Hypothesis strategies for valid policies with awkward names and extreme numbers."""

from hypothesis import strategies as st
from msgspec.structs import asdict, replace

import sample_policy as build
from bulkhead_policy import model, ranges, validate

HOSTILE_NAMES = (
    'a"; int injected = 1; "',
    "line\nbreak\r\t",
    "*/ int injected; /*",
    "/",
    "??/",
    "??=??)??'",
    "back\\",
    "\x017",
    "%s%n {{ 1 }} <b>&amp;",
    "</script><script>window.injected = 1</script><!--",
    "<img src=x onerror='window.injected = 1'>|%7C",
    "caf\u00e9 \u202e \U0001f600",
)

names = st.sampled_from(HOSTILE_NAMES) | st.text(
    st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=6
)
_files = st.none() | st.just("") | names
_counts = st.sampled_from([0, 1, 2**31, 2**32 - 1, 2**63 - 1]) | st.integers(0, 4096)


@st.composite
def _checks(draw, function, target):
    width, signed = draw(st.sampled_from([8, 16, 32, 64])), draw(st.booleans())
    limits = ranges.limits(width, signed)
    values = st.sampled_from(limits) | st.integers(*limits)
    pairs = draw(st.lists(st.tuples(values, values).map(sorted), min_size=1, max_size=3))
    return build.check(function, target, ranges.union(pairs), width=width, signed=signed)


@st.composite
def policies(draw):
    modules = draw(st.lists(names.filter("core".__ne__), min_size=1, max_size=4, unique=True))
    everyone = ("core", *modules)
    anyone = st.sampled_from(everyone)
    calls = st.tuples(anyone, anyone, names, _files).filter(lambda call: call[0] != call[1])
    gates = [
        build.gate(2 * number if call[0] == "core" or draw(st.booleans()) else None, *call)
        for number, call in enumerate(draw(st.lists(calls, max_size=5, unique=True)))
    ]
    named = draw(st.lists(st.tuples(names, _files), max_size=3, unique=True))
    evidence = st.builds(model.Evidence, names, st.sampled_from([0, 7, 2**32 - 1]), names)
    sites = st.builds(model.Site, anyone, names, st.sampled_from(["private", "mediate"]), evidence)
    objects = [
        build.placement(
            name,
            "mediate",
            everyone,
            file=file,
            size=None,
            sites=tuple(draw(st.lists(sites, max_size=2))),
            parts=tuple(
                model.Part(*part, draw(_counts), draw(st.none() | _counts))
                for part in draw(st.lists(st.sampled_from(named), max_size=2))
            ),
        )
        for name, file in named
    ]
    policy = build.empty(
        compartments=tuple(map(build.compartment, everyone)),
        spaces=tuple(model.Residence(n // 2, m, 5 + n % 2, True) for n, m in enumerate(modules)),
        gates=tuple(draw(st.permutations(gates))),
        objects=tuple(objects),
        writes=tuple(
            build.write(draw(anyone), row, draw(_files), draw(_counts), draw(st.none() | _counts))
            for row in objects * 2
        ),
        checks=tuple(draw(_checks(gate.function, gate.target)) for gate in gates[:2]),
    )
    assert validate.problems(policy) == []
    return policy


def hostile(name):
    """The sample policy, with `name` added to each symbol, path and text, and to each module."""
    kept = {"format", "fingerprint", "kind", "mode", "origin", "confined", "error", "uses", "right"}
    kept |= {"failure", "backend"}

    def rename(value):
        if isinstance(value, model.Record):
            is_whole = isinstance(value, model.Policy)
            parts = (p for p in asdict(value).items() if p[0] != "subject" or not is_whole)
            return replace(value, **{k: rename(part) for k, part in parts if k not in kept})
        if isinstance(value, tuple):
            return tuple(map(rename, value))
        return value + name if isinstance(value, str) and value != model.CORE else value

    policy = rename(build.sample())
    assert validate.problems(policy) == []
    return policy
