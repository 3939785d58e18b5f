"""The solver's answers do not depend on the job count or the cache, and are cached by content."""

import subprocess
import sys

import pytest

import bulkhead
from bulkhead_analyzer.constraints import asking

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
def test_a_run_that_finds_all_answers_cached_does_not_load_z3(analyse):
    paths = analyse.compile(m=SOURCE)
    expected = len(tables(paths)[0])
    script = (
        "import sys, bulkhead\n"
        "policy = bulkhead.analyze(sys.argv[1:], svf=False)\n"
        "print(len(policy.query('checks')), 'z3' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, check=True)
    assert done.stdout.decode().split() == [str(expected), "False"]


def test_a_lower_limit_only_widens_and_is_cached_apart(analyse, monkeypatch):
    paths = analyse.compile(m="int range(u32 x) { return x / 10 > 99 ? -22 : 0; }")
    outcomes = set()
    for limit in (1, 3_000, 30_000, 100_000, asking.RESOURCE_LIMIT):
        monkeypatch.setattr(asking, "RESOURCE_LIMIT", limit)
        checks, _, spots = tables(paths)
        guards = [row for row in checks if row["origin"] == "guard"]
        is_limited = any(spot["kind"] == "solver-limit" for spot in spots)
        assert all(row["ranges"][0][0] == 0 and row["ranges"][0][1] >= 999 for row in guards)
        assert is_limited or [row["ranges"] for row in guards] == [[[0, 999]]]
        outcomes.add(is_limited)
    assert outcomes == {True, False}
