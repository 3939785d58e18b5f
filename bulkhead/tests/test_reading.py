import json
import os
import shlex
from importlib.metadata import version

import jsonschema
import pytest

import bulkhead
import sample_policy as build

#: The keys that programs may rely on.
CONTRACT = {
    "compartments": "name from confined",
    "gates": "id source target function file kind switch evidence exact",
    "writes": "compartment object field offset size bits mode evidence exact",
    "transfers": "object mode owner members pairs",
    "checks": "function value width signed ranges origin source error evidence exact",
    "spaces": "space compartment key home",
    "blind-spots": "kind compartment subject",
}


def test_check_says_yes(cli, saved):
    assert cli.ok("check", saved()) == f"{saved()}: valid\n"


def test_check_lists_what_other_commands_refuse(cli, saved):
    path = saved(spaces=())
    result = cli("check", path)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        f"{path}: {name!r} has 0 home spaces, not one" for name in ("e1000", "ipv6", "netfilter")
    ]
    assert "invalid policy" in cli.refuses("query", path, "gates")


@pytest.mark.parametrize("content", [None, b"", b'{"format": "bulkhead-policy", "ver', b"\xff"])
def test_check_cannot_run_on_what_is_no_policy(content, cli, tmp_path):
    if content is not None:
        (tmp_path / "given").write_bytes(content)
    assert cli.refuses("check", "given", cwd=tmp_path).startswith("bulkhead: given: ")


@pytest.mark.parametrize("kind", CONTRACT)
def test_json_rows_keep_the_contract_and_equal_the_apis(kind, cli, saved):
    rows = json.loads(cli.ok("query", saved(), kind, "--json"))
    assert rows == bulkhead.load(saved()).query(kind) != []
    assert all(set(CONTRACT[kind].split()) <= set(row) for row in rows)


def test_a_table_for_a_person(cli, saved):
    assert cli.ok("query", saved(), "gates", "--source", "e1000", "--target", "core") == (
        "id  source  target  function  kind  switch  exact  evidence\n"
        "6   e1000   core    kfree     call  yes     yes    drivers/net/e1000_main.c:10\n"
        "-   e1000   core    skb_put   call  no      yes    drivers/net/e1000_main.c:10\n"
    )
    assert "  0..4, 8..23  " in cli.ok("query", saved(), "checks", "--object", "nft_parse_register")


def test_no_rows_is_an_answer_but_a_mistyped_name_is_not(cli, saved):
    assert cli.ok("query", saved(), "writes", "--source", "ipv6", "--json") == "[]\n"
    assert "Did you mean 'ipv6'?" in cli.refuses("query", saved(), "writes", "--source", "ip6")


def test_a_name_cannot_drive_the_terminal(cli, saved):
    path = saved(gates=(build.gate(0, "e1000", "core", "a\x1b[2J\nb"),))
    _, row = cli.ok("query", path, "gates").splitlines()
    assert r"a\x1b[2J\nb" in row


def test_a_full_output_is_one_message(cli, saved):
    with open("/dev/full", "w") as full:
        assert "standard output: No space" in cli.refuses("query", saved(), "gates", stdout=full)


def test_a_reader_that_leaves_causes_no_noise(cli, saved):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert cli("query", saved(), "gates", stdout=pipe).stderr == ""


def test_the_summarys_queries_run_as_printed(cli, saved):
    lines = [line.strip() for line in cli.ok("summary", saved()).splitlines()]
    assert any(line.split()[:2] == ["gates", "7"] for line in lines)
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("bulkhead query")]
    assert commands
    assert all(cli.ok(*command).count("\n") > 1 for command in commands)


def test_the_printed_schema_takes_a_policy(cli, saved):
    schema = json.loads(cli.ok("schema"))
    jsonschema.validate(json.loads(saved().read_bytes()), schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({})


def test_version(cli):
    assert cli.ok("--version") == f"bulkhead {version('bulkhead-pks')}\n"


def test_the_api_loads_filters_and_saves(saved, tmp_path):
    policy = bulkhead.load(str(saved()))
    assert policy.fingerprint == build.FINGERPRINT
    rows = policy.query("writes", source="netfilter", target="core", object="cred")
    assert [row["field"] for row in rows] == ["fsuid.val"]
    policy.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == saved().read_bytes()
    assert policy == bulkhead.load(tmp_path / "copy") != bulkhead.load(saved(reads=()))
    with pytest.raises(bulkhead.BulkheadError, match="absent"):
        bulkhead.load(tmp_path / "absent")
