"""What `kernel install` and `kernel package` write, and a guest that has only those files."""

import json
import shutil
import subprocess

import pytest

import guests
from bulkhead_kernel import initramfs, vm
from bulkhead_kernel.build import IMAGE
from bulkhead_policy.errors import BulkheadError
from guests import BLOB, NO_TROUBLE, ROOT

STRAY_WRITE = f"sh {ROOT}/demo/stray_write.sh"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Boots what `kernel install` wrote, with the policy's archive first, as GRUB would."""

    def boot(installed, argument, script, has_policy=True):
        (image,) = installed.glob("boot/vmlinuz-*")
        release, build = image.name.removeprefix("vmlinuz-"), tmp_path / "machine"
        for name, content in {
            IMAGE: image.read_bytes(),
            ".config": (installed / f"boot/config-{release}").read_bytes(),
            "include/config/kernel.release": release.encode(),
        }.items():
            (build / name).parent.mkdir(parents=True, exist_ok=True)
            (build / name).write_bytes(content)
        # On Debian, /lib is /usr/lib.
        shutil.copytree(installed / "usr", tmp_path / "root")
        initramfs.archive(tmp_path / "root", tmp_path / "system")
        early = (installed / f"boot/bulkhead-{release}.cpio").read_bytes() if has_policy else b""

        def pack(*arguments, pack=initramfs.pack):
            path = pack(*arguments)
            path.write_bytes(early + path.read_bytes() + (tmp_path / "system").read_bytes())
            return path

        console = tmp_path / "console"
        guest = vm.Guest(build, 2, guests.TOOLS, console=console, kernel_arguments=[argument])
        with monkeypatch.context() as patched:
            patched.setattr(initramfs, "pack", pack)
            return guests.capture(guest, ["sh", "-ec", script])

    return boot


@pytest.fixture(scope="module")
def installed(cli, enforcing_kernel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "new machine"
    cli.ok("kernel", "install", enforcing_kernel, "-o", folder)
    return folder


def test_audit_then_learn_then_enforce(cli, machine, installed, enforcing_kernel, tmp_path):
    # It stands for a write that the analysis has missed.
    work = (
        "modprobe intruder; cd /sys/module/intruder/parameters; echo 0 >report;"
        " echo 0x$(dmesg | sed -n 's/.* fs=\\([0-9a-f]*\\).*/\\1/p') >poke"
    )
    status, output = machine(installed, "bulkhead=audit", f"{work}; bulkheadctl log")
    objects = {json.loads(line)["object"] for line in output.splitlines()}
    assert (status, objects) == (0, {"struct fs_struct"})
    log, rules, policy = (tmp_path / name for name in ("audit.log", "rules.toml", "policy.json"))
    log.write_text(output)
    rules.write_text(cli("learn", guests.POLICY, log).stdout)
    cli.ok(*guests.ANALYZE, "--rules", rules, "-o", policy)
    cli.ok("kernel", "install", enforcing_kernel, "--policy", policy, "-o", tmp_path / "next")

    script = f'bulkheadctl status; {work}; test -z "$(bulkheadctl log)"; bulkheadctl check'
    script += f"; sh {ROOT}/demo/traffic.sh; {STRAY_WRITE}"
    status, output = machine(tmp_path / "next", "bulkhead=enforce", script)
    assert status == 0, output
    for said in ("mode: enforce", "\n0 problems", "fetched 300000 bytes", '"struct cred"'):
        assert said in output


def test_the_recovery_parameter_boots_without_the_monitor(machine, installed):
    status, output = machine(installed, "bulkhead=off", f"bulkheadctl status; {STRAY_WRITE}")
    assert (status, output.splitlines()[1:]) == (0, ["the stray write succeeded"])


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("bulkhead=enforce", "cannot read /etc/.*bulkhead=off"), ("bulkhead=enforcing", "give bulk")],
)
def test_a_machine_that_should_enforce_does_not_run_without(machine, installed, argument, cause):
    with pytest.raises(BulkheadError, match=f"Kernel panic.*{cause}"):
        machine(installed, argument, "true", has_policy=False)


def test_the_packages_hold_the_same_files(cli, installed, enforcing_kernel, tmp_path):
    packages = cli.ok("kernel", "package", enforcing_kernel, "-o", tmp_path / "a b").splitlines()
    assert len(packages) == 4
    for package in packages:
        subprocess.run(["dpkg-deb", "-x", package, tmp_path / "root"], check=True)
    for path in ("lib/modules/*/kernel/drivers/net/dummy.ko", "boot/vmlinuz-*"):
        (packed,), (laid_out,) = (f.rglob(path) for f in (tmp_path / "root", installed))
        assert packed.read_bytes() == laid_out.read_bytes()
    (blob,) = tmp_path.glob("root/usr/lib/bulkhead/*/policy.blob")
    assert blob.read_bytes() == (enforcing_kernel / initramfs.BLOB).read_bytes()


def test_what_cannot_be_installed(cli, demo_kernel, enforcing_kernel, tmp_path):
    install, other = ("kernel", "install", "-o", tmp_path / "out"), "notebooks/examples/policy.json"
    assert "is no kernel with a monitor" in cli.refuses(*install, demo_kernel)
    assert "another kernel" in cli.refuses(*install, enforcing_kernel, "--policy", ROOT / other)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.optional
@pytest.mark.soak
def test_a_kernel_that_requires_signed_modules_requires_a_signed_blob(preemptible_kernel, tmp_path):
    signed = (preemptible_kernel / initramfs.BLOB).read_bytes()
    unsigned = signed[: -40 - int.from_bytes(signed[-32:-28], "big")]
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/unsigned").write_bytes(unsigned)
    (tmp_path / "blobs/changed").write_bytes(signed[:100] + bytes([signed[100] ^ 1]) + signed[101:])
    module = preemptible_kernel / "drivers/net/dummy.ko"
    assert subprocess.check_output(["modinfo", "-F", "sig_id", module]) == b"PKCS#7\n"
    script = f"cd {tmp_path}/blobs; bulkheadctl load unsigned; bulkheadctl load changed;"
    script += f" bulkheadctl load {BLOB} --mode enforce && modprobe dummy"
    options = {"mode": "off", "kernel_arguments": ["module.sig_enforce=1"]}
    run = guests.run(preemptible_kernel, tmp_path, script, [tmp_path / "blobs"], **options)
    assert run.trouble == NO_TROUBLE, run.output
    first, second = run.output.splitlines()
    assert "has no signature" in first and "no trusted key" in second
