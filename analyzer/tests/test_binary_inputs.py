"""A distribution's files: compressed modules, the kernel's image, the listings, and damage."""

import random
import shutil
import subprocess

import pytest

import bulkhead
from bulkhead_analyzer.binary import compression, image, module
from bulkhead_analyzer.binary.errors import Unreadable
from fake_modules import Modules, gates

pytestmark = pytest.mark.slow

BUS = "int attach(int (*f)(void)) { return f() + 1; } EXPORT(attach);"
DRIVER = """
int attach(int (*)(void)), probe(void), noop(void);
extern int jiffies;
static int run(void) { return probe() + jiffies; }
int (*spare)(void) = noop;
int f(void) { return attach(run); }
"""
CORE = """
int jiffies; EXPORT(jiffies);
int probe(void) { return 1; } EXPORT(probe);
int noop(void) { return 0; } EXPORT(noop);
"""
SYMVERS = (
    "0x1\tattach\tdrivers/my-bus\tEXPORT_SYMBOL\t\n0x2\tprobe\tvmlinux\tEXPORT_SYMBOL_GPL\tNS\n"
)


@pytest.fixture
def build(tmp_path):
    return Modules(tmp_path)


def spots(policy, kind):
    return [
        (s["compartment"], s["subject"]) for s in policy.query("blind-spots") if s["kind"] == kind
    ]


@pytest.mark.parametrize("packer", ["xz", "zstd --rm", "gzip"])
def test_compressed_and_signed_modules_give_the_same_policy(build, packer):
    paths = build(bus=BUS, driver=DRIVER)
    plain = bulkhead.analyze(paths)
    paths[0].write_bytes(paths[0].read_bytes() + b"~Module signature appended~\n")
    subprocess.run([*packer.split(), "-q", *paths], check=True)
    assert bulkhead.analyze(build.folder) == plain
    assert bulkhead.analyze(sorted(build.folder.glob("*.ko.*"), reverse=True)) == plain


@pytest.mark.parametrize("packer", ["xz", "zstd", "gzip"])
def test_a_stream_that_is_cut_short_or_too_large_is_refused(packer, monkeypatch):
    packed = subprocess.run([packer, "-c"], input=bytes(64 << 20), capture_output=True).stdout
    with pytest.raises(Unreadable, match="ends early"):
        compression.unpack(packed[:100])
    monkeypatch.setattr(compression, "MAX_BYTES", 16 << 20)
    with pytest.raises(Unreadable, match="the limit"):
        compression.unpack(packed)


@pytest.mark.parametrize("packer", [None, "xz", "zstd", "gzip"])
def test_the_image_says_what_the_core_exports_and_which_of_it_is_code(build, packer):
    policy = bulkhead.analyze([build.image(CORE, packer), *build(bus=BUS, driver=DRIVER)])
    assert gates(policy, target="core", switch=True) == [
        "bus>core:noop callback",
        "driver>core:probe call",
    ]
    assert policy.query("gates", object="probe")[0]["file"] == "vmlinux"
    assert {"probe", "noop"}.isdisjoint(subject for _, subject in spots(policy, "undefined"))
    assert ("driver", "__fentry__") in spots(policy, "undefined")


def test_an_image_that_cannot_be_read_is_named(build):
    with pytest.raises(
        bulkhead.BulkheadError, match=r"vmlinuz-6.1: .*none of gzip.*extract-vmlinux"
    ):
        bulkhead.analyze([build.image(CORE, "bzip2"), *build(bus=BUS)])


@pytest.mark.parametrize("text", [SYMVERS, "\ufeff" + SYMVERS.replace("\n", "\r\n")])
def test_symvers_names_the_owner_of_an_import_that_no_input_defines(build, tmp_path, text):
    (listing := tmp_path / "Module.symvers").write_bytes(text.encode())
    paths = build(driver=DRIVER, depends="my-bus")
    assert spots(bulkhead.analyze(paths), "left-out") == [("driver", "my_bus")]
    policy = bulkhead.analyze([*paths, listing])
    assert [gate for gate in gates(policy) if "my_bus" in gate] == [
        "driver>my_bus:attach call",
        "my_bus>driver:run callback",
    ]


def test_modules_dep_chooses_among_files_and_among_exporters(build, tmp_path):
    (updates := build.folder / "updates").mkdir()
    shutil.move(build(driver=DRIVER)[0], updates)
    build(a_bus=BUS, z_bus=BUS, driver="int old(void); int f(void) { return old(); }")
    listing = build.folder / "modules.dep"
    listing.write_text("updates/driver.ko: z_bus.ko\r\na_bus.ko:\nz_bus.ko:\n")
    policy = bulkhead.analyze(build.folder)
    assert gates(policy, source="driver", switch=True) == [
        "driver>core:probe call",
        "driver>z_bus:attach call",
    ]
    assert bulkhead.analyze(listing) == policy
    assert len(bulkhead.analyze([listing, build.folder / "a_bus.ko"]).query("compartments")) == 2


@pytest.mark.parametrize("name", ["Module.symvers", "modules.dep"])
def test_a_bad_listing_is_named_with_its_line(build, tmp_path, name):
    (tmp_path / name).write_text("\nsomething else\n")
    with pytest.raises(bulkhead.BulkheadError, match=f"{name}:2: not a "):
        bulkhead.analyze([tmp_path / name, *build(bus=BUS)])


def test_files_of_two_kernels_are_refused(build, tmp_path):
    shutil.move(build(release="5.10.0", bus=BUS)[0], tmp_path)
    build(bus=BUS)
    with pytest.raises(bulkhead.BulkheadError, match="one kernel at a time"):
        bulkhead.analyze(tmp_path)
    with pytest.raises(bulkhead.BulkheadError, match=r"5.10.0, but .*vmlinux is for Linux 6.1"):
        bulkhead.analyze([tmp_path / "bus.ko", build.image(CORE)])


DAMAGE = {
    "empty": lambda path, whole: path.write_bytes(b""),
    "cut": lambda path, whole: path.write_bytes(whole[: len(whole) // 2]),
    "text": lambda path, whole: path.write_text("404 Not Found"),
    "foreign": lambda path, whole: path.write_bytes(whole[:18] + b"\xb7" + whole[19:]),
    "dangling": lambda path, whole: path.symlink_to("nowhere"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_module_is_named_and_can_be_left_out(build, damage):
    paths = build(bus=BUS, driver=DRIVER)
    whole = bulkhead.analyze(paths)
    DAMAGE[damage](bad := build.folder / "bad.ko", paths[0].read_bytes())
    with pytest.raises(bulkhead.BulkheadError, match=f"^{bad}: .*--skip-damaged"):
        bulkhead.analyze(build.folder)
    policy = bulkhead.analyze(build.folder, skip_damaged=True)
    assert policy.query("gates") == whole.query("gates")
    assert spots(policy, "left-out") == [("core", "bad.ko")]


def test_the_command_names_each_module_that_it_goes_on_without(cli, build, tmp_path):
    build(bus=BUS)
    for name in ("a.ko.xz", "b.ko"):
        (build.folder / name).write_bytes(b"\xfd7zXZ\0 and no more")
    arguments = ("analyze", build.folder, "-o", tmp_path / "policy.json")
    assert "a.ko.xz: " in (message := cli.refuses(*arguments)) and "b.ko" in message
    assert not (tmp_path / "policy.json").exists()
    result = cli(*arguments, "--skip-damaged")
    assert (result.returncode, result.stderr.count("Going on without")) == (0, 2)


def test_changed_bytes_are_read_or_refused_and_never_crash(build):
    kernel = build.image(CORE).read_bytes()
    whole = build(types="btf", hardened=False, driver=DRIVER)[0].read_bytes()
    chance, refused = random.Random(7), 0
    for data, read in [
        (whole, lambda data: module.read(data, module.Options(True))),
        (kernel, image.read),
    ]:
        filled = [n for n in range(len(data)) if any(data[max(n - 8, 0) : n + 1])]
        for _ in range(1500):
            changed = bytearray(data)
            for position in chance.sample(filled, 3):
                changed[position] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
            try:
                read(bytes(changed))
            except Unreadable:
                refused += 1
    assert 300 < refused < 2700
