"""The monitor in a guest with two CPUs, under the generated policy and no rules."""

import re
import zlib

import pytest
from msgspec.structs import replace

from bulkhead_generators import blob
from bulkhead_policy import model, storage
from guests import BLOB, IS_PKU, NO_TROUBLE, ROOT, SETPRIV, renamed


@pytest.mark.parametrize("nmis", [0, 500])
def test_real_modules_carry_traffic_with_no_denial(boot, nmis):
    # Only the first CPU takes NMIs. Linux prints three lines for each, so the console is off, and
    # the kernel's taint tells of a warning.
    script = f"taskset {1 if nmis else 3} sh {ROOT}/demo/traffic.sh"
    script += " && echo stray NMIs: $(dmesg | grep -c 'NMI received for unknown')"
    script += " && echo taint $(cat /proc/sys/kernel/tainted)"
    script += " && modprobe -a dummy nf_tables && bulkheadctl status"
    arguments = ["loglevel=0"] if nmis else []
    run = boot(f"{script} && bulkheadctl stats", nmis_per_second=nmis, kernel_arguments=arguments)
    assert run.trouble == NO_TROUBLE, run.output
    assert "3 packets received" in run.output
    assert "fetched 300000 bytes over TCP, unchanged" in run.output
    assert "taint 0\nmode: enforce" in run.output
    # Linux prints ten, and then limits their rate.
    assert (int(re.search(r"stray NMIs: (\d+)", run.output)[1]) >= 10) == bool(nmis)
    modules = ("dummy", "ipv6", "nfnetlink", "nf_tables")
    assert len({run.compartments[name] for name in modules}) == len(modules)
    counted = run.counters
    assert all(counted[name]["calls"] for name in modules)
    assert counted["ipv6"]["interrupts"]


def test_a_module_uses_the_cores_ordinary_services_with_no_denial(boot):
    run = boot(
        "modprobe idioms level=3 label=first word=w && cd /sys/module/idioms/parameters"
        " && echo go 20000 >/proc/idioms && echo go 300000 >/proc/idioms && echo 4 >level"
        " && printf second >label && cat /proc/idioms /dev/idioms && rmmod idioms"
    )
    assert run.trouble == NO_TROUBLE
    assert run.output == "idioms: 320002 4 second w\n320002\n"


def test_a_module_lends_its_stack_its_buffers_and_pooled_pages_with_no_denial(boot):
    run = boot(
        "modprobe lender && cd /sys/module/lender/parameters && echo 200 >waiter && echo 9 >pool"
        " && echo 5 >scatter && echo 17 >scatter && echo 3 >managed && echo 300 >managed",
        seconds=120,
    )
    assert run.trouble == NO_TROUBLE, run.output


def test_a_backtrace_crosses_the_private_stack_and_the_module_goes_on(boot):
    run = boot("modprobe victim && echo 1 >/sys/module/victim/parameters/warn && rmmod victim")
    assert (run.status, run.log) == (0, [])
    trace = re.findall(r"^ ([\w.]+)\+0x", run.console.partition("Call Trace:")[2], re.MULTILINE)
    inside, outside = trace.index("set_warn.gated"), trace.index("param_attr_store")
    assert inside < outside < trace.index("do_syscall_64")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cpu": "max,-pku"}, "this CPU has no user protection keys")
        if IS_PKU
        else ({"cpu": "max,-pks"}, "this CPU has no supervisor protection keys"),
        ({"kernel_arguments": ["bulkhead=off"]}, "booted with bulkhead=off"),
    ],
)
def test_without_the_monitor_the_kernel_works_and_load_says_why_not(boot, options, cause):
    run = boot(
        f"bulkheadctl load {BLOB} 2>&1; echo $?; sh {ROOT}/demo/traffic.sh", mode="off", **options
    )
    assert re.search(f"{cause}.*\n2\n", run.output)
    # Only the second was asked for.
    said = [line for line in run.trouble[2] if re.search(f"{cause}.*no policy can load", line)]
    assert (run.trouble, len(said)) == ((0, [], said), "cpu" in options)


def test_a_policy_loads_though_an_address_from_booting_spells_an_instruction(boot):
    # A small dentry table lies just below the end of RAM, and Linux would put its address in code.
    end, mov_to_cr = 0x24000000, b"\x0f\x22"
    wanted = int.from_bytes(b"\x00\x80" + mov_to_cr, "little")
    for _ in range(4):
        arguments = ["nokaslr", "memblock=debug", "dhash_entries=1024", f"mem={end}"]
        run = boot("bulkheadctl check", kernel_arguments=arguments, qemu_arguments=["-m", "1024"])
        table = int(re.search(r"reserve: \[(\w+).*\nDentry", run.console)[1], 16)
        if table.to_bytes(4, "little").endswith(mov_to_cr):
            break
        end += (wanted - table) & -4096
    assert (table >> 16, run.trouble) == (wanted >> 16, NO_TROUBLE)


def test_a_module_loads_where_the_policy_checks_what_sort_calls(boot, guest_policy, tmp_path):
    """The monitor sorts a module's tables with Linux's `sort`, and no row has its comparator."""
    policy = storage.load(guest_policy)
    (cores,) = (r for r in policy.core_pointers if (r.object, r.field) == ("struct wrapper", "cmp"))
    # Any module that sorts would give it this row.
    place = (cores.object, cores.file, cores.field, cores.offset)
    row = model.Pointer(*place, ("core",), ("core",), cores.targets, policy.pointers[0].evidence)
    others = tuple(r for r in policy.core_pointers if r != cores)
    checked = replace(policy, pointers=(*policy.pointers, row), core_pointers=others)
    (tmp_path / "blob").write_bytes(blob.render(checked))
    run = boot(f"bulkheadctl load {tmp_path}/blob && modprobe ipv6", [tmp_path / "blob"])
    assert run.trouble == NO_TROUBLE, run.output


def test_a_failed_load_changes_nothing_and_the_mode_only_tightens(boot, enforcing_kernel, tmp_path):
    good = (enforcing_kernel / "bulkhead/policy.blob").read_bytes()
    body = bytes(32) + good[48:]
    (tmp_path / "other").write_bytes(good[:12] + zlib.crc32(body).to_bytes(4, "little") + body)
    (tmp_path / "cut").write_bytes(good[:-8])
    steps = [
        ("bulkheadctl enforce", "no policy is loaded"),
        (f"bulkheadctl load {tmp_path}/cut", "not a valid policy blob"),
        (f"bulkheadctl load {tmp_path}/other", "made for another kernel build"),
        (f"modprobe dummy; bulkheadctl load {BLOB}", "before any module; unload dummy"),
        ("rmmod dummy; bulkheadctl status", "mode: off"),
        (f"bulkheadctl load {BLOB}; bulkheadctl status", "mode: audit"),
        ("bulkheadctl enforce; modprobe dummy; bulkheadctl status", "mode: enforce"),
        (f"bulkheadctl load {BLOB} --mode audit", "no way back from enforce"),
    ]
    run = boot("; echo NEXT; ".join(f"({c}) 2>&1" for c, _ in steps), [tmp_path], mode="off")
    for said, (_, expected) in zip(run.output.split("NEXT"), steps, strict=True):
        assert expected in said


def test_root_without_cap_sys_admin_changes_no_mode(boot):
    steps = [
        f"{prefix} bulkheadctl {command} 2>&1; bulkheadctl status"
        for command in (f"load {BLOB}", "enforce")
        for prefix in (f"{SETPRIV} --bounding-set -sys_admin", SETPRIV)
    ]
    run = boot("; ".join(steps), [SETPRIV], mode="off")
    said = re.findall(r"CAP_SYS_ADMIN|(?<=^mode: )\w+", run.output, re.MULTILINE)
    assert said == ["CAP_SYS_ADMIN", "off", "audit", "CAP_SYS_ADMIN", "audit", "enforce"]


def test_a_module_that_the_policy_cannot_confine(boot, enforcing_kernel, demo_kernel, tmp_path):
    (tmp_path / "other.ko").write_bytes(renamed(enforcing_kernel / "drivers/net/dummy.ko", "other"))
    script = (
        f"insmod {tmp_path}/other.ko && bulkheadctl status && rmmod other && bulkheadctl enforce"
        f" && ! insmod {tmp_path}/other.ko"
    )
    run = boot(script, [tmp_path], mode="audit")
    assert (run.status, "unconfined module: other" in run.output) == (0, True)
    assert [(r["kind"], r["object"], r["denied"]) for r in run.log] == [
        ("load", "other", False),
        ("load", "other", True),
    ]


def test_a_policy_for_another_build_is_not_built_in(cli, demo_build_arguments, tmp_path):
    policy = ROOT / "notebooks/examples/policy.json"
    message = cli.refuses(*demo_build_arguments, "--policy", policy, "-o", tmp_path / "out")
    assert f"{policy}: was made for another build" in message
