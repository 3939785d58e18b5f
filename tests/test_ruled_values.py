"""A `[[check]]` holds for an argument on the stack, and for a result."""

import ctypes
import errno

import pytest

from guests import ROOT, ruled_policy

RULES = """
[[check]]
function = "victim_add"
value = "arg7"
ranges = [[0, 20]]
error = "ERANGE"

[[check]]
function = "victim_add"
value = "ret"
ranges = [[0, 40]]
error = "EDOM"
"""
# The other arguments add up to 28.
LAST_ARGUMENTS = (12, 13, 21)


@pytest.fixture(scope="module")
def folder(cli, enforcing_kernel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    ruled_policy(cli, RULES, folder)
    return folder


@pytest.mark.parametrize(
    ("mode", "sums", "logged"),
    [
        (None, [40, 41, 49], set()),
        ("audit", [40, 41, 49], {("victim", "ret", False), ("intruder", "arg7", False)}),
        (
            "enforce",
            [40, -errno.EDOM, -errno.ERANGE],
            {("victim", "ret", True), ("intruder", "arg7", True)},
        ),
    ],
)
def test_the_caller_gets_the_rules_error(boot, folder, mode, sums, logged):
    steps = [
        f"bulkheadctl load {folder}/blob --mode {mode}" if mode else "true",
        f". {ROOT}/tests/guest/actions.sh",
        "modprobe intruder",
        *(f"act intruder add {last} && printed sum" for last in LAST_ARGUMENTS),
    ]
    run = boot(" && ".join(steps), [folder / "blob"], mode="off")
    printed = [word for word in run.output.split() if word.startswith("0x")]
    assert [ctypes.c_long(int(word, 16)).value for word in printed] == sums, run.output
    assert {(r["compartment"], r["field"], r["denied"]) for r in run.log} == logged
