"""Kbuild folders that `bulkhead kernel build` did not make, so that their IR has to be made."""

import os
import re
import shutil
import subprocess

import pytest

import bulkhead
import judges
from loopback_cluster import Loopback

CORE_FILES = ["lib/string.o", "net/ethernet/eth.o", "arch/x86/lib/memcpy_64.o"]
MODULES = ["drivers/net/dummy", "net/netfilter/nfnetlink"]
OUTSIDE = """
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
static void __exit stop(void) { nfnl_lock(0); }
module_exit(stop);
static int __init start(void) { init_net.loopback_dev->mtu = 1280; return !rtnl_trylock(); }
module_init(start);
MODULE_LICENSE("GPL");
"""


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def small_build(demo_kernel, tmp_path):
    """The demo's folder, with a vmlinux.a and a modules.order that list only a few files."""
    folder = tmp_path / "my build"
    shutil.copytree(demo_kernel, folder, symlinks=True, copy_function=os.symlink)
    for name in ("vmlinux.a", "modules.order"):
        (folder / name).unlink()
    subprocess.run(["llvm-ar-19", "cDPrST", "vmlinux.a", *CORE_FILES], cwd=folder, check=True)
    (folder / "modules.order").write_text("".join(f"{name}.ko\n" for name in MODULES))
    return folder


def test_repeating_the_recorded_commands_gives_the_same_policy_and_changes_nothing(small_build):
    saved = bulkhead.analyze(small_build)
    assert [row["name"] for row in saved.query("compartments")] == ["core", "dummy", "nfnetlink"]
    for path in small_build.rglob(".*.bc"):
        path.unlink()
    before = snapshot(small_build)
    assert bulkhead.analyze(small_build, cache=False) == saved
    assert snapshot(small_build) == before


def test_a_cluster_compiles_from_the_files_that_it_is_sent(small_build, tmp_path):
    saved = bulkhead.analyze(small_build)
    for path in small_build.rglob(".*.bc"):
        path.unlink()
    with Loopback(tmp_path) as cluster:
        moved = small_build.rename(cluster.private / "my build")
        cluster.add_workers(1)
        assert bulkhead.analyze(moved, scheduler=cluster.address, cache=False) == saved


def test_a_gcc_build_gets_the_command_that_fixes_it(cli, small_build, tmp_path):
    record = small_build / "lib/.string.o.cmd"
    text = re.sub(r":= \S*clang ", ":= gcc ", record.read_text(), count=1)
    record.unlink()
    record.write_text(re.sub(r"-fpass-plugin=\S+", "", text))
    for command in ("analyze", "capture"):
        message = cli.refuses(command, small_build, "-o", tmp_path / "out")
        assert "built with GCC" in message
        assert "make LLVM=-19" in message


def test_an_external_module(cli, demo_kernel, demo_policy, tmp_path):
    (folder := tmp_path / "outside").mkdir()
    (folder / "Kbuild").write_text("obj-m := my-module.o\n")
    (folder / "my-module.c").write_text(OUTSIDE)
    make = ["make", "-C", demo_kernel, f"M={folder}", "LLVM=-19", "modules"]
    subprocess.run(make, check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    cli.ok("capture", folder, "-o", tmp_path / "capture")
    policy = bulkhead.analyze(tmp_path / "capture")
    assert policy == bulkhead.analyze(folder)
    assert judges.ungated_imports(folder, policy)[0] == []
    assert [(w["object"], w["field"]) for w in policy.query("writes", source="my-module")] == [
        ("struct net_device", "mtu")
    ]

    cli.ok("analyze", tmp_path / "capture", "--base", demo_policy, "-o", tmp_path / "more.json")
    base, more = bulkhead.load(demo_policy), bulkhead.load(tmp_path / "more.json")
    others = [row for row in more.query("gates") if "my_module" not in row.values()]
    assert others == base.query("gates")
    # What it calls follows it into its home.
    added = [row for row in more.query("spaces") if row not in base.query("spaces")]
    assert len(more.query("spaces")) == len(base.query("spaces")) + len(added)
    assert [row["compartment"] for row in added if row["home"]] == ["my_module"]
    assert len({row["space"] for row in added}) == 1
    assert judges.ungated_imports(folder, more)[0] == []
    assert more.query("gates", source="my_module", object="nfnl_lock")[0]["target"] == "nfnetlink"
    assert more.query("writes", source="my_module")[0]["mode"] == "share"
    cli.ok("generate", tmp_path / "more.json", "--format", "blob", "-o", tmp_path / "blob")
