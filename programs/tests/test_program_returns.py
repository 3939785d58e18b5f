"""The shadow stack in a program."""

import pytest

import program_runs as runs
from program_runs import BACKENDS, DENIED, SOURCES

SOURCE = SOURCES / "returns.cpp"
WORK = "5 steps, mean 1.5\n"


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    return runs.build(cli, tmp_path_factory.mktemp("returns"), SOURCE, '[returns]\nscope = "all"\n')


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_changed_return_address_ends_the_program(cli, folder, backend):
    programs = runs.in_each_mode(cli, folder, backend)
    commands = {
        f"{n} {case}": f"{words} {case}"
        for n, words in programs.items()
        for case in ("", "array", "leaf")
    }
    results = runs.run_all(folder, backend, commands)
    assert results["plain "] == results["enforce "] == (0, WORK)
    place = f"a changed return address, in main at {SOURCE}:{runs.line_of(SOURCE, 'the call')}\n"
    for case in ("array", "leaf"):
        assert results[f"plain {case}"] == (0, f"{WORK}redirected\n")
        assert results[f"enforce {case}"] == (DENIED, f"{WORK}bulkhead: denied {place}")
        assert f"let through {place}" in results[f"audit {case}"].output
        assert results[f"audit {case}"].output.endswith("redirected\n")


def test_a_narrow_scope_guards_only_its_functions(cli, tmp_path):
    runs.build(cli, tmp_path, SOURCE, '[returns]\nscope = "char"\n')
    words = runs.pack(cli, tmp_path, "mprotect")
    results = runs.run_all(
        tmp_path, "mprotect", {case: f"{words} {case}" for case in ("array", "leaf")}
    )
    assert [result.status for result in results.values()] == [DENIED, 0]
