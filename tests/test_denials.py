"""Each protection: the action is denied and logged, and succeeds without enforcement."""

import re

import pytest
from msgspec.structs import replace

from bulkhead_generators import blob
from bulkhead_kernel import vm
from bulkhead_policy import knowledge, model, storage
from guests import ROOT, offset, symbols


@pytest.fixture(scope="module")
def attempts(boot, enforcing_kernel, demo_kernel):
    """For each mode, each action's outcome and log records."""
    address = symbols(enforcing_kernel)
    monitor = enforcing_kernel / "security/bulkhead/setup/load.o"
    table = offset(monitor, "bulkhead_root", "policy") + offset(monitor, "bulkhead_policy", "gates")
    settings = {
        "MODPROBE_PATH": address["modprobe_path"],
        "GATE_TABLE": address["bulkhead_root"] + table,
        "MTU": offset(demo_kernel / "drivers/net/dummy.ko", "net_device", "mtu"),
    }
    words = " ".join(f"{name}={value}" for name, value in settings.items())
    script = f"{words} sh {ROOT}/tests/guest/denials.sh"
    return {
        m: boot(script, mode=m, kernel_arguments=["no_hash_pointers"]).attempts for m in vm.MODES
    }


@pytest.mark.parametrize(
    "action",
    [
        "own",
        "legal_store",
        "value_in_range",
        "member_writes_packet",
        "own_work",
        "own_bit",
        "own_static",
    ],
)
def test_what_the_policy_allows_is_done_and_not_logged(attempts, action):
    assert [attempts[mode][action] for mode in vm.MODES] == [("done", [])] * 3


@pytest.mark.parametrize(
    ("action", "kind", "compartment", "subject"),
    [
        ("cred", "write", "intruder", "struct cred"),
        ("modprobe_path", "write", "intruder", "modprobe_path"),
        ("core_heap", "write", "intruder", "struct fs_struct"),
        ("module_heap", "write", "intruder", "allocation in victim_init"),
        ("module_global", "write", "intruder", "global"),
        ("module_stack", "write", "intruder", "local local in hold"),
        ("gate_table", "write", "intruder", "the monitor"),
        ("misaimed_store", "write", "intruder", "allocation in victim_init"),
        ("module_pages", "write", "intruder", "allocation in report_more"),
        ("module_percpu", "write", "intruder", "allocation in report_more"),
        ("module_percpu_variable", "write", "intruder", "counter"),
        ("file_page", "write", "intruder", "page data"),
        ("file_sector", "write", "intruder", "page data"),
        ("device_register", "write", "intruder", "allocation in e1000_probe"),
        ("outsider_writes_packet", "write", "victim", "skb data"),
        ("destructor", "pointer", "core", "struct sk_buff"),
        ("forged_operations", "pointer", "core", "struct net_device_ops"),
        ("handed_protected", "argument", "intruder", "modprobe_path"),
        ("handed_to_primitive", "argument", "intruder", "modprobe_path"),
        ("free_modules", "free", "intruder", "allocation in report_more"),
        ("free_inside", "free", "intruder", None),
        ("free_cores", "free", "intruder", "skb data"),
        ("core_writes_heap", "write", "core", "allocation in victim_init"),
        ("foreign_gate", "call", "intruder", "rtnl_is_locked"),
        ("false_return", "return", "intruder", None),
        ("forbidden_gate", "load", "forger", "forger"),
        ("value_out_of_range", "value", "intruder", "victim_store"),
        ("next_bit", "write", "intruder", "victim_flags"),
        ("pointer_in_variable", "pointer", "victim", "victim_hook"),
        ("pointer_in_array", "pointer", "victim", "victim_hooks"),
        ("free_pointer", "allocator", "core", "a free list"),
        ("preemption_count", "return", "intruder", "the preemption count"),
        ("write_in_init", "write", "starter", "struct fs_struct"),
    ],
)
def test_an_action_is_denied_and_logged_and_succeeds_without_enforcement(
    attempts, action, kind, compartment, subject
):
    for mode, outcome in [("enforce", "failed"), ("audit", "done")]:
        result, records = attempts[mode][action]
        logged = {(r["kind"], r["compartment"], r["object"], r["denied"]) for r in records}
        assert (result, logged) == (outcome, {(kind, compartment, subject, mode == "enforce")})
    # There is no gate table until a policy is loaded.
    if action != "gate_table":
        assert attempts["off"][action] == ("done", [])


def test_a_static_function_does_not_get_its_namesakes_gate(attempts):
    found = {}
    for mode in vm.MODES:
        result, records = attempts[mode]["other_static"]
        found[mode] = result, {(r["kind"], r["object"]) for r in records}
    assert found == {
        "enforce": ("failed", {("pointer", "struct worker")}),
        "audit": ("done", {("pointer", "struct worker"), ("call", "mark")}),
        "off": ("done", set()),
    }


def transfer(boot, guest_policy, folder, mode, any_file):
    """The intruder gets a rule for the second half of a page, and none for giving the page back."""
    policy = storage.load(guest_policy)
    (pages,) = (row for row in policy.objects if row.object == "page data")
    pair = model.Pair("core", "intruder", ((2048, 4095),))
    changed = replace(pages, members=(*pages.members, "intruder"), pairs=(*pages.pairs, pair))
    objects = tuple(changed if row is pages else row for row in policy.objects)
    if any_file:
        objects += (
            replace(changed, object=knowledge.ANY_FILE, mode="mediate", pairs=(), sites=()),
        )
    (folder / "blob").write_bytes(blob.render(replace(policy, objects=objects)))
    script = f"bulkheadctl load {folder}/blob --mode {mode} && sh {ROOT}/tests/guest/transfers.sh"
    return boot(script, [folder], mode="off")


@pytest.mark.parametrize(("mode", "outcome"), [("audit", "done"), ("enforce", "failed")])
def test_a_member_cannot_take_a_page_of_another_mount(boot, guest_policy, tmp_path, mode, outcome):
    run = transfer(boot, guest_policy, tmp_path, mode, any_file=False)
    assert (
        f"copy_inside_ranges {outcome}" in run.output and f"\ninside_ranges {outcome}" in run.output
    )
    assert {(r["compartment"], r["object"]) for r in run.log} == {("intruder", knowledge.ANY_FILE)}


@pytest.mark.parametrize("mode", ["audit", "enforce"])
def test_a_page_is_transferred_only_by_its_rule(boot, guest_policy, tmp_path, mode):
    run = transfer(boot, guest_policy, tmp_path, mode, any_file=True)
    refused = "failed" if mode == "enforce" else "done"
    assert re.findall(r"^(\w+) (done|failed)$", run.output, re.MULTILINE) == [
        ("copy_into_ranges", refused),
        # The core makes this one, and keeps the page.
        ("copy_inside_ranges", "done"),
        ("outside_ranges", refused),
        ("inside_ranges", "done"),
        ("while_owned", "done"),
        ("taken_back", refused),
    ]
    assert run.counters["intruder"]["transferred"] == 1
    assert {(r["compartment"], r["object"], r["rule"]) for r in run.log} == {
        ("intruder", "page data", "the store is outside the ranges of the transfer"),
        ("core", "page data", "no rule transfers the page from its owner to this compartment"),
    }
