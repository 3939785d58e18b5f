"""The demo kernel's policy, against `llvm-nm`, `pahole` and the compiler."""

import json
import os
import subprocess
from collections import Counter

import pytest

import bulkhead
import judges
from bulkhead_policy import storage


@pytest.fixture(scope="module")
def policy(demo_policy):
    return bulkhead.load(demo_policy)


def test_it_is_valid_and_covers_the_core_and_every_module(cli, demo_kernel, demo_policy, policy):
    assert cli.ok("check", demo_policy).endswith(": valid\n")
    rows = policy.query("compartments")
    assert [row["name"] for row in rows] == ["core", *sorted(judges.modules(demo_kernel))]
    assert (len(rows), {row["from"] for row in rows}) == (80, {"ir"})
    assert {spot["kind"] for spot in policy.query("blind-spots")}.isdisjoint(
        {"points-to", "binary-only"}
    )


def test_its_tables_compile(cli, demo_policy, tmp_path):
    cli.ok("generate", demo_policy, "--format", "c", "-o", tmp_path / "tables.c")
    command = ["clang-19", "-Wall", "-Wextra", "-Werror", "-c", "tables.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"nft_parse_register_load" in (tmp_path / "tables.o").read_bytes()


def test_every_called_import_has_a_gate(demo_kernel, policy):
    missing, total = judges.ungated_imports(demo_kernel, policy)
    assert (missing, total > 2500) == ([], True)


def test_no_direct_gate_is_for_what_the_module_does_not_import(demo_kernel, demo_policy, policy):
    lent = {row.function: row.calls for row in storage.load(demo_policy).lent}
    for name, path in judges.modules(demo_kernel).items():
        imports = subprocess.check_output(["llvm-nm-19", "-uj", path], text=True).split()
        # A lent function makes its calls through its caller's gates.
        for function in imports:
            imports += set(lent.get(function, ())).difference(imports)
        for gate in (row for row in policy.query("gates", source=name) if row["kind"] == "call"):
            # One lent function calls another with no gate.
            is_onward = gate["function"] in lent.get(gate["evidence"]["function"], ())
            assert gate["function"] in imports or (is_onward and lent.keys() & imports), gate


@pytest.mark.parametrize("module", ["e1000", "ext2", "ipv6", "nf_tables", "usbcore"])
def test_field_offsets_agree_with_dwarf(demo_kernel, policy, module):
    rows = policy.query("writes", source=module)
    rows = [row for row in rows if row["field"] and row["object"].startswith("struct ")]
    dwarf = judges.dwarf_fields(judges.modules(demo_kernel)[module])
    # The module has no DWARF for a struct that it reaches only through the core's symbols.
    judged = [row for row in rows if row["object"] in dwarf]
    assert len(judged) > max(100, 0.97 * len(rows))
    for row in judged:
        first, width = row["bits"] or (0, 8 * (row["size"] or 0))
        assert dwarf[row["object"]][row["field"]] == (8 * row["offset"] + first, width), row


def test_indirect_calls_are_tight_and_those_without_a_target_are_explained(policy):
    counts = sum((Counter(row["measures"]) for row in policy.query("compartments")), Counter())
    assert counts["resolved_calls"] > 4000
    assert counts["call_targets"] <= 10 * counts["resolved_calls"]
    explained = [
        spot["sites"] for spot in policy.query("blind-spots") if spot["kind"] == "no-target"
    ]
    assert sum(explained) == counts["indirect_calls"] - counts["resolved_calls"]


def test_known_objects_are_placed_as_their_use_demands(policy):
    modes = {row["object"]: row["mode"] for row in policy.query("transfers")}
    hot = ("struct sk_buff", "skb data", "struct sock", "struct inode", "struct dst_entry")
    assert {modes[name] for name in hot} == {"share"}
    assert (modes["page data"], modes["struct task_struct"]) == ("transfer", "mediate")
    creds = policy.query("writes", source="overlay", object="cred")
    assert ("fsuid", "mediate") in {(row["field"], row["mode"]) for row in creds}
    assert policy.query("transfers", object="modprobe_path")[0]["members"] == ["core"]


def test_modules_that_work_together_share_a_space(policy):
    nodes = policy.graph().nodes
    for hub, caller in [("fat", "vfat"), ("usbcore", "xhci_hcd"), ("nf_conntrack", "nf_nat")]:
        assert nodes[caller]["space"] in nodes[hub]["spaces"]


def test_a_capture_gives_the_same_bytes_with_one_job_and_no_cache(
    cli, demo_kernel, demo_policy, tmp_path
):
    capture, again = tmp_path / "my capture", tmp_path / "policy.json"
    cli.ok("capture", demo_kernel, "-o", capture)
    env = os.environ | {"PYTHONHASHSEED": "7"}
    cli.ok("analyze", capture, "-j1", "--no-cache", "-o", again, env=env)
    assert again.read_bytes() == demo_policy.read_bytes()


def test_overlays_write_to_new_credentials_is_a_risk_and_no_route_is_root_at_once(cli, demo_policy):
    rows = json.loads(cli.ok("risks", demo_policy, "--json"))
    assert ("overlay", "struct cred") in [(row["compartment"], row["object"]) for row in rows]
    assert rows[0]["score"] < 90
