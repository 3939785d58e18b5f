"""The solver's answers do not depend on the job count, the cache, other functions or z3."""

import os
import subprocess
import sys

import pytest

import bulkhead

SOURCE = """
int table[8];
int range(u32 x) { return x / 10 > 99 ? -22 : 0; }
int scattered(u32 x) { return x > 4096 || x % 8 ? -22 : 0; }
int hard(u32 p, u32 q) { return (u64)p * q != 3910000117ul * 4000000007ul ? -22 : 0; }
int index(u32 i) { return table[i]; }
"""
TABLES = ("checks", "findings", "blind-spots")


def tables(paths, **options):
    policy = bulkhead.analyze(paths, svf=False, **options)
    return [policy.query(kind) for kind in TABLES]


@pytest.mark.slow
def test_the_rows_are_the_same_however_they_were_made(analyse):
    paths = analyse.compile(one=SOURCE, two=SOURCE.replace("99", "98"), three=SOURCE)
    first = tables(paths, jobs=1, cache=False)
    assert all(first)
    assert tables(paths[::-1], jobs=3, cache=False) == tables(paths) == tables(paths) == first


@pytest.mark.slow
def test_the_policy_is_the_same_whatever_z3_is_installed(analyse, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/z3.py").write_text("raise SystemExit('z3 was loaded')")
    command = [sys.executable, "-m", "bulkhead", "analyze", *analyse.compile(m=SOURCE)]
    path, results = os.environ.get("PYTHONPATH", ""), []
    for first in ("", f"{tmp_path / 'other'}{os.pathsep}"):
        env = os.environ | {"PYTHONPATH": first + path}
        subprocess.run([*command, "--no-cache", "-o", tmp_path / "p.json"], env=env, check=True)
        results.append((tmp_path / "p.json").read_bytes())
    assert results[0] == results[1]
    assert bulkhead.load(tmp_path / "p.json").query("checks", object="range")


def test_a_term_that_is_too_hard_only_widens(analyse):
    source = """
    int area(u32 w, u32 h) { return w > 4096 || w * h > 1000000 ? -22 : 0; }
    int slot(u64 key) { return key % 1000003; }
    """
    checks, findings, spots = tables(analyse.compile(m=source))
    (guard,) = [row for row in checks if row["origin"] == "guard"]
    assert (guard["value"], guard["ranges"], guard["exact"]) == ("arg0", [[0, 4096]], False)
    assert [row["ranges"] for row in checks if row["function"] == "slot"] == [[[0, 1000002]]]
    assert {spot["subject"] for spot in spots if spot["kind"] == "solver-limit"} == {"area"}
    assert findings == []
