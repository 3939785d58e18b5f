"""Linux with Debian's own configuration, under `enforce` with the generated policy."""

import json
import re
import subprocess
from collections import Counter

import pytest

import debian_machine
import drivers
import guests
from bulkhead_kernel import kconfig
from guests import BLOB, NO_TROUBLE, ROOT

pytestmark = [pytest.mark.optional, pytest.mark.debian]

TRACING = "mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing"


@pytest.fixture
def boot(debian_kernel, tmp_path):
    def run(script, added=(), **options):
        options = {"mode": "off", "kernel_arguments": ["bulkhead=enforce"]} | options
        return guests.run(debian_kernel, tmp_path, script, added, seconds=1200, **options)

    return run


def test_no_option_is_turned_off(debian_kernel):
    plain, ours = (kconfig.read([f / ".config"]) for f in (ROOT / "build/debian", debian_kernel))
    assert {name for name in plain if ours.get(name) != plain[name]} == set()
    for name in ("XEN_PV", "KPROBES", "BPF_JIT", "HIBERNATION", "KEXEC", "KFENCE", "MODVERSIONS"):
        assert ours[f"CONFIG_{name}"] == "y"


def test_the_demos_workloads(boot):
    run = boot(f"sh {ROOT}/tests/workloads/run.sh network file_systems && bulkheadctl check")
    assert run.trouble == NO_TROUBLE, run.output


@pytest.mark.parametrize("name", drivers.SAMPLE)
def test_the_sample_of_drivers(debian_kernel, name, tmp_path):
    run = drivers.run(debian_kernel, name, tmp_path, seconds=1200)
    assert run.trouble == NO_TROUBLE, run.output


def test_a_preemptible_kernel_keeps_its_quick_twins(boot):
    script = """set -e; modprobe -a brd ext4; /usr/sbin/mke2fs -q -t ext2 /dev/ram0; mkdir -p /mnt
        mount -t ext4 /dev/ram0 /mnt; dd if=/dev/zero of=/mnt/file bs=4k count=256
        bulkheadctl stats"""
    run = boot(script)
    assert run.trouble == NO_TROUBLE, run.output
    rows = map(json.loads, re.findall(r'(?m)^{"kind": "call".*', run.output))
    calls = Counter({row["function"]: row["count"] for row in rows if row["target"] != "brd"})
    rare = ("__SCT__might_resched", "__cond_resched", "_raw_write_unlock")
    assert calls["ext4_write_begin"] + calls["ext4_da_write_begin"] == 256
    assert sum(calls[name] for name in rare) < 256


def test_tracers_see_the_core_and_modules(boot):
    script = f"""set -e; modprobe -a dummy brd ext4; {TRACING}
        ip link add d0 type dummy; ip addr add 10.9.0.1/24 dev d0; ip link set d0 up
        send() {{ ping -c1 -W1 10.9.0.2 >/dev/null || true; cat trace; echo >trace; }}
        echo 'dummy_xmit* icmp_out_count consume_skb' >set_ftrace_filter
        for tracer in function function_graph; do echo $tracer >current_tracer; send; done
        echo nop >current_tracer
        echo 'p:in_core icmp_out_count' >>kprobe_events
        echo 'r:from_core icmp_out_count' >>kprobe_events
        echo 'p:in_module dummy:dummy_xmit.gated' >>kprobe_events
        echo 1 >events/kprobes/enable; echo 1 >events/ext4/enable; send
        /usr/sbin/mke2fs -q -t ext2 /dev/ram0; mkdir -p /mnt; mount -t ext4 /dev/ram0 /mnt
        touch /mnt/file; cat trace; echo 0 >events/enable; bulkheadctl check"""
    run = boot(script)
    assert run.trouble == NO_TROUBLE, run.output
    seen = (r"dummy_xmit\S* <-", "icmp_out_count <-", r"icmp_out_count\(\)", "in_core:")
    for pattern in (*seen, "from_core:", "in_module:", "ext4_allocate_inode: dev 1,0"):
        assert re.search(pattern, run.output), pattern


def test_the_machine_suspends_and_goes_on(boot):
    # QEMU's clock wakes no kernel from idle, so Linux's test mode turns back just before that.
    script = f"""set -e; modprobe e1000; ip link set eth0 up
        echo platform >/sys/power/pm_test; echo mem >/sys/power/state
        ip link set eth0 down; sh {ROOT}/demo/traffic.sh; bulkheadctl check"""
    run = boot(script)
    assert (run.status, run.log) == (0, []), run.output
    assert "suspend entry (s2idle)" in run.console and "suspend exit" in run.console


def test_what_is_ruled_out_fails_at_its_use(boot):
    script = f"""{TRACING}; . {ROOT}/tests/guest/missed_write.sh
        set_to() {{ echo $1 >$2; }}
        says grep -qw disk /sys/power/state
        says set_to mmiotrace current_tracer; echo nop >current_tracer
        says set_to 100 /sys/module/kfence/parameters/sample_interval"""
    for mode, outcome in (("off", "done"), ("enforce", "failed")):
        run = boot(script, kernel_arguments=[f"bulkhead={mode}"])
        assert re.findall(r"(?m) (done|failed)$", run.output) == [outcome] * 3
    assert re.findall("rules out (mmiotrace|KFENCE)", run.console) == ["mmiotrace", "KFENCE"]


def test_under_lockdown_nobody_loosens_the_policy(boot):
    script = f"""mount -t securityfs none /sys/kernel/security
        bulkheadctl audit dummy && bulkheadctl resume veth || exit
        echo integrity >/sys/kernel/security/lockdown
        ! bulkheadctl audit veth && ! bulkheadctl resume veth && ! bulkheadctl load {BLOB} &&
        bulkheadctl enforce dummy"""
    run = boot(script)
    assert (run.status, run.output.count("under lockdown")) == (0, 3)


def test_zram_keeps_its_data_in_the_cores_pages_while_linux_moves_them(boot):
    script = """set -e; modprobe zram; echo 16M >/sys/block/zram0/disksize
        seq 1500000 | dd of=data bs=1M count=8 iflag=fullblock
        dd if=data of=/dev/zram0 bs=1M oflag=direct; echo 1 >/proc/sys/vm/compact_memory
        dd if=data of=/dev/zram0 bs=1M skip=1 oflag=direct
        dd if=/dev/zram0 bs=1M count=7 iflag=direct | cmp - data 0 1048576"""
    run = boot(script)
    assert run.trouble == NO_TROUBLE, run.output


def test_one_of_debians_own_modules_works_after_one_audit(cli, boot, tmp_path):
    module, blob, policy = tmp_path / "nlmon.ko", tmp_path / "blob", tmp_path / "policy.json"
    rules, log = tmp_path / "rules.toml", tmp_path / "learned.log"
    packed = debian_machine.image() / "modules/drivers/net/nlmon.ko.xz"
    module.write_bytes(subprocess.check_output(["xzcat", packed]))
    run = boot(f"insmod {module}", [module])
    assert run.status and "the policy does not know this module" in run.console

    def work(mode):
        cli.ok("analyze", ROOT / "build/debian", module, "--rules", rules, "-o", policy)
        cli.ok("generate", policy, "--format", "blob", "-o", blob)
        script = f"""set -e; bulkheadctl load {blob} --mode {mode}; insmod {module}
            /usr/sbin/ip link add n0 type nlmon; /usr/sbin/ip link set n0 up; /usr/sbin/ip addr
            test $(cat /sys/class/net/n0/statistics/rx_packets) -gt 0; bulkheadctl stats
            /usr/sbin/ip link del n0; rmmod nlmon"""
        return boot(script, [module, blob], kernel_arguments=[])

    rules.touch()
    audited = work("audit")
    assert audited.status == 0 and audited.log, audited.output
    log.write_text("".join(f"{json.dumps(record)}\n" for record in audited.log))
    rules.write_text(cli.ok("learn", policy, log))
    enforced = work("enforce")
    assert enforced.trouble == NO_TROUBLE, enforced.output
    assert enforced.counters["nlmon"]["calls"]
