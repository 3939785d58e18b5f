import shutil
import subprocess
import tarfile

import pytest

from bulkhead_kernel import source
from bulkhead_kernel.build import IMAGE, read_recipe
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm

HELLO = """
#include <linux/module.h>
static int __init hello_init(void) { pr_info("hello from outside the tree\\n"); return 0; }
module_init(hello_init);
MODULE_LICENSE("GPL");
"""


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Enough of a source tree to pass for one, and a cache of the test's own."""
    monkeypatch.setenv("BULKHEAD_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "my linux"
    for name in ("arch/x86", ".git"):
        (folder / name).mkdir(parents=True)
    for name in ("Kbuild", "Kconfig"):
        (folder / name).write_text(name)
    return folder


def pack(folder, path):
    with tarfile.open(path, "w:xz") as archive:
        archive.add(folder, "linux-0.1")
    return path


def module(folder, code=HELLO, kbuild="obj-m := hello.o\n"):
    folder.mkdir()
    (folder / "Kbuild").write_text(kbuild)
    (folder / "hello.c").write_text(code)
    return folder


def test_bad_inputs_are_refused_before_any_work(tree, tmp_path):
    out = tmp_path / "out"
    for arguments, message in [
        ((tmp_path / "absent", out), "absent: no such file"),
        ((tree / "arch", out), "arch: not a Linux source tree"),
        ((tree, out, [tmp_path / "absent"]), "absent: No such file"),
        ((tree, out, [tree / "Kbuild"]), "Kbuild:1: 'Kbuild' is not an option"),
        ((tree, out, [], [tree / "arch"]), "arch: has no Kbuild or Makefile"),
        ((tree, tree), "holds files that this command did not write"),
        ((tree, tree / "Kbuild"), "is a file"),
    ]:
        with pytest.raises(BulkheadError, match=message):
            read_recipe(*arguments)
    assert list(tmp_path.iterdir()) == [tree]


def test_a_tree_configured_in_place_is_refused(tree, tmp_path):
    (tree / ".config").touch()
    with pytest.raises(BulkheadError, match="configured in place"):
        read_recipe(tree, tmp_path / "out")


def test_a_cache_that_kbuild_cannot_work_in_is_refused(tree, tmp_path, monkeypatch):
    monkeypatch.setenv("BULKHEAD_CACHE", str(tmp_path / "a b"))
    with pytest.raises(BulkheadError, match="Set BULKHEAD_CACHE"):
        read_recipe(tree, tmp_path / "out")


def test_only_a_whole_linux_tarball_is_unpacked(tree, tmp_path):
    good = pack(tree, tmp_path / "good.tar.xz")
    (tmp_path / "cut.tar.xz").write_bytes(good.read_bytes()[:-60])
    for path, message in [
        (tmp_path / "cut.tar.xz", "cannot unpack"),
        (pack(tree / "arch", tmp_path / "other.tar.xz"), "holds no Linux source"),
    ]:
        with pytest.raises(BulkheadError, match=f"{path}: {message}"):
            source.unpack(path, "key")
        assert not cache.is_complete("sources", "key")
    assert (source.unpack(good, "key") / "Kconfig").read_text() == "Kconfig"


def test_an_overlay_follows_the_tree(tree, tmp_path):
    source.overlay(tree, tmp_path / "mirror")
    (tree / "Kconfig").unlink()
    mirror = source.overlay(tree, tmp_path / "mirror")
    assert sorted(path.name for path in mirror.iterdir()) == ["Kbuild", "arch"]
    assert (mirror / "Kbuild").samefile(tree / "Kbuild")


@pytest.mark.kernel
def test_the_demo_has_its_modules_and_their_unoptimised_ir(demo_kernel):
    assert (demo_kernel / IMAGE).is_file()
    assert len(list(demo_kernel.rglob("*.ko"))) == 79

    def defined(name):
        command = [llvm.find().tool("llvm-nm"), "-jU", demo_kernel / "drivers/net" / name]
        return set(subprocess.check_output(command, text=True).split())

    assert "dummy_xmit" in defined(".dummy.o.bc") & defined("dummy.o")
    assert "eth_random_addr" in defined(".dummy.o.bc") - defined("dummy.o")


@pytest.mark.kernel
def test_a_second_build_leaves_the_folder_alone(cli, demo_build_arguments, demo_kernel):
    before = demo_kernel.stat().st_ino, (demo_kernel / "vmlinux").stat().st_ctime_ns
    cli.ok(*demo_build_arguments, "-o", demo_kernel)
    assert (demo_kernel.stat().st_ino, (demo_kernel / "vmlinux").stat().st_ctime_ns) == before


@pytest.mark.kernel
def test_an_out_of_tree_module_is_built_and_loads(cli, demo_build_arguments, tmp_path):
    folder, out = module(tmp_path / "my module"), tmp_path / "my, kernel"
    cli.ok(*demo_build_arguments, "--module", folder, "-o", out)
    assert sorted(path.name for path in folder.iterdir()) == ["Kbuild", "hello.c"]
    assert (out / "extra/0/.hello.o.bc").is_file()
    log = cli.ok("vm", out, "--", "sh", "-c", "modprobe hello && dmesg")
    assert "hello from outside the tree" in log
    shutil.rmtree(out)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("broken", "message"),
    [({"code": "int x = nonsense;"}, "hello.c:1:9: error"), ({"kbuild": ""}, "built no module")],
)
def test_a_broken_module_is_explained(broken, message, cli, demo_build_arguments, tmp_path):
    folder = module(tmp_path / "module", **broken)
    assert message in cli.refuses(*demo_build_arguments, "--module", folder, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
