"""Kernels other than the demo. Each takes as long to build, so `make test-kernels` runs these."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import bulkhead
import guests
import judges

pytestmark = pytest.mark.optional

ROOT = Path(__file__).resolve().parent.parent
KERNELS = {"6.1": ("6.1", ["demo"]), "distribution": ("6.1", ["demo", "distribution"])}


@pytest.mark.parametrize("name", KERNELS)
def test_every_called_import_has_a_gate(cli, name):
    version, fragments = KERNELS[name]
    folder = ROOT / "build" / name
    options = [word for f in fragments for word in ("--config", ROOT / f"configs/{f}.config")]
    source = f"/usr/src/linux-source-{version}.tar.xz"
    cli.ok("kernel", "build", "--source", source, *options, "-o", folder)
    policy = bulkhead.analyze(folder)
    missing, total = judges.ungated_imports(folder, policy)
    assert (missing, total > 2500) == ([], True)
    counts = sum((Counter(row["measures"]) for row in policy.query("compartments")), Counter())
    assert counts["call_targets"] <= 10 * counts["resolved_calls"]
    assert "points-to" not in {spot["kind"] for spot in policy.query("blind-spots")}
    assert policy.query("gates", source="core", object="dummy_xmit")
    assert "len" in {
        row["field"] for row in policy.query("writes", source="ipv6", object="sk_buff")
    }
    if name == "distribution":
        config = (folder / ".config").read_text().split()
        for option in ("RETPOLINE", "PARAVIRT", "TRACEPOINTS", "PREEMPTION", "FORTIFY_SOURCE"):
            assert f"CONFIG_{option}=y" in config


def test_the_monitor_on_linux_6_1(cli, tmp_path):
    plain, enforcing = ROOT / "build/6.1-guest", ROOT / "build/6.1-enforcing"
    build = ("kernel", "build", "--source", "/usr/src/linux-source-6.1.tar.xz")
    build += ("--config", ROOT / "configs/demo.config", "--module", ROOT / "tests/guest")
    cli.ok(*build, "-o", plain)
    cli.ok("analyze", plain, "-o", tmp_path / "policy.json")
    cli.ok(*build, "--policy", tmp_path / "policy.json", "-o", enforcing)
    script = f"sh {ROOT}/tests/workloads/run.sh network file_systems && bulkheadctl check"
    run = guests.run(enforcing, tmp_path, script)
    assert run.trouble == guests.NO_TROUBLE, run.output
    for mode, outcome in (("off", "succeeded"), ("enforce", "was denied")):
        run = guests.run(enforcing, tmp_path, f"sh {ROOT}/demo/stray_write.sh", mode=mode)
        assert f"the stray write {outcome}" in run.output


def test_a_tree_that_was_built_in_place_with_plain_make_and_no_debug_info(tmp_path):
    subprocess.run(["tar", "xf", "/usr/src/linux-source-6.1.tar.xz"], cwd=tmp_path, check=True)
    tree = tmp_path / "linux-source-6.1"
    (tree / "wanted").write_text(
        "CONFIG_64BIT=y\nCONFIG_MODULES=y\nCONFIG_BLOCK=y\nCONFIG_EXT2_FS=m\n"
    )
    for target in (["allnoconfig", "KCONFIG_ALLCONFIG=wanted"], ["vmlinux", "modules"]):
        make = ["make", "-s", "LLVM=-19", f"-j{os.cpu_count()}", *target]
        subprocess.run(make, cwd=tree, check=True, env={"PATH": os.environ["PATH"]})
    policy = bulkhead.analyze(tree)
    missing, total = judges.ungated_imports(tree, policy)
    assert (missing, total > 100) == ([], True)
    assert policy.query("gates", source="core", object="ext2_lookup")
