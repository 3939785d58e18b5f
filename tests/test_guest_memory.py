"""The page tables and the code of a running guest, as QEMU has them, with all modules loaded."""

import re
from itertools import groupby

import pytest

import stray_bytes
from bulkhead_kernel import vm
from bulkhead_policy import keys
from enforcement import snapshot
from enforcement.snapshot import PAGE
from guests import IS_PKU, ROOT

SCRIPT = (
    f"sh {ROOT}/tests/workloads/modules.sh quickly; bulkheadctl status; bulkheadctl check;"
    " grep -m 1 ' _stext' /proc/kallsyms; echo ready; sleep 600"
)


def saved(kernel, folder, **options):
    guest = vm.Guest(kernel, 2, [ROOT / "tests/workloads"], **options)
    return snapshot.take(guest, ["sh", "-c", SCRIPT], 384, folder)


def privileged(guest):
    """Return the instruction at each address of executable memory that has one."""
    code = [leaf for leaf in guest.leaves(guest.root) if leaf.is_executable]
    assert len(code) > 1500
    found = {}
    for _, group in groupby(enumerate(code), lambda pair: pair[1].address - pair[0] * PAGE):
        pages = [leaf for _, leaf in group]
        hits = stray_bytes.search(b"".join(guest.page(leaf.frame) for leaf in pages), IS_PKU)
        found |= {pages[0].address + offset: name for offset, name in hits.items()}
    return found


def check_listed(guest):
    rows = re.findall(r"^privileged instruction at (\w+): (\w+)", guest.output, re.MULTILINE)
    listed, found = {int(address, 16): symbol for address, symbol in rows}, privileged(guest)
    assert found.keys() == listed.keys()
    assert guest.output.count("loaded ") == 77
    others = ["bulkhead_close_process", "bulkhead_exiting", "bulkhead_xrstor", "bulkhead_xrstors"]
    assert sorted(
        listed[at] for at, name in found.items() if not name.endswith(("gs", "gsbase"))
    ) == sorted(
        others * IS_PKU
        + [
            "bulkhead_cr4_unchecked",
            "bulkhead_entering",
            "bulkhead_leave",
            "bulkhead_move_to_cr2",
            "bulkhead_opened",
            "bulkhead_opening",
            "bulkhead_paranoid",
            "bulkhead_paranoid",
            "bulkhead_resuming",
            "bulkhead_return",
            "bulkhead_wrmsr",
            "bulkhead_wrmsr_safe",
        ]
    )


def unprotected(guest):
    """Return the tables that are writable, and the code that is writable or readable."""
    named = re.findall(r"^space \d+: root (\w+)", guest.output, re.MULTILINE)
    roots = {guest.root, *(int(root, 16) // PAGE for root in named)}
    tables = {frame for root in roots for frame in guest.tables(root)}
    code = {leaf.frame for leaf in guest.leaves(guest.root) if leaf.is_executable}
    found = set()
    for leaf in (leaf for root in roots for leaf in guest.leaves(root)):
        if leaf.frame in tables and leaf.is_writable and leaf.key != keys.MONITOR:
            found.add("table")
        if leaf.frame in code and (leaf.is_writable or leaf.key != keys.CODE):
            found.add("code")
    return found


@pytest.fixture(scope="module")
def enforced(enforcing_kernel, tmp_path_factory):
    return saved(enforcing_kernel, tmp_path_factory.mktemp("memory"))


def test_the_only_privileged_instructions_are_the_listed_ones(enforced):
    check_listed(enforced)


def test_every_table_and_all_code_is_protected(enforced):
    assert unprotected(enforced) == set()
    assert re.search(r"^0 problems in \d{3,} page tables", enforced.output, re.MULTILINE)


def test_without_a_policy_both_walks_find_what_is_open(enforcing_kernel, tmp_path):
    guest = saved(enforcing_kernel, tmp_path, mode="off")
    assert unprotected(guest) == {"table", "code"}
    assert re.search(
        r"page tables that can be written: [1-9].*\ncode that can be read", guest.output
    )
    assert len(privileged(guest)) > 60


@pytest.mark.optional
@pytest.mark.soak
def test_twenty_boots_with_kaslr(enforcing_kernel, tmp_path):
    starts = set()
    for _ in range(20):
        check_listed(guest := saved(enforcing_kernel, tmp_path))
        starts.add(re.search(r"(\w+) T _stext", guest.output)[1])
    assert len(starts) > 15
