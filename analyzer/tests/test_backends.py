"""`--backend pku` leaves the processes their keys, and changes nothing else."""

import json

import pytest

import bulkhead

pytestmark = pytest.mark.slow

MODULES = {
    f"m{n}": f"int send(struct sk_buff *); int run{n}(struct sk_buff *s) "
    "{ s->cb[0] = 1; return send(s); }"
    for n in range(12)
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, snippets):
    core = "int send(struct sk_buff *s) { return s->len = 0; }"
    return snippets(tmp_path_factory.mktemp("inputs")).compile(core=core, **MODULES)


def keys(policy):
    return {row["key"] for table in ("spaces", "classes") for row in policy.query(table)}


def saved(policy, path):
    policy.save(path)
    content = json.loads(path.read_text())
    return content["backend"], content["user_keys"]


@pytest.mark.parametrize("user_keys", [None, 4, 7])
def test_each_key_of_the_processes_is_one_fewer_for_modules(inputs, tmp_path, user_keys):
    whole = bulkhead.analyze(inputs, svf=False)
    policy = bulkhead.analyze(inputs, svf=False, backend="pku", user_keys=user_keys)
    assert saved(whole, tmp_path / "json") == ("pks", 0)
    assert saved(policy, tmp_path / "json") == ("pku", user_keys or 1)
    assert (max(keys(whole)), max(keys(policy))) == (15, 15 - (user_keys or 1))
    for table in ("gates", "writes", "checks"):
        assert policy.query(table) == whole.query(table)


@pytest.mark.parametrize("option", ["base", "like"])
def test_a_later_policy_keeps_the_back_end(inputs, tmp_path, option):
    first = inputs[:-1] if option == "base" else inputs
    bulkhead.analyze(first, svf=False, backend="pku", user_keys=3).save(tmp_path / "old")
    policy = bulkhead.analyze(inputs, svf=False, **{option: tmp_path / "old"})
    assert (saved(policy, tmp_path / "new"), max(keys(policy))) == (("pku", 3), 12)
    for change in ({"backend": "pks"}, {"user_keys": 2}):
        with pytest.raises(bulkhead.BulkheadError, match="keep the policy's back end"):
            bulkhead.analyze(inputs, svf=False, **{option: tmp_path / "old"}, **change)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "mpk"}, "'mpk' is not a back end"),
        ({"user_keys": 2}, "is for --backend pku"),
        ({"backend": "pku", "user_keys": 0}, "takes 1 to 7"),
        ({"backend": "pku", "user_keys": 8}, "takes 1 to 7"),
    ],
)
def test_a_wrong_choice_is_refused(inputs, options, cause):
    with pytest.raises(bulkhead.BulkheadError, match=cause):
        bulkhead.analyze(inputs, svf=False, **options)


@pytest.mark.parametrize(("user_keys", "cause"), [(0, "cannot have user_keys 0"), (2, "reserved")])
def test_a_policy_that_uses_the_processes_keys_does_not_open(inputs, tmp_path, user_keys, cause):
    path = tmp_path / "json"
    bulkhead.analyze(inputs, svf=False, backend="pku").save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"user_keys": user_keys}))
    with pytest.raises(bulkhead.BulkheadError, match=cause):
        bulkhead.load(path)
