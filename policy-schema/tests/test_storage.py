import json
import re

import jsonschema
import pytest
from hypothesis import given, settings

import sample_policy as build
from bulkhead_policy import storage
from bulkhead_policy.errors import BulkheadError
from policy_strategies import policies

SAMPLE = storage.dumps(build.sample())
SCHEMA = jsonschema.Draft202012Validator(storage.json_schema())


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "policy.json").write_bytes(data)
        return storage.load(tmp_path / "policy.json")

    return load


@settings(max_examples=25)
@given(policy=policies())
def test_a_saved_policy_loads_equal_and_fits_the_schema(policy, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "policy.json"
    storage.save(policy, path)
    assert storage.load(path) == policy
    SCHEMA.validate(json.loads(path.read_bytes()))


@pytest.mark.parametrize("policy", [build.sample(), build.empty()], ids=["sample", "empty"])
def test_the_schema_is_valid_and_takes_our_files(policy):
    SCHEMA.check_schema(SCHEMA.schema)
    SCHEMA.validate(json.loads(storage.dumps(policy)))


def test_each_row_has_its_own_line():
    rows = [json.loads(line.rstrip(b",")) for line in SAMPLE.splitlines() if line[:2] == b"  "]
    tables = [value for value in json.loads(SAMPLE).values() if isinstance(value, list)]
    assert rows == [row for table in tables for row in table]


def test_a_bom_crlf_and_other_spacing_make_no_difference(load):
    assert load(b"\xef\xbb\xbf" + SAMPLE.replace(b"\n", b"\r\n")) == build.sample()
    assert storage.dumps(load(json.dumps(json.loads(SAMPLE), sort_keys=True).encode())) == SAMPLE


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        (b'"id":2,', b'"id":-2,', "$.gates[1].id"),
        (b'"id":2,', b'"id":2147483648,', "$.gates[1].id"),
        (b'"id":2,', b'"id":"2",', "$.gates[1].id"),
        (b'"id":2,', b"", "$.gates[1]"),
        (b'"id":2,', b'"id":2,"colour":1,', "colour"),
        (b'"key":15', b'"key":16', "$.classes[0].key"),
        (b'"kind":"interrupt"', b'"kind":"signal"', "$.gates[1].kind"),
        (b'"name":"e1000"', b'"name":""', "$.compartments[1].name"),
        (b'"width":32', b'"width":24', "$.checks[0].width"),
        (b"[8,23]", b"[8,23,24]", "$.checks[1].ranges[1]"),
        (b'"version": 2', b'"version": 0', "$.version"),
        (build.FINGERPRINT.encode(), b"abc", "$.fingerprint"),
    ],
)
def test_the_loader_and_the_schema_refuse_the_same_shapes(old, new, place, load):
    data = SAMPLE.replace(old, new, 1)
    assert not SCHEMA.is_valid(json.loads(data))
    with pytest.raises(storage.InvalidPolicyError, match=re.escape(place)):
        load(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (SAMPLE[:500], "truncated"),
        (SAMPLE + b"{}", "trailing"),
        (b"[]", "not a policy"),
        (b"{}", "not a policy"),
        (b'{"format": "other", "version": 1}', "its format is 'other'"),
        (SAMPLE.replace(b'"version": 2', b'"version": 3'), "Upgrade Bulkhead"),
        (b"\x7fELF\xff\xfe", "not UTF-8"),
        (SAMPLE.decode().encode("utf-16"), "not UTF-8"),
        (SAMPLE.replace(b"takes a lock", rb"\ud800"), "damaged"),
        (b'{"a":' + b"[" * 100_000, "not a policy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_policy_is_not_called_an_invalid_one(data, cause, load):
    with pytest.raises(BulkheadError, match=rf"policy\.json: .*{cause}") as caught:
        load(data)
    assert not isinstance(caught.value, storage.InvalidPolicyError)


def test_a_contradiction_is_refused_with_all_its_problems(load):
    with pytest.raises(storage.InvalidPolicyError, match="2 more") as caught:
        load(storage.dumps(build.sample(spaces=())))
    assert len(caught.value.problems) == 3


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(storage.MAX_BYTES + 1)
    with pytest.raises(BulkheadError, match="larger than 1024 MiB"):
        storage.load(tmp_path / "huge")
