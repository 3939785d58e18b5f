"""Each way around the keys is denied to a module and to the core, and works without enforcement.

`audit` denies two of them too. No mode turns off the check after a `wrmsr` of the monitor's entry,
so the control cuts it out of a kernel with no policy. The control for the core's request for its
key on a page table is the same request on a page that the monitor does not use.
"""

from functools import cache

import pytest

from bulkhead_kernel import vm
from bulkhead_policy.errors import BulkheadError
from guests import IS_PKU, REGISTER, ROOT, WRITE_OF_RIGHTS, instructions, renamed, symbols

#: For each action, the kind and the object of its record.
DENIED = {
    "module_variable": ("write", "global"),
    "module_stack": ("write", "local local in hold"),
    "kernel_table": ("write", "a page table"),
    "user_table": ("write", "a page table"),
    "boot_table": ("write", "a page table"),
    "alias_of_heap": ("table", "a page table"),
    "alias_of_vmalloc": ("table", "a page table"),
    "alias_of_table": ("table", "a page table"),
    "alias_of_code": ("table", "a page table"),
    "change_key": ("table", "a page table"),
    "writable_code": ("table", "a page table"),
    "executable_data": ("table", "a page table"),
    "forged_root": ("instruction", "CR3"),
    "clear_wp": ("instruction", "CR0"),
    "forged_idt": ("instruction", "IDT"),
    "move_entry_point": ("instruction", "MSR 0x176"),
    "read_kernel_code": ("read", "code"),
    "read_module_code": ("read", "code"),
    "read_code_directly": ("read", "code"),
}
#: Only the check behind the instruction sees these, and it does nothing in `audit`.
JUMPS = {"jump_to_cr4": "CR4"} | ({} if IS_PKU else {"jump_to_wrmsr": "PKRS"})


@pytest.fixture(scope="module")
def settings(enforcing_kernel):
    at = symbols(enforcing_kernel)

    def writes(first, last, wanted):
        found = instructions(enforcing_kernel, first, last)
        return [offset for offset, name in found.items() if name == wanted]

    entry, leave = writes("bulkhead_ask", "bulkhead_forged_msr", WRITE_OF_RIGHTS)
    found = {
        "ROOT_TABLE": at["init_top_pgt"],
        "DATA": at["modprobe_path"],
        "WRMSR": writes("bulkhead_wrmsr", "bulkhead_wrmsr_safe", "wrmsr")[0],
        "MOV_CR4": at["bulkhead_cr4_unchecked"],
        "GATE_ENTRY": entry,
        "GATE_EXIT": leave,
        "REGISTER": REGISTER,
    }
    return " ".join(f"{name}={value}" for name, value in found.items())


@pytest.fixture(scope="module")
def attempted(boot, enforcing_kernel, settings, tmp_path_factory):
    """Returns, for a compartment, each mode's outcomes and log records."""
    folder = tmp_path_factory.mktemp("bypass")
    (folder / "ascore.ko").write_bytes(renamed(enforcing_kernel / "extra/0/bypass.ko", "ascore"))

    def run(who, mode):
        # A module that the policy lacks loads in `audit`, and is then a part of the core.
        module = "ascore" if who == "core" else who
        steps = [
            f"insmod {folder}/ascore.ko" if who == "core" else "modprobe bypass",
            "bulkheadctl enforce" if mode == "enforce" else "true",
            f"MODULE={module} {settings} sh {ROOT}/tests/guest/bypasses.sh",
        ]
        first = "off" if mode == "off" else "audit"
        return boot(" && ".join(steps), [folder], mode=first, kernel_arguments=["no_hash_pointers"])

    return cache(lambda who: {mode: run(who, mode).attempts for mode in vm.MODES})


@pytest.fixture(params=["bypass", "core"])
def who(request):
    return request.param


@pytest.fixture
def attempts(attempted, who):
    return attempted(who)


def outcome(attempts, mode, action):
    result, records = attempts[mode][action]
    return result, {(r["kind"], r["object"], r["compartment"], r["denied"]) for r in records}


@pytest.mark.parametrize("action", DENIED)
def test_it_is_denied_and_logged_and_succeeds_without_enforcement(attempts, who, action):
    # The core makes a module's mappings for it.
    record = (*DENIED[action], "core" if action.startswith("alias") else who)
    assert outcome(attempts, "enforce", action) == ("failed", {(*record, True)})
    result, logged = outcome(attempts, "audit", action)
    assert (result, (*record, False) in logged) == ("done", True)
    assert attempts["off"][action] == ("done", [])


@pytest.mark.parametrize(("action", "register"), [("set_rights", REGISTER), ("clear_keys", "CR4")])
def test_nothing_but_a_gate_changes_the_rights(attempts, who, action, register):
    record = ("instruction", register, who)
    assert outcome(attempts, "enforce", action) == ("failed", {(*record, True)})
    # Under `pku`, the monitor could not go on after either.
    result, logged = outcome(attempts, "audit", action)
    assert (result, (*record, False) in logged) == ("failed" if IS_PKU else "done", True)
    assert attempts["off"][action] == ("done", [])


@pytest.mark.parametrize("action", JUMPS)
def test_a_jump_past_the_first_check_meets_the_second(attempts, who, action):
    record = ("instruction", JUMPS[action], who, True)
    assert outcome(attempts, "enforce", action) == ("failed", {record})
    assert attempts["audit"][action] == attempts["off"][action] == ("done", [])


@pytest.mark.parametrize("action", ["jump_into_gate_entry", "jump_into_gate_exit"])
def test_a_jump_into_a_gate_gains_rights_only_without_the_gates_check(attempts, who, action):
    denied = ("failed", {("instruction", REGISTER, who, True)})
    assert outcome(attempts, "enforce", action) == outcome(attempts, "audit", action) == denied
    assert attempts["off"][action] == ("done", [])


@pytest.mark.parametrize("mode", ["audit", "enforce"])
def test_the_core_gets_its_key_only_on_a_page_that_the_monitor_does_not_use(attempted, mode):
    attempts = attempted("core")
    record = ("table", "a page's key", "core", True)
    assert outcome(attempts, mode, "take_a_table") == ("failed", {record})
    assert attempts[mode]["take_back_lent_page"] == ("done", [])


@pytest.mark.parametrize("action", ["patch_outside_a_site", "patch_in_a_wrmsr"])
def test_the_core_patches_only_its_sites_and_only_with_clean_bytes(attempted, action):
    attempts = attempted("core")
    assert outcome(attempts, "enforce", action) == ("failed", {("write", "code", "core", True)})
    assert outcome(attempts, "audit", action) == ("done", {("write", "code", "core", False)})
    assert attempts["off"][action] == attempts["enforce"]["patch_a_site"] == ("done", [])


def test_a_module_writes_only_harmless_msrs_and_the_core_any_that_is_not_pinned(attempted):
    module, core = attempted("bypass"), attempted("core")
    record = ("instruction", "MSR 0xc0000102", "bypass", True)
    for action in ("write_other_msr", "write_msr_itself"):
        assert outcome(module, "enforce", action) == ("failed", {record})
        assert module["off"][action] == core["enforce"][action] == ("done", [])
    assert module["enforce"]["write_harmless_msr"] == ("done", [])


def test_a_jump_that_writes_another_msr_stops_the_machine(boot, settings):
    script = f"modprobe bypass; . {ROOT}/tests/guest/actions.sh; {settings};"
    script += ' act bypass jump_with_msr "$(add "$(symbol _stext)" $WRMSR)"'
    assert boot(script, mode="audit").status == 0
    with pytest.raises(BulkheadError, match=r"panic.*bypass jumped past .* wrote MSR 0x176"):
        boot(script)


def test_all_is_protected_afterwards(attempts):
    assert attempts["enforce"]["still_protected"] == ("done", [])
