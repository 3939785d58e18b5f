"""`scan` and `rewrite` on the demo kernel, judged by a plain byte search and by objdump."""

import json
import subprocess

import pytest

import guests
import stray_bytes

pytestmark = pytest.mark.kernel


def test_scan_agrees_with_a_byte_search_and_objdump(cli, demo_kernel):
    rows = json.loads(cli("scan", demo_kernel, "--json").stdout)
    assert sum(not row["intended"] for row in rows) > 100
    assert all(row["confirmed"] for row in rows)
    for path in (demo_kernel / "vmlinux", *demo_kernel.rglob("*.ko")):
        own = [row for row in rows if row["file"] == str(path)]
        found = {(row["section"], row["offset"], row["instruction"]) for row in own}
        intended = {(row["section"], row["offset"]) for row in own if row["intended"]}
        assert found == stray_bytes.searched(path)
        assert intended == (stray_bytes.listed(path) if found else set())


def test_vmlinux_keeps_only_its_intended_hits_and_all_that_kaslr_adjusts(
    cli, demo_kernel, tmp_path
):
    old, new = demo_kernel / "vmlinux", tmp_path / "vmlinux"
    cli.ok("rewrite", old, "-o", new)
    assert {place[:2] for place in stray_bytes.searched(new)} == stray_bytes.listed(old)
    relocs = demo_kernel / "arch/x86/tools/relocs"
    before, after = (subprocess.check_output([relocs, path]) for path in (old, new))
    assert len(before) == len(after)
    assert before != after


def test_a_vmlinux_without_its_relocations_is_refused(cli, demo_kernel, tmp_path):
    strip = ["llvm-objcopy-19", "-g", "-R", ".rela*", demo_kernel / "vmlinux", tmp_path / "vmlinux"]
    subprocess.run(strip, check=True)
    assert "have been stripped" in cli.refuses("scan", "--latent", tmp_path / "vmlinux")


def test_a_kernel_with_the_monitor_has_only_intended_hits(cli, enforcing_kernel):
    assert cli("scan", enforcing_kernel, "--unintended", "--latent").returncode == 0
    for path in (enforcing_kernel / "vmlinux", *enforcing_kernel.rglob("*.ko")):
        found = {place[:2] for place in stray_bytes.searched(path)}
        assert found == (stray_bytes.listed(path) if found else set())


def test_no_constant_that_varies_between_boots_is_written_into_code(enforcing_kernel):
    at = guests.symbols(enforcing_kernel)
    kinds = (name.removeprefix("__start") for name in at if name.startswith("__start_runtime_"))
    used = {kind for kind in kinds if at[f"__stop{kind}"] > at[f"__start{kind}"]}
    # Neither of this one's values has a byte 0f.
    assert used == {"_runtime_ptr_USER_PTR_MAX"}
