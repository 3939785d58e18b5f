"""The demo kernel's checks, and CVE-2022-1015 with and without its fix."""

import shlex
import subprocess
from collections import Counter

import pytest

import bulkhead
from bulkhead_policy import ranges
from register_bug import FUNCTION, REGISTERS, RULE, VALUE, undo_fix


@pytest.fixture(scope="module")
def policy(demo_policy):
    return bulkhead.load(demo_policy)


def register_checks(policy):
    return [row for row in policy.query("checks", object=FUNCTION) if row["value"] == VALUE]


def register_overflows(policy):
    findings = policy.query("findings", object=FUNCTION)
    return [row for row in findings if (row["kind"], row["value"]) == ("overflow", VALUE)]


def recompile(kernel, folder, edit):
    """Compile an edited copy of nf_tables_api.c as Kbuild did, but to unoptimised bitcode."""
    recorded = (kernel / "net/netfilter/.nf_tables_api.o.cmd").read_text().splitlines()[0]
    *words, _, _, source = shlex.split(recorded.split(":=")[1].split(";")[0])
    copy = folder / "nf_tables_api.c"
    copy.write_text(edit((kernel / source).read_text()))
    # Both of these would write into the kernel's folder.
    command = [word for word in words if not word.startswith(("-Wp,-MMD", "-fpass-plugin"))]
    output = folder / "nf_tables.bc"
    command += ["-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", output, copy]
    subprocess.run(command, cwd=kernel, check=True)
    return output


def test_the_register_number_gets_its_range_from_the_source_alone(policy):
    (row,) = register_checks(policy)
    # Register 0 holds the verdict, which cannot be loaded.
    assert row["ranges"] == [[1, 4], [8, 23]]
    assert (row["origin"], row["exact"], row["target"]) == ("guard", True, "nf_tables")
    assert row["operand"] == {"argument": 1, "offset": 4, "big_endian": True}
    assert register_overflows(policy) == []


def test_without_the_fix_the_overflow_is_a_finding(demo_kernel, tmp_path):
    policy = bulkhead.analyze([recompile(demo_kernel, tmp_path, undo_fix)], svf=False)
    (finding,) = register_overflows(policy)
    lines = (tmp_path / "nf_tables_api.c").read_text().splitlines()
    assert "NFT_REG32_SIZE + len" in lines[finding["evidence"]["line"] - 1]
    for row in register_checks(policy):
        allowed = tuple(map(tuple, row["ranges"]))
        assert ranges.intersection(allowed, REGISTERS) != allowed


def test_an_unedited_copy_has_no_such_finding(demo_kernel, tmp_path):
    policy = bulkhead.analyze([recompile(demo_kernel, tmp_path, str)], svf=False)
    assert [row["ranges"] for row in register_checks(policy)] == [[[1, 4], [8, 23]]]
    assert register_overflows(policy) == []


def test_the_range_can_be_enforced_by_a_rule(demo_kernel, tmp_path):
    (tmp_path / "rules.toml").write_text(RULE)
    policy = bulkhead.analyze([demo_kernel], rules=tmp_path / "rules.toml", svf=False)
    found = [(row["origin"], row["ranges"], row["error"]) for row in register_checks(policy)]
    assert found == [("guard", [[1, 4], [8, 23]], None), ("rule", [[0, 4], [8, 23]], "ERANGE")]


def test_well_known_limits(policy):
    def rows(function, value):
        found = policy.query("checks", object=function)
        return [(r["origin"], r["ranges"], r["error"]) for r in found if r["value"] == value]

    assert ("guard", [[16, 16], [24, 24], [32, 32]], "EINVAL") in rows("aes_expandkey", "arg2")
    # NAME_MAX, and NFPROTO_NUMPROTO.
    assert rows("ext2_lookup", "arg1->d_name.len") == [("guard", [[0, 255]], "ENAMETOOLONG")]
    assert ("bound", [[0, 10]], None) in rows("xt_find_table", "arg1")


def test_every_caller_check_belongs_to_a_direct_gate(policy):
    kinds = {}
    for gate in policy.query("gates"):
        kinds.setdefault((gate["source"], gate["function"], gate["file"]), set()).add(gate["kind"])
    checks = policy.query("checks")
    for row in checks:
        assert not row["source"] or kinds[row["source"], row["function"], row["file"]] == {"call"}
    counts = Counter(row["origin"] for row in checks)
    assert counts["guard"] > 200 and counts["bound"] > 20 and counts["caller"] > 1000


def test_no_caller_check_depends_on_which_arm_of_kmalloc_the_compiler_takes(policy):
    checks = policy.query("checks")
    arms = ("__kmalloc_cache_noprof", "__kmalloc_noprof")
    assert all(policy.query("gates", object=name) for name in arms)
    assert [r for r in checks if r["source"] and r["function"] in arms] == []
