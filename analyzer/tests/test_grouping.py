import itertools
import random
import re

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

import bulkhead
from bulkhead_analyzer import grouping
from bulkhead_analyzer.grouping import pins as pin_rules
from bulkhead_analyzer.grouping.traffic import Traffic
from bulkhead_policy import rules as rules_file
from bulkhead_policy.rules import Pin, Rules

NAMES = [f"m{n:02}" for n in range(14)]
KNOWN = {name: name for name in ("core", *NAMES)}
WEIGHTS = st.dictionaries(
    st.sampled_from(list(itertools.permutations(KNOWN, 2))), st.integers(1, 50), max_size=40
)
TRAFFIC = st.builds(Traffic, WEIGHTS, WEIGHTS, st.just({}) | WEIGHTS)
KEYS = st.integers(1, 11).map(lambda count: range(5, 5 + count))
PINS = st.builds(
    Pin,
    compartments=st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map(tuple),
    space=st.none() | st.sampled_from([0, 1, 2, 40]),
    key=st.none() | st.none() | st.integers(5, 7),
)


def homes(rows):
    return {row.compartment: row.space for row in rows if row.home}


def residents(rows, space):
    return {row.compartment for row in rows if row.space == space}


def lost(weights, rows):
    home, there = homes(rows), {(row.compartment, row.space) for row in rows}
    return sum(
        w for (a, b), w in weights.items() if "core" not in (a, b) and (b, home[a]) not in there
    )


@pytest.mark.slow
@given(TRAFFIC, KEYS, st.lists(PINS, max_size=4), st.just(0) | st.integers(0, len(NAMES)))
def test_the_key_rules_the_pins_and_a_bases_rows_hold(weights, keys, pins, in_base):
    kept = grouping.group(NAMES[:in_base], weights, keys)
    accepted = []
    for pin in pins:
        try:
            pin_rules.resolve(Rules(pins=(*accepted, pin)), KNOWN, keys, kept)
        except bulkhead.BulkheadError:
            continue
        accepted.append(pin)
    resolved = pin_rules.resolve(Rules(pins=tuple(accepted)), KNOWN, keys, kept)
    rows = grouping.group(NAMES, weights, keys, resolved)
    assert set(kept) <= set(rows)
    assert sorted(row.compartment for row in rows if row.home) == NAMES
    assert len({(row.compartment, row.key) for row in rows}) == len(NAMES)
    assert len({(row.space, row.key) for row in rows}) == len(rows)
    assert {row.key for row in rows} <= set(keys)
    assert {row.space for row in rows} == set(homes(rows).values())
    for pin in accepted:
        (space,) = {homes(rows)[name] for name in pin.compartments}
        assert pin.space in (None, space)
        assert all(pin.key in (None, r.key) for r in rows if r.compartment in pin.compartments)


@pytest.mark.slow
@settings(max_examples=20)
@given(WEIGHTS, KEYS)
def test_the_order_of_the_input_does_not_show(weights, keys):
    backwards = Traffic(dict(reversed(weights.items())))
    assert grouping.group(NAMES, Traffic(weights), keys) == grouping.group(
        NAMES[::-1], backwards, keys
    )


@given(WEIGHTS)
def test_modules_that_fit_into_one_space_get_one(weights):
    rows = grouping.group(NAMES, Traffic(weights), range(14))
    assert [row.space for row in rows] == [0] * 14


def test_there_may_be_no_module():
    assert grouping.group([], Traffic({}), range(5, 8)) == []


def test_a_hub_lives_wherever_it_is_called_under_one_key():
    hub, *drivers = NAMES[:13]
    weights = {(driver, hub): 1 for driver in drivers}
    rows = grouping.group(NAMES[:13], Traffic(weights), range(5, 9))
    assert lost(weights, rows) == 0
    assert [row.space for row in rows if row.compartment == hub] == [0, 1, 2, 3]
    assert len(rows) == 16


def test_spare_keys_keep_a_chain_of_calls_in_one_space():
    chain = {("a", "b"): 1, ("b", "c"): 1}
    pins = pin_rules.Pins([pin_rules.Group(frozenset("a"), 1)], {"a": 5, "b": 6, "c": 7})
    assert residents(grouping.group("abc", Traffic(chain), range(5, 8), pins), 1) == set("abc")


def test_counted_calls_outweigh_direct_ones_and_those_outweigh_callbacks():
    kinds = {"callbacks": {("a", "b"): 900}, "direct": {("a", "c"): 30}, "counted": {("a", "d"): 1}}
    for room, expected in ((2, "ad"), (3, "acd")):
        rows = grouping.group("abcde", Traffic(**kinds), range(room))
        assert residents(rows, homes(rows)["a"]) == set(expected)


def test_space_0_is_the_home_of_what_a_profile_finds_hot():
    direct = {(name, "m00"): 50 for name in NAMES[1:]}
    counted = {("core", "m11"): 9, ("m11", "m12"): 8, ("core", "m10"): 5, ("m13", "core"): 99}
    for room, hot in ((1, ["m13"]), (3, NAMES[11:]), (4, NAMES[10:])):
        rows = grouping.group(NAMES, Traffic(direct, counted=counted), range(room))
        assert sorted(name for name, space in homes(rows).items() if space == 0) == hot


def test_without_a_profile_it_holds_what_the_core_calls_most():
    entries = {("core", name): n for n, name in enumerate(NAMES, 1)}
    assert residents(grouping.group(NAMES, Traffic({}, entries), range(3)), 0) == set(NAMES[-3:])


def test_callbacks_give_way_when_there_are_too_many_spaces(monkeypatch):
    ring = dict.fromkeys(itertools.pairwise(NAMES), 1)
    rows = grouping.group(NAMES, Traffic({}, ring), range(2))
    assert (lost(ring, rows), len(set(homes(rows).values()))) == (0, 13)
    monkeypatch.setattr(grouping, "ENOUGH_SPACES", 12)
    assert len(set(homes(grouping.group(NAMES, Traffic({}, ring), range(2))).values())) == 7


def least_loss(names, weights, keys):
    """Ask z3. With a space for each module, only the choice of keys and visitors is left."""
    solver = z3.Optimize()
    key = {name: z3.BitVec(name, 3) for name in names}
    solver.add(*(z3.ULT(value, keys) for value in key.values()))
    kept = {pair: z3.Bool(" ".join(pair)) for pair in weights}
    for (a, b), stays in kept.items():
        solver.add(z3.Implies(stays, key[a] != key[b]))
        solver.add_soft(stays, weights[a, b])
    for (a, b), (other, c) in itertools.combinations(kept, 2):
        if a == other:
            solver.add(z3.Implies(z3.And(kept[a, b], kept[a, c]), key[b] != key[c]))
    assert solver.check() == z3.sat
    return sum(
        weights[pair] for pair, stays in kept.items() if not solver.model().eval(stays, True)
    )


@pytest.mark.slow
def test_z3_finds_nothing_better_on_small_graphs():
    for seed in range(40):
        draw = random.Random(seed)
        names, keys = NAMES[: draw.randint(7, 10)], draw.randint(2, 4)
        pairs = draw.sample(list(itertools.permutations(names, 2)), 2 * len(names) + keys)
        weights = {pair: draw.randint(1, 20) for pair in pairs}
        found = lost(weights, grouping.group(names, Traffic(weights), range(keys)))
        assert found == least_loss(names, weights, keys), seed


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('compartments = ["m00", "n01"]', 1, "'n01' matches no compartment. Did you mean 'm01'"),
        ('compartments = "core"', 1, "the core runs in every space"),
        ('compartments = "m0*"', 1, "10 compartments would share a space, which has 8 keys"),
        ('compartments = "m00"\nkey = 13', 1, "leave them 5 to 12"),
        ('compartments = ["m00", "m01"]\nkey = 5', 1, "'m00' and 'm01' would have key 5"),
        ('compartments = "m00"\nkey = 5\n[[pin]]\ncompartments = "m00"\nkey = 6', 4, "to key 5"),
        ('compartments = "m00"\nspace = 1\n[[pin]]\ncompartments = "m00"\nspace = 2', 4, "1 and 2"),
        (
            'compartments = "m0[0-5]"\nspace = 3\n[[pin]]\ncompartments = "m1*"\nspace = 3',
            4,
            "10 c",
        ),
        ('compartments = "m00"\nspace = -1', 3, ">= 0"),
        ("compartments = []", 2, "length >= 1"),
        ('compartment = "m00"', 2, "Did you mean 'compartments'"),
    ],
)
def test_a_pin_that_cannot_hold_names_its_line(tmp_path, text, line, cause):
    (path := tmp_path / "rules.toml").write_text(f"[[pin]]\n{text}\n")
    with pytest.raises(bulkhead.BulkheadError, match=f"rules.toml:{line}: .*{re.escape(cause)}"):
        pin_rules.resolve(rules_file.load(path), KNOWN, range(5, 13))


@pytest.fixture
def beside_user(analyse):
    """Analyses a module that calls p0 most and p13 least, and returns those in its home."""
    sources = {f"p{n}": f"static volatile int n; void p{n}(void) {{ n++; }}" for n in range(14)}
    declared = "".join(f"void p{n}(void);" for n in range(14))
    calls = "".join(f"p{n}();\n" * (14 - n) for n in range(14))
    paths = analyse.compile(declared, user=f"void user(void) {{ {calls} }}", **sources)

    def find(**options):
        nodes = bulkhead.analyze(paths, svf=False, **options).graph().nodes
        return {name for name in sources if nodes["user"]["space"] in nodes[name]["spaces"]}

    return find


def test_the_code_a_profile_and_pins_each_choose_a_callers_neighbours(beside_user, tmp_path):
    busiest = {f"p{n}" for n in range(9)}
    assert beside_user() == busiest | {"p9"}
    (stats := tmp_path / "stats").write_text(
        '{"kind":"crossing","source":"user","target":"p13","count":1}'
    )
    assert beside_user(crossings=stats) == busiest | {"p13"}
    (rules := tmp_path / "rules.toml").write_text('[[pin]]\ncompartments = ["user.ko", "p12"]')
    assert beside_user(rules=rules) == busiest | {"p12"}


def test_a_variable_ties_its_importer_too(analyse):
    sources = {f"p{n}": f"int v{n};" for n in range(7)}
    sources |= {f"u{n}": f"extern int v{n}; int u{n}(void) {{ return v{n}; }}" for n in range(7)}
    nodes = analyse(**sources).graph().nodes
    assert {nodes[name]["space"] for name in sources} == {0, 1}
    assert all(nodes[f"u{n}"]["space"] in nodes[f"p{n}"]["spaces"] for n in range(7))


def test_an_added_module_gets_what_it_calls_and_its_pins(analyse, tmp_path):
    sources = {f"p{n}": f"static volatile int n; void p{n}(void) {{ n++; }}" for n in range(14)}
    sources["user"] = "".join(f"void p{n}(void); void u{n}(void) {{ p{n}(); }}" for n in (0, 13))
    *old, new = analyse.compile(**sources)
    (rules := tmp_path / "rules.toml").write_text(
        '[[pin]]\ncompartments = "p0"\nspace = 0\nkey = 5\n'
        '[[pin]]\ncompartments = "p13"\nspace = 1\nkey = 6\n'
    )
    bulkhead.analyze(old, rules=rules, svf=False).save(base := tmp_path / "base.json")
    rules.write_text(rules.read_text() + '[[pin]]\ncompartments = "user"\nspace = 7\nkey = 9\n')
    (stats := tmp_path / "stats").write_text(
        '{"kind":"crossing","source":"core","target":"p5","count":1}'
    )
    added = bulkhead.analyze([*old, new], base=base, rules=rules, crossings=stats, svf=False)
    rows = added.query("spaces")
    assert [(r["compartment"], r["key"]) for r in rows if r["space"] == 7] == [
        ("p0", 5),
        ("p13", 6),
        ("user", 9),
    ]
    assert [row for row in rows if row["space"] != 7] == bulkhead.load(base).query("spaces")
