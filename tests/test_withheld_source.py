"""Modules without their source run under `enforce`, after audit and `learn`."""

import re

import pytest

from guests import NO_TROUBLE, ROOT

# Under new names of the same length, the policy has no IR for them.
RENAMED = {
    "drivers/net/dummy.ko": (b"dummy", b"other"),
    "extra/0/idioms.ko": (b"idioms", b"hidden"),
}
WORKLOAD = """
modprobe ipv6 && insmod other.ko && insmod hidden.ko level=3 label=first word=w
/usr/sbin/ip link add d0 up type other && /usr/sbin/ip address add 10.3.0.1/24 dev d0
ping -c 2 -i 0.2 -W 1 10.3.0.2 >/dev/null || true
echo "sent $(cat /sys/class/net/d0/statistics/tx_packets)"
echo go 20000 >/proc/hidden && echo go 300000 >/proc/hidden && cat /proc/hidden /dev/hidden
bulkheadctl status && bulkheadctl stats && rmmod other hidden
"""


@pytest.fixture(scope="module")
def folder(enforcing_kernel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("withheld")
    # These are from the plain build, so no compiler pass of ours has changed them.
    for path, (old, new) in RENAMED.items():
        content = (ROOT / "build/guest" / path).read_bytes()
        (folder / f"{new.decode()}.ko").write_bytes(content.replace(old, new))
    (folder / "rules.toml").touch()
    return folder


def test_audit_then_learn_then_enforce(cli, boot, folder):
    policy, rules = folder / "policy.json", folder / "rules.toml"

    def derive():
        inputs = (ROOT / "build/guest", *sorted(folder.glob("*.ko")))
        cli.ok("analyze", *inputs, "--rules", rules, "-o", policy)
        cli.ok("generate", policy, "--format", "blob", "-o", folder / "blob")

    def run(mode, more=""):
        load = f"cd {folder} && bulkheadctl load blob --mode {mode}"
        return boot(f"set -e; {load}{WORKLOAD}{more}", [folder], mode="off")

    derive()
    audited = run("audit", "bulkheadctl log | sed 's/^/log /'")
    assert audited.status == 0, audited.output
    # Nothing is known of their writes, so at first none is allowed.
    assert {"other", "hidden"} <= {record["compartment"] for record in audited.log}
    records = re.findall(r"^log (.*\n)", audited.output, re.MULTILINE)
    (folder / "log").write_text("".join(records))
    rules.write_text(cli("learn", policy, folder / "log").stdout)

    derive()
    enforced = run("enforce")
    assert enforced.trouble == NO_TROUBLE, enforced.output
    assert re.search(r"^sent [1-9]\d*\nhidden: 320002 3 first w\n320002$", enforced.output, re.M)
    assert "unconfined" not in enforced.output
    assert all(enforced.counters[name]["calls"] > 10 for name in ("other", "hidden"))
