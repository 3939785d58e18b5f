"""The shadow stack, on the small kernel. `make test-returns` runs these with a guarded core."""

from functools import partial

import pytest

import guests
from bulkhead_kernel import vm
from bulkhead_kernel.returns.assembler import VOUCHER
from guests import NO_TROUBLE, ROOT

pytestmark = pytest.mark.kernel

ACTIONS = f". {ROOT}/tests/guest/actions.sh"
#: What each action is given, and the function that it has to return to.
CHANGES = {
    "array": (0, "array"),
    "leaf": (0, "leaf"),
    "asleep": (0, "asleep"),
    "early": (VOUCHER, "returner_call_changed"),
    "race": (200, "race"),
}
SHADOW_DISTANCE = 32768


OPTIONAL = [pytest.mark.optional, pytest.mark.returns]


@pytest.fixture(params=["small_pku_kernel", pytest.param("guarded_core_kernel", marks=OPTIONAL)])
def boot(request, tmp_path):
    kernel = request.getfixturevalue(request.param)
    return lambda *arguments, **options: guests.run(kernel, tmp_path, *arguments, **options)


def without_monitor(script):
    plain = vm.Guest(ROOT / "build/small", 2, [ROOT / "tests/guest"])
    return guests.capture(plain, ["sh", "-c", script])[1]


def test_a_changed_return_address_has_no_effect(boot):
    steps = [f"try {name} act returner {name} {given}" for name, (given, _) in CHANGES.items()]
    script = f"{ACTIONS}; modprobe returner; taskset -p 1 $$ >/dev/null; {'; '.join(steps)}"
    run = boot(f"{script}; bulkheadctl status")
    for name in CHANGES:
        outcome, (record,) = run.attempts[name]
        assert (outcome, record["kind"], record["denied"]) == ("failed", "return", True), name
        assert CHANGES[name][1] in record["symbol"]
    assert run.attempts["race"][1][0]["count"] > 100
    assert "fenced" not in run.output and "returns: scope all, in modules" in run.output

    audited = boot(script, mode="audit").attempts
    for name in set(CHANGES) - {"race"}:
        assert (audited[name][0], [r["denied"] for r in audited[name][1]]) == ("done", [False])
    unguarded = without_monitor(script)
    assert all(f"{name} done" in unguarded for name in CHANGES), unguarded


@pytest.mark.optional
@pytest.mark.returns
@pytest.mark.parametrize(
    "narrow_kernel", ['scope = "char"', 'scope = "strong"\ninline = 1000'], indirect=True
)
def test_a_narrow_scope_guards_a_function_with_an_array_and_no_leaf(narrow_kernel, tmp_path):
    steps = "; ".join(f"try {name} act returner {name} 0" for name in ("array", "leaf"))
    attempts = guests.run(
        narrow_kernel, tmp_path, f"{ACTIONS}; modprobe returner; {steps}"
    ).attempts
    outcome, (record,) = attempts["array"]
    assert (outcome, record["kind"], record["denied"]) == ("failed", "return", True)
    assert attempts["leaf"] == ("done", [])


def test_a_module_cannot_write_its_shadow(boot):
    script = f"{ACTIONS}; modprobe returner; try write act returner shadow {SHADOW_DISTANCE}"
    outcome, records = boot(script).attempts["write"]
    assert (outcome, [(r["kind"], r["denied"]) for r in records]) == ("failed", [("write", True)])
    assert boot(script, mode="audit").attempts["write"][0] == "done"


@pytest.mark.optional
@pytest.mark.returns
def test_the_cores_returns_and_shadows_are_guarded(guarded_core_kernel, tmp_path):
    boot = partial(guests.run, guarded_core_kernel, tmp_path)
    # It loads unconfined under this name, and then stands for the core.
    module = tmp_path / "stranger.ko"
    module.write_bytes(guests.renamed(guarded_core_kernel / "extra/0/returner.ko", "stranger"))
    # The shell's stack is older than the policy, or in the place of one that was. Forty more
    # tasks use up those.
    steps = f"""try return act stranger in_core 0; try old act stranger shadow {SHADOW_DISTANCE}
        for n in $(seq 40); do sleep 1000 & done; try new act stranger shadow {SHADOW_DISTANCE}"""
    run = boot(f"{ACTIONS}; insmod {module}; bulkheadctl enforce; {steps}", [module], mode="audit")
    for name, kind in (("return", "return"), ("old", "write"), ("new", "write")):
        outcome, records = run.attempts[name]
        seen = [(r["kind"], r["compartment"], r["denied"]) for r in records]
        assert (outcome, seen) == ("failed", [(kind, "core", True)]), name
    audited = boot(f"{ACTIONS}; insmod {module}; {steps}", [module], mode="audit")
    assert [outcome for outcome, _ in audited.attempts.values()] == ["done"] * 3
    script = f"{ACTIONS}; modprobe returner; try return act returner in_core 0"
    assert "return done" in without_monitor(script)


def test_lkdtm_cannot_redirect_a_return(boot):
    script = "modprobe lkdtm cpoint_name=DIRECT cpoint_type=CFI_BACKWARD; dmesg"
    run = boot(script)
    # It expects its first attempt to work anywhere, and gives up if that has found the right word
    # and changed it in vain.
    assert "stack return address manipulation failed" in run.output
    assert "redirected" not in run.output and "mismatch" not in run.output
    assert [(r["kind"], r["compartment"], r["denied"]) for r in run.log] == [
        ("return", "lkdtm", True)
    ]
    assert "stack return address was redirected" in without_monitor(script)
    audited = boot(script, mode="audit")
    assert "stack return address was redirected" in audited.output


@pytest.mark.optional
@pytest.mark.returns
def test_later_tasks_take_the_shadows_of_earlier_ones(guarded_core_kernel, tmp_path):
    script = """for round in 1 2 3 4; do
            for n in $(seq 30); do sleep 1000 & tasks="$tasks $!"; done
            grep bulkhead_alloc_stack /proc/vmallocinfo | cut -c1-18
            kill $tasks; wait; tasks=; sleep 1
        done; bulkheadctl check >/dev/null"""
    run = guests.run(
        guarded_core_kernel, tmp_path, f"echo 1 >/proc/sys/kernel/kptr_restrict; {script}"
    )
    assert run.trouble == NO_TROUBLE, run.output
    # Some forty were there before, and they grow by 64.
    assert 60 < len(set(run.output.split())) <= 128


def test_nmis_may_come_while_the_shadow_is_written(boot):
    script = """echo 0 >/proc/sys/kernel/printk; modprobe returner
        until [ $(awk '/NMI/ { print $2 }' /proc/interrupts) -gt 1000 ]; do
            echo 20000 >/sys/module/returner/parameters/alternate || exit
        done
        ! dmesg | grep -E 'BUG|WARNING|Oops'"""
    run = boot(script, cpus=1, nmis_per_second=300)
    assert run.trouble == NO_TROUBLE, run.output
