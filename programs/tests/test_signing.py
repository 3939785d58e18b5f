"""Signed returns on an arm64 CPU that lacks them, against one that has them."""

import re
import shutil
import subprocess

import pytest

import arm64
import debian_files
import program_runs as runs
import real_programs
from program_runs import SOURCES

ILLEGAL = 128 + 4
#: Each is Debian 13's own.
COREUTILS = (
    "seq 300 | /usr/bin/sort -rn | /usr/bin/sha256sum; /usr/bin/factor 600851475143; "
    "/usr/bin/date -ud @86400; /usr/bin/mkdir -p /tmp/a/b && /usr/bin/ls -R /tmp/a; "
    "/usr/bin/timeout 0.1 /usr/bin/sleep 9; echo $?; "
    "/usr/bin/env /usr/bin/printf '%5.2f\\n' 3.14159"
)
CACHE = r"""
echo root:x:0:0::/: >/etc/passwd
/usr/bin/memcached -u root -l 127.0.0.1 &
until echo quit | nc 127.0.0.1 11211 2>/dev/null; do kill -0 $! || exit; sleep 0.2; done
printf 'set k 0 0 2\r\n41\r\nincr k 1\r\nget k\r\nquit\r\n' | nc 127.0.0.1 11211
kill $!; wait $!
"""
#: What has to print the same on both CPUs. RUN stands for what starts a dynamic program.
WORK = {
    "dynamic": "RUN ./dynamic",
    "key B": "RUN ./key-b",
    "static": "static-run/run ./static",
    "coreutils": "RUN sh coreutils.sh",
    "memcached": "RUN sh cache.sh",
}


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    made = tmp_path_factory.mktemp("signing")
    clang = [*arm64.compiler("clang++-19"), "-O2", SOURCES / "signed.cpp", "-o"]
    for name, flags in {
        "dynamic": ["-mbranch-protection=pac-ret"],
        "key-b": ["-mbranch-protection=pac-ret+b-key+leaf"],
        "static": ["-mbranch-protection=pac-ret", "-static"],
        "late.so": ["-mbranch-protection=pac-ret", "-shared", "-fPIC"],
    }.items():
        subprocess.run([*clang, name, *flags], cwd=made, check=True)
    (made / "rules.toml").write_text('[returns]\nscope = "char"\n')
    cli.ok("analyze", "static", "--rules", "rules.toml", "-o", "policy.json", cwd=made)
    cli.ok("cc", "--policy", "policy.json", "--", *clang, "scoped", cwd=made)
    for name, program, options in (
        ("trap", "dynamic", []),
        ("core", "dynamic", ["--signer", "core"]),
        ("audit", "dynamic", ["--mode", "audit"]),
        ("static-run", "static", []),
    ):
        cli.ok("run", "policy.json", *options, "--pack", name, "--", f"./{program}", cwd=made)
    (made / "coreutils.sh").write_text(COREUTILS)
    (made / "cache.sh").write_text(CACHE)
    return made


def boot(folder, cpu, commands):
    return runs.in_guest(arm64.machine(cpu, [folder]), folder, commands)


@pytest.fixture(scope="module")
def native(folder):
    commands = {
        name: words.replace("RUN ", "").replace("static-run/run ", "")
        for name, words in WORK.items()
    }
    commands |= {
        "module": f"insmod {arm64.module()}",
        "run": "trap/run /usr/bin/env",
        "smash": "trap/run ./dynamic smash",
    }
    return boot(folder, arm64.WITH_PAC, commands)


@pytest.fixture(scope="module")
def results(folder):
    commands = {
        "refused": "trap/run ./dynamic",
        "module": f"insmod {arm64.module()} service_cpu=1 && dmesg | grep bulkhead_pac:",
        **{name: words.replace("RUN", "trap/run") for name, words in WORK.items()},
        "traps": "cat /sys/module/bulkhead_pac/parameters/traps",
        **{f"core {name}": WORK[name].replace("RUN", "core/run") for name in ("dynamic", "key B")},
        "served": "cat /sys/module/bulkhead_pac/parameters/served",
        "keys": "trap/run ./dynamic keys",
        "audit": "audit/run ./dynamic smash",
        "core smash": "core/run ./dynamic smash",
        "static unpatched": "./static smash",
        "static smash": "static-run/run ./static smash",
    }
    for name, words in SMASHES.items():
        commands |= {f"{name} unpatched": words, f"{name} patched": f"trap/run {words}"}
    return boot(folder, arm64.WITHOUT_PAC, commands)


SMASHES = {
    "A": "./dynamic smash",
    "B": "./key-b smash",
    "dlopen": "./dynamic load",
    "cc": "./scoped smash",
}


@pytest.mark.parametrize("name", WORK)
def test_programs_behave_as_they_do_on_a_cpu_that_signs(results, native, name):
    assert results[name] == native[name] and results[name].status == 0
    assert len(results[name].output.splitlines()) >= 5


def test_the_module_did_the_signing(results):
    assert "SipHash-2-4 matches its test vector" in results["module"].output
    assert int(results["traps"].output) > 10_000


@pytest.mark.parametrize("name", SMASHES)
def test_a_changed_return_address_ends_the_process_and_names_the_function(results, name):
    status, output = results[f"{name} patched"]
    assert status == ILLEGAL and "denied a changed return address, in overflow at " in output
    status, output = results[f"{name} unpatched"]
    assert status == 0 and output.endswith("redirected\n")


def test_so_it_does_in_a_static_program_but_not_in_an_audit(results):
    assert results["static smash"].status == ILLEGAL
    assert results["static unpatched"].output.endswith("redirected\n")
    status, output = results["audit"]
    assert status == 0 and '"symbol":"overflow"' in output and output.endswith("redirected\n")


def test_the_service_core_does_the_same(results):
    assert (
        results["core dynamic"] == results["dynamic"] and results["core key B"] == results["key B"]
    )
    assert int(results["served"].output) > 100
    status, output = results["core smash"]
    assert status == ILLEGAL and "in overflow at " in output


def test_threads_and_children_share_the_keys_and_exec_renews_them(results):
    key_a, key_b, thread, child, renewed = results["keys"].output.split()
    assert key_a == thread == child and len({key_a, key_b, renewed, "0"}) == 4


def test_without_the_module_run_says_how_to_get_it(results):
    assert results["refused"].status == 2 and "`bulkhead module pac" in results["refused"].output


def test_on_a_cpu_that_signs_nothing_changes(native):
    assert native["module"].status and "LD_AUDIT" not in native["run"].output
    assert native["smash"].status and "redirected" not in native["smash"].output


def test_the_scope_chooses_as_the_stack_protector_does(cli, folder, tmp_path):
    def having(mnemonic, *words):
        subprocess.run(
            [
                *words,
                *arm64.compiler("clang++-19"),
                *flags,
                "-O2",
                "-c",
                SOURCES / "signed.cpp",
                "-o",
                "o",
            ],
            cwd=tmp_path,
            check=True,
        )
        listing = subprocess.check_output(["llvm-objdump-19", "-dr", tmp_path / "o"], text=True)
        return {
            name for name, code in re.findall(r"<(\S+)>:\n((?:.+\n)+)", listing) if mnemonic in code
        }

    chosen = {}
    for scope, flag in (
        ("char", "-fstack-protector"),
        ("strong", "-fstack-protector-strong"),
        ("all", ""),
    ):
        (tmp_path / "rules").write_text(f'[returns]\nscope = "{scope}"')
        cli.ok("analyze", folder / "dynamic", "--rules", "rules", "-o", "policy", cwd=tmp_path)
        flags = []
        chosen[scope] = having("paciasp", *real_programs.BULKHEAD, "cc", "--policy", "policy", "--")
        flags = [flag or "-mbranch-protection=pac-ret"]
        assert chosen[scope] == having("__stack_chk_guard" if flag else "paciasp")
    assert {"overflow"} <= chosen["char"] < chosen["strong"] < chosen["all"]


def test_what_cannot_be_signed_is_refused(cli, folder, tmp_path):
    shutil.copy(folder / "policy.json", tmp_path)
    (tmp_path / "a.c").write_text("void _start(void) {}")
    subprocess.run([*arm64.compiler(), "-nostdlib", "a.c", "-o", "bare"], cwd=tmp_path, check=True)
    run = ("run", "policy.json", "--pack", "out")
    assert "signs no return" in cli.refuses(*run, "--", "./bare", cwd=tmp_path)
    assert "is static" in cli.refuses(
        *run, "--signer", "core", "--", folder / "static", cwd=tmp_path
    )
    assert "weaker" in cli(*run, "--signer", "core", "--", folder / "dynamic", cwd=tmp_path).stderr
    assert "Give --arch arm64" in cli.refuses("vm", arm64.kernel(), "--", "true")


@pytest.mark.parametrize("name", ["pac", "sync"])
def test_the_package_has_what_dkms_builds(cli, tmp_path, name):
    cli.ok("module", name, "-o", tmp_path / "a b.deb")
    subprocess.run(["dpkg-deb", "--extract", tmp_path / "a b.deb", tmp_path], check=True)
    (source,) = tmp_path.glob("usr/src/*")
    script = '. ./dkms.conf; echo "$PACKAGE_NAME-$PACKAGE_VERSION" "${BUILT_MODULE_NAME[0]}"'
    folder, module = subprocess.check_output(["bash", "-c", script], cwd=source, text=True).split()
    kernel = arm64.kernel() if name == "pac" else debian_files.kernel()
    assert (folder, f"{module}.ko") == (source.name, debian_files.module(kernel, source).name)
