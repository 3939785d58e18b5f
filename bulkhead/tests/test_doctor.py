import os
import re
import shutil

import pytest

from bulkhead_kernel import ctl_program
from bulkhead_toolchain import debian


def examine(cli, *options, **env):
    result = cli("doctor", *options, env=os.environ | {k: str(v) for k, v in env.items()})
    assert "Traceback" not in result.stderr
    rows = [re.split(r"\s{2,}", line, maxsplit=2) for line in result.stdout.splitlines()[1:]]
    return result.returncode, {name: " ".join(rest) for name, *rest in rows}


@pytest.fixture
def no_bison(tmp_path):
    """A PATH that lacks bison, and whose apt-get only notes its arguments."""
    folder = tmp_path / "bin"
    folder.mkdir()
    signs = [p.sign for purpose in ("analyze", "kernel", "vm") for p in debian.packages(purpose)]
    for name in {*signs, "llvm-config-19", "dirname", "env"} - {"bison"}:
        if "/" not in name and (found := shutil.which(name)):
            (folder / name).symlink_to(found)
    for name, body in {"id": "echo 0", "apt-get": 'echo "$@" >"$0.called"; exit 100'}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return folder


def test_what_first_use_sets_up_is_no_failure_and_looking_changes_nothing(cli, tmp_path):
    status, needs = examine(cli, BULKHEAD_CACHE=tmp_path / "cache")
    assert status == 0
    pending = [name for name, state in needs.items() if state.startswith("pending")]
    assert pending == [
        *("Fact extractor", "Capture pass", "Monitor's passes", "Returns' pass"),
        *("Programs' analysis", "Groups' pass", "bulkheadctl", "libbulkhead"),
        *("SVF's runtime", "Protection keys"),
    ]
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_fix_leaves_everything_ready(cli):
    status, needs = examine(cli, "--fix")
    assert "supervisor protection keys" in needs.pop("Protection keys")
    assert (status, {state.split()[0] for state in needs.values()}) == (0, {"ok"})


def test_a_program_is_taken_from_the_cache_unless_it_is_damaged(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("BULKHEAD_CACHE", str(tmp_path))
    program = ctl_program.build()
    needs = examine(cli)[1]
    assert needs["bulkheadctl"] == "ok"
    assert "supervisor protection keys" in needs["Protection keys"]
    os.truncate(program, 100_000)
    assert examine(cli)[1]["bulkheadctl"].startswith("pending Damaged")
    assert program.stat().st_size == 100_000
    assert "supervisor protection keys" in ctl_program.ask_cpu()[1]


def test_a_missing_tool_is_named_with_its_package(cli, no_bison):
    status, needs = examine(cli, PATH=no_bison)
    assert status == 1
    assert [name for name, state in needs.items() if "missing" in state] == [
        "Tools for kernel build"
    ]
    assert "`apt-get install bison`" in needs["Tools for kernel build"]
    assert not (no_bison / "apt-get.called").exists()


def test_fix_asks_apt_for_it_and_reports_a_failure(cli, no_bison):
    message = cli.refuses("doctor", "--fix", env=os.environ | {"PATH": str(no_bison)})
    assert "were not installed" in message
    assert (no_bison / "apt-get.called").read_text().endswith("--no-remove bison\n")


def test_a_machine_with_nothing_gets_the_whole_list(cli, tmp_path):
    (tmp_path / "file").touch()
    status, needs = examine(cli, PATH=tmp_path, BULKHEAD_CACHE=tmp_path / "file")
    assert status == 1
    assert "llvm-19-dev" in needs["LLVM"]
    assert "cmake" in needs["Tools for analyze"]
    assert "qemu-system-x86" in needs["Tools for vm"]
    assert "Set BULKHEAD_CACHE" in needs["Cache"]
