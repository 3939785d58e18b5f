"""The installer runs here against stand-ins for apt, dpkg and sudo, and installs nothing."""

import shutil

import pytest

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import debian


@pytest.fixture
def calls(program, tmp_path, monkeypatch):
    """A machine with cmake and llvm-19 only. Returns the file that lists what was run."""
    log = tmp_path / "calls"
    log.touch()
    for name in ("apt-get", "sudo"):
        program(name, f'echo {name} "$@" >>"{log}"')
    program("dpkg-query", '[ "$4" = llvm-19 ] && echo installed')
    program("id", "echo 0")
    folder = program("cmake", "").parent
    for name in ("dirname", "env"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    return log


def test_only_what_is_missing_is_installed(calls):
    assert [package.name for package in debian.missing("analyze")] == ["dwarves", "make", "g++"]
    debian.install(["llvm", "analyze"])
    update, install = calls.read_text().splitlines()
    assert update.startswith("apt-get update")
    assert install.endswith(" --no-remove clang-19 lld-19 llvm-19-dev dwarves make g++")


def test_apt_does_not_run_if_nothing_is_missing(calls, program):
    program("pahole", "")
    program("make", "")
    program("g++", "")
    debian.install(["analyze"])
    assert calls.read_text() == ""


def test_a_user_goes_through_sudo(calls, program):
    program("id", "echo 1000")
    debian.install(["analyze"])
    assert [line.split()[0] for line in calls.read_text().splitlines()] == ["sudo", "sudo"]


@pytest.mark.parametrize("absent", ["sudo", "apt-get"])
def test_what_cannot_be_installed_is_listed(absent, calls, program, capfd):
    (program("id", "echo 1000").parent / absent).unlink()
    with pytest.raises(BulkheadError, match="were not installed"):
        debian.install(["analyze"])
    message = capfd.readouterr().err
    assert message.startswith(f"{absent}: not found")
    assert message.endswith(" make g++\n")
