"""libbulkhead by hand. sources/library.c has the cases, and asks Linux what a thread reaches."""

import os
import shlex
import subprocess

import pytest

import debian_files
import program_runs as runs
from bulkhead_programs import dkms
from program_runs import BACKENDS, DENIED, SOURCES

NESTING = "before --;twice rw;once rw;after --;reading r-;"
HANDLER = "handler --;handler, open r-;"
STAGES = "other rw;other r-;other --;"
#: What each case prints under pkeys.
CASES = {
    "nesting": NESTING,
    "older_thread": "other --;other --;older reads 7;older, open rw;",
    "newer_thread": "first rw;other --;",
    "handler": f"{HANDLER}returned rw;{HANDLER}jumped --;again rw;",
    "child": "child --;child rw;child, closed --;parent has 1;",
    "others": NESTING,
    "many": "evicted 1;",
    "exhaustion": "13 held, then EAGAIN;",
    "protect": f"{STAGES}signals 0, mprotects 1;",
    "protect_by_signal": f"{STAGES}signals 1, mprotects 0;",
    "execute_only": "with a key --;evicted --;returns 42;",
    "protect_in_use": "EBUSY;",
    "dumping": "left out;",
    "heap": "whole;",
    "storm": "survived;",
    "other_ways": "writev -1;process_vm_readv -1;",
}
#: Where the other back ends differ. None is for what one does not offer.
OTHERWISE = {
    "mprotect": {
        "older_thread": "other --;other rw;older reads 7;older, open rw;",
        "many": "evicted 0;",
        "exhaustion": "32 held, then EOVERFLOW;",
        "protect_by_signal": CASES["protect"],
        "execute_only": None,
        "protect_in_use": "changed;",
    },
    "pkeys": {},
    "smap": {
        **{name: CASES[name].replace("r-", "rw") for name in ("nesting", "others", "handler")},
        "exhaustion": "32 held, then EOVERFLOW;",
        "protect_in_use": "changed;",
        **dict.fromkeys(("many", "protect", "protect_by_signal", "execute_only")),
    },
}
ENDINGS = ("view", "own_faults", "tables", "open_keys", "set_flags", "make_code")
ENDINGS += ("write_control",)


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    """It is built as any C program is, with the plain compiler and pkg-config."""
    made = tmp_path_factory.mktemp("library")
    cli.ok("library", "--prefix", made / "prefix")
    environment = os.environ | {"PKG_CONFIG_PATH": str(made / "prefix/lib/pkgconfig")}
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "bulkhead"], env=environment, text=True
    )
    command = [
        "gcc",
        "-O2",
        "-g",
        "-w",
        SOURCES / "library.c",
        *shlex.split(flags),
        "-o",
        "library",
    ]
    command += ["-Wl,-rpath,$ORIGIN/prefix/lib"]
    subprocess.run(command, cwd=made, check=True)
    cli.ok("analyze", "library", "-o", "policy.json", cwd=made)
    return made


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def results(cli, folder, backend):
    words = runs.pack(cli, folder, backend, "./library")
    names = [name for name, text in (CASES | OTHERWISE[backend]).items() if text]
    commands = {name: f"{words} {name}" for name in (*names, *ENDINGS)}
    # Under QEMU, a process's own `iretq` gets it killed, so this machine is that case's control.
    commands |= {} if backend == "pkeys" else {"return_with_flags": f"{words} return_with_flags"}
    alone = f"BULKHEAD_BACKEND={backend} ./library"
    commands |= {f"{name} alone": f"{alone} {name}" for name in ("open_keys", "other_ways")}
    return runs.run_all(folder, backend, commands)


def test_each_thread_has_the_right_rights(results, backend):
    expected = {name: (0, text) for name, text in (CASES | OTHERWISE[backend]).items() if text}
    assert {
        name: (results[name].status, results[name].output.replace("\n", ";")) for name in expected
    } == expected


def test_what_all_may_read_only_an_opener_may_write(results):
    status, output = results["view"]
    assert status == DENIED and output.startswith(
        "5 5\nbulkhead: denied a write of the group test, in view"
    )


def test_the_programs_own_handlers_get_all_other_faults(results):
    status, output = results["own_faults"]
    assert status == DENIED and output.startswith("SEGV SEGV FPE ILL bulkhead: denied a write")


def test_the_tables_are_protected_unless_by_mprotect(results, backend):
    status, output = results["tables"]
    if backend == "mprotect":
        assert (status, output) == (0, "written\n")
    else:
        assert status == DENIED and "Bulkhead's tables" in output


def test_no_other_code_can_change_rights(results, backend):
    if backend == "pkeys":
        assert results["open_keys alone"] == (0, "opened rw\n")
        assert results["open_keys"].status == 2 and "has disabled it" in results["open_keys"].output
        assert "process_vm_readv 1" in results["other_ways alone"].output
    if backend == "smap":
        assert "needs rewritten code" in results["open_keys alone"].output
        status, output = results["set_flags"]
        assert status == 2 and output.startswith("popf --\n") and "has disabled it" in output
        assert (
            results["make_code"].status == 2
            and "only rewritten code" in results["make_code"].output
        )
        assert results["return_with_flags"] == (DENIED, "")
        status, output = results["write_control"]
        assert status == 2 and "has disabled it" in output
    else:
        assert results["make_code"] == (0, "ran\n")
    if backend == "mprotect":
        assert results["return_with_flags"] == (0, "returned\n")


def test_the_module_narrows_a_sleepers_rights_without_mprotect(folder):
    module = debian_files.module(debian_files.kernel(), dkms.SOURCES / "sync")
    commands = {
        "without": "./library protect_asleep",
        "with": f"insmod {module} && ./library protect_asleep",
    }
    results = runs.run_all(folder, "pkeys", commands, [module])
    story = "before r-\nwoken late\nafter --\nsignals 0, mprotects {}\n"
    assert (results["without"], results["with"]) == ((0, story.format(1)), (0, story.format(0)))
