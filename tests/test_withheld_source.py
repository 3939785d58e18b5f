"""Modules without their source run under `enforce`, after audit and `learn`."""

import re

import pytest

import guests
from guests import NO_TROUBLE, ROOT

# Under new names of the same length, the policy has no IR for them.
RENAMED = {
    "drivers/net/dummy.ko": (b"dummy", b"other"),
    "extra/0/idioms.ko": (b"idioms", b"hidden"),
}
WORKLOAD = """
modprobe ipv6 && insmod other.ko && insmod hidden.ko level=3 label={label} word={word}
/usr/sbin/ip link add {link} up type other && /usr/sbin/ip address add 10.3.0.1/24 dev {link}
ping -c 2 -i 0.2 -W 1 -s {payload} 10.3.0.2 >/dev/null || true
echo "sent $(cat /sys/class/net/{link}/statistics/tx_packets)"
echo {verb} {small} >/proc/hidden && echo {verb} {large} >/proc/hidden
cat /proc/hidden /dev/hidden
bulkheadctl status && bulkheadctl stats && rmmod other hidden
"""
AUDITED = {
    "label": "first",
    "word": "w",
    "link": "d0",
    "payload": 56,
    "verb": "go",
    "small": 20000,
    "large": 300000,
}
#: The same paths through the code, on which the core writes more of the module's arrays and stack.
LATER = {
    "label": "another-label",
    "word": "fifteen-letters",
    "link": "another-link7",
    "payload": 1200,
    "verb": "proceed",
    "small": 17001,
    "large": 1000003,
}


@pytest.fixture(scope="module")
def folder(enforcing_kernel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("withheld")
    # These are from the plain build, so no compiler pass of ours has changed them.
    for path, (old, new) in RENAMED.items():
        content = (ROOT / "build/guest" / path).read_bytes()
        (folder / f"{new.decode()}.ko").write_bytes(content.replace(old, new))
    (folder / "rules.toml").touch()
    return folder


def derive(cli, folder):
    inputs = ("--backend", guests.BACKEND, ROOT / "build/guest", *sorted(folder.glob("*.ko")))
    cli.ok("analyze", *inputs, "--rules", folder / "rules.toml", "-o", folder / "policy.json")
    cli.ok("generate", folder / "policy.json", "--format", "blob", "-o", folder / "blob")


def run(boot, folder, mode, work, more=""):
    load = f"cd {folder} && bulkheadctl load blob --mode {mode}"
    return boot(f"set -e; {load}{WORKLOAD.format(**work)}{more}", [folder], mode="off")


@pytest.fixture(scope="module")
def learned(cli, boot, folder):
    """The folder, whose blob has the rules from one audit."""
    derive(cli, folder)
    audited = run(boot, folder, "audit", AUDITED, "bulkheadctl log | sed 's/^/log /'")
    assert audited.status == 0, audited.output
    # Nothing is known of their writes, so at first none is allowed.
    assert {"other", "hidden"} <= {record["compartment"] for record in audited.log}
    # Rules for the logged bytes alone would not hold a longer word.
    assert 0 < sum(r["size"] for r in audited.log if r["object"] == "word") < len(LATER["word"])
    records = re.findall(r"^log (.*\n)", audited.output, re.MULTILINE)
    (folder / "log").write_text("".join(records))
    (folder / "rules.toml").write_text(cli.ok("learn", folder / "policy.json", folder / "log"))
    derive(cli, folder)
    return folder


@pytest.mark.parametrize("work", [AUDITED, LATER], ids=["the same", "other sizes and names"])
def test_audit_then_learn_then_enforce(work, boot, learned):
    enforced = run(boot, learned, "enforce", work)
    assert enforced.trouble == NO_TROUBLE, enforced.output
    total = work["small"] + work["large"] + 2
    said = rf"^sent [1-9]\d*\nhidden: {total} 3 {work['label']} {work['word']}\n{total}$"
    assert re.search(said, enforced.output, re.MULTILINE)
    assert "unconfined" not in enforced.output
    assert all(enforced.counters[name]["calls"] > 10 for name in ("other", "hidden"))
