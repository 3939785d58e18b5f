"""A policy is derived, built in and enforced, under each back end."""

import json

import pytest

import bulkhead
import program_runs as runs
from program_runs import BACKENDS, DENIED, SOURCES

KEY = '[[group]]\nname = "key"\nobjects = ["secret"]\n'
VAULT = """
[[group]]
name = "entries"
objects = ["allocation in add"]

[[group]]
name = "settings"
objects = ["Limit"]
outside = "read"
"""
OVER_READS = {
    "loop": ("echo", "over-read"),
    "library": ("echo_by_library", "by memcpy"),
    "kernel": ("echo_by_kernel", "by write"),
}


@pytest.fixture(scope="module")
def secret(cli, tmp_path_factory):
    return runs.build(cli, tmp_path_factory.mktemp("a secret"), SOURCES / "secret.c", KEY)


@pytest.fixture(scope="module")
def vault(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vault")
    return runs.build(cli, folder, SOURCES / "vault.cpp", VAULT, "-D_FORTIFY_SOURCE=2")


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_over_read_of_a_global_is_denied(cli, secret, backend):
    programs = runs.in_each_mode(cli, secret, backend)
    cases = ["work", *OVER_READS]
    commands = {
        f"{name} {case}": f"{words} {case}" for name, words in programs.items() for case in cases
    }
    results = runs.run_all(secret, backend, commands)
    assert results["plain work"] == results["enforce work"] == results["audit work"] == (0, "953\n")
    for case, (function, comment) in OVER_READS.items():
        assert results[f"plain {case}"] == (0, "953\nSwordfish")
        line = runs.line_of(SOURCES / "secret.c", comment)
        place = f"the group key, in {function} at {SOURCES}/secret.c:{line}"
        status, output = results[f"enforce {case}"]
        assert status == DENIED and f"denied a read of {place}" in output and "word" not in output
        status, output = results[f"audit {case}"]
        assert status == 0 and f"let through a read of {place}" in output and "Swordfish" in output


@pytest.mark.parametrize("backend", BACKENDS)
def test_allocations_are_followed_and_callees_inherit_nothing(cli, vault, backend):
    programs = {"plain": "./plain", "enforce": runs.pack(cli, vault, backend)}
    denials = {
        "caught": "read of the group entries, in _ZL4leakv",
        "callback": "read of the group entries, in _ZL4leakv",
        "write": "write of the group settings, in _ZL11raise_limitv",
    }
    commands = {
        f"{n} {case}": f"{words} {case}"
        for n, words in programs.items()
        for case in ("work", *denials)
    }
    results = runs.run_all(vault, backend, commands)
    assert (
        results["plain work"]
        == results["enforce work"]
        == (0, "ne two four\ntwo\ntoo large for 3\n")
    )
    for case, denial in denials.items():
        status, output = results[f"enforce {case}"]
        assert (results[f"plain {case}"].status, status) == (0, DENIED) and denial in output, output


def test_what_an_audit_logs_is_learned_and_then_allowed(cli, secret, tmp_path):
    policy, log, rules = secret / "policy.json", tmp_path / "log", tmp_path / "rules.toml"
    for case in ("loop", "library"):
        options = ("--backend", "mprotect", "--mode", "audit", "--audit-log", log)
        cli.ok("run", policy, *options, "--", secret / "protected", case)
    assert {json.loads(line)["symbol"] for line in log.read_text().splitlines()} == {
        "echo",
        "echo_by_library",
    }
    assert "echo does not open the group key" in cli("why", policy, "--log", log).stdout
    rules.write_text(KEY + cli.ok("learn", policy, log))
    runs.build(cli, tmp_path, SOURCES / "secret.c", rules.read_text())
    words = runs.pack(cli, tmp_path, "mprotect")
    results = runs.run_all(tmp_path, "mprotect", {case: f"{words} {case}" for case in OVER_READS})
    assert [result.status for result in results.values()] == [0, 0, DENIED]
    changes = json.loads(cli("diff", policy, tmp_path / "policy.json", "--json").stdout)
    assert {(row["subject"], row["widening"]) for row in changes} == {
        ("echo", True),
        ("echo_by_library", True),
    }


def test_errors_that_were_saved_are_a_log_too(cli, secret, tmp_path):
    options = ("--backend", "mprotect", "--mode", "audit")
    said = cli("run", secret / "policy.json", *options, "--", secret / "protected", "loop").stderr
    (tmp_path / "errors").write_text(f"the program's own line\n{said}")
    assert 'source = "echo"\ngroup = "key"\nright = "read"' in cli.ok(
        "learn", secret / "policy.json", tmp_path / "errors"
    )


def test_a_program_is_protected_even_without_run(secret):
    results = runs.run_all(secret, "mprotect", {"alone": "./protected loop"})
    assert results["alone"].status == DENIED and "in echo at" in results["alone"].output


def test_the_review_tools_read_it(cli, secret, tmp_path):
    policy = secret / "policy.json"
    rows = json.loads(cli.ok("query", policy, "openings", "--object", "key", "--json"))
    assert [(row["function"], row["right"], row["via"]) for row in rows] == [
        ("checksum", "read", None),
        ("load", "write", "snprintf"),
        ("main", "write", None),
    ]
    assert cli.ok("why", policy, "checksum", "secret").startswith(
        "Yes: checksum may read the group key"
    )
    assert cli("why", policy, "echo", "key").returncode == 1
    cli.ok("report", policy, "-o", tmp_path / "report.html")
    assert "<td>checksum</td>" in (tmp_path / "report.html").read_text()
    assert cli.ok("check", policy).endswith("valid\n") and cli.ok("risks", policy) == "0 risks.\n"
    assert "policy of a program" in cli.refuses(
        "generate", policy, "--format", "blob", "-o", tmp_path / "b"
    )


def test_so_does_the_python_api(secret):
    policy = bulkhead.load(secret / "policy.json")
    assert policy.why("checksum", "key") and not policy.why("echo", "key")
    assert policy.table("groups")["name"] == ["secret"] and "checksum" in policy._repr_html_()
    assert list(policy.graph()) == ["program"] and policy.diff(policy)["change"] == []
