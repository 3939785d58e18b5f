"""`[returns]` reaches the policy, stays with its kernel, and counts in `diff`."""

import json

import pytest

import bulkhead
from bulkhead_policy import diff, rules, storage

ALL = '[returns]\nscope = "all"\ncore = true\n'


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, snippets):
    folder, module = (
        tmp_path_factory.mktemp("inputs"),
        "int f(void); int {}(void) {{ return f(); }}",
    )
    sources = {name: module.format(name) for name in ("first", "second")}
    return snippets(folder).compile(core="int f(void) { return 0; }", **sources)


@pytest.fixture
def analyze(inputs, tmp_path):
    def run(text, name, given=inputs, **options):
        (tmp_path / "rules").write_bytes(text.encode())
        bulkhead.analyze(given, rules=tmp_path / "rules", svf=False, **options).save(
            tmp_path / name
        )
        return tmp_path / name

    return run


def chosen(path):
    return json.loads(path.read_text())["returns"]


@pytest.mark.slow
def test_the_rule_reaches_the_policy_however_it_is_saved(analyze):
    assert chosen(analyze("", "none")) is None
    assert chosen(analyze(ALL, "all")) == {"scope": "all", "core": True}
    typed = '\ufeff[ returns ]\r\ninline = 500\r\nscope = " strong "\r\n'
    assert chosen(analyze(typed, "typed")) == {"scope": "strong", "inline": 500}


@pytest.mark.slow
@pytest.mark.parametrize("option", ["base", "like"])
def test_a_later_policy_keeps_it(analyze, inputs, option):
    old = {option: analyze(ALL, "old", inputs[:-1] if option == "base" else inputs)}
    for text in ("", ALL):
        assert chosen(analyze(text, "new", **old)) == chosen(old[option])
    with pytest.raises(bulkhead.BulkheadError, match=r"rules:1: .* needs a new kernel"):
        analyze('[returns]\nscope = "all"', "new", **old)


@pytest.mark.slow
def test_guarding_less_is_widening(analyze):
    wide, narrow = (
        storage.load(analyze(text, "json")) for text in (ALL, '[returns]\nscope = "char"')
    )
    changes = [(c.compartment, c.detail, c.widening) for c in diff.compare(wide, narrow)]
    assert changes == [("core", "all -> none", True), ("modules", "all -> char", True)]
    assert [c.widening for c in diff.compare(narrow, wide)] == [False, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[returns]", ':1: .*needs a `scope` of "char"'),
        ('[returns]\nscope = "most"', ':2: .*needs a `scope` of "char"'),
        ('[returns]\nscop = "all"', ":2: unknown key 'scop'.*scope"),
        ('[[returns]]\nscope = "all"', ":1: .*single brackets"),
        ('returns = "all"', ":1: .*single brackets"),
        (f"{ALL}inline = -1", ":4: .*inline"),
        ('[returns]\nscope = "all"\ncore = "yes"', ":3: .*core"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, cause):
    (tmp_path / "rules").write_text(text)
    with pytest.raises(bulkhead.BulkheadError, match=cause):
        rules.load(tmp_path / "rules")
