"""What `cc` and `run` pass on, and what they refuse."""

import os
import signal
import subprocess
import sys

import pytest

import program_runs as runs
from bulkhead_programs import running

GROUP = '[[group]]\nname = "key"\nobjects = ["secret"]\n'
SOURCE = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int secret = 7;
static void on_term(int number) { _exit(number + secret); }
int main(int count, char **words) {
  signal(SIGTERM, on_term);
  printf("%s %d %s\n", words[1], signal(SIGPIPE, SIG_DFL) == SIG_DFL,
         getenv("OPENBLAS_NUM_THREADS") ?: "-");
  fflush(stdout);
  return count > 2 ? pause() : secret;
}
"""


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    made = tmp_path_factory.mktemp("run")
    (made / "a b.c").write_text(SOURCE)
    return runs.build(cli, made, made / "a b.c", GROUP)


def test_auto_says_its_choice_and_the_program_gets_what_run_got(cli, folder, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    # Packed, since this machine's choice could be a guest of its own KVM.
    said = cli("run", "policy.json", "--pack", "auto", "--", "./protected", cwd=folder).stderr
    assert f"bulkhead: using {running.available()[0]}: " in said
    result = cli(
        "run", "policy.json", "--backend", "mprotect", "--", "./protected", "$x 'y'", cwd=folder
    )
    assert (result.returncode, result.stdout) == (7, "$x 'y' 1 -\n")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 22), (signal.SIGHUP, -signal.SIGHUP)]
)
def test_signals_reach_the_program(cli, folder, number, status):
    # Under nohup, the program would inherit that SIGHUP is ignored, and wait for ever.
    command = ["env", "--default-signal", sys.executable, "-m", "bulkhead", "run", "policy.json"]
    command += ["--backend", "mprotect", "--", "./protected", "ready", "wait"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline().startswith(b"ready")
        child.send_signal(number)
    assert child.returncode == status


def test_a_program_that_would_run_unprotected_is_refused(cli, folder, tmp_path):
    def refusal(policy, program):
        return cli.refuses("run", policy, "--backend", "mprotect", "--", program, cwd=folder)

    assert "was not built with this policy" in refusal("policy.json", "./plain")
    assert "is no program" in refusal("policy.json", "./missing")
    (tmp_path / "renamed.c").write_text(SOURCE.replace("secret", "other"))
    cli.ok(
        "cc",
        "--policy",
        folder / "policy.json",
        "--",
        "clang-19",
        "renamed.c",
        "-o",
        "renamed",
        cwd=tmp_path,
    )
    assert "has no global secret" in refusal("policy.json", tmp_path / "renamed")
    for rules, cause in (
        (GROUP + 'outside = "read"', "built with another policy"),
        ('[[group]]\nname = "tls"\nobjects = "keys in OpenSSL"', "does not use libcrypto"),
    ):
        (tmp_path / "rules").write_text(rules)
        cli.ok(
            "analyze", folder / "plain", "--rules", tmp_path / "rules", "-o", tmp_path / "policy"
        )
        assert cause in refusal(
            tmp_path / "policy", "./protected" if "another" in cause else "./plain"
        )


def test_a_policy_that_protects_nothing_is_refused(cli, folder):
    assert "Give --rules with" in cli.refuses("analyze", "plain", "-o", "empty.json", cwd=folder)


def test_a_script_can_start_the_program(cli, folder):
    options = ("--backend", "mprotect", "--also", "protected")
    assert (
        cli(
            "run", "policy.json", *options, "--", "sh", "-c", "./protected x", cwd=folder
        ).returncode
        == 7
    )


def test_cc_takes_what_a_build_gives_a_compiler(cli, folder, tmp_path):
    (tmp_path / "rules").write_text(GROUP + '[returns]\nscope = "all"\n')
    cli.ok("analyze", folder / "plain", "--rules", "rules", "-o", "policy", cwd=tmp_path)
    (tmp_path / "empty.s").write_text('.section .note.GNU-stack,"",@progbits\n')
    (tmp_path / "two.c").write_text("extern int secret; int unused(void) { return 0; }")
    source = folder / "a b.c"
    for words in (
        ["--version"],
        ["-dumpmachine"],
        ["-E", source],
        ["-c", "empty.s"],
        ["-c", "-O0", "-MD", source, "-o", "one.o"],
        ["-shared", "-fPIC", "two.c", "-o", "libtwo.so"],
        ["-Wl,--gc-sections", "one.o", "empty.o", "./libtwo.so", "-o", "joined"],
    ):
        cli.ok("cc", "--policy", "policy", "--", "clang-19", "-Werror", *words, cwd=tmp_path)
    assert (
        cli(
            "run", "policy", "--backend", "mprotect", "--", "./joined", "x", cwd=tmp_path
        ).returncode
        == 7
    )
    assert "is not clang 19" in cli.refuses("cc", "--", "gcc", source)
    assert "dynamic programs" in cli.refuses("cc", "--", "clang-19", "-static", source)
    assert cli("cc", "--", "clang-19", os.devnull + ".c").returncode == 1


def test_the_ir_comes_through_an_archive(cli, folder, tmp_path):
    cli.ok("cc", "--", "clang-19", "-c", folder / "a b.c", "-o", "one.o", cwd=tmp_path)
    assert " T main" in subprocess.check_output(["nm", "one.o"], cwd=tmp_path, text=True)
    subprocess.run(["ar", "rcs", "libone.a", "one.o"], cwd=tmp_path, check=True)
    cli.ok("cc", "--", "clang-19", "-Wl,--gc-sections", "libone.a", "-o", "linked", cwd=tmp_path)
    cli.ok("analyze", "linked", "--rules", folder / "rules.toml", "-o", "policy", cwd=tmp_path)
    assert cli.ok("why", "policy", "on_term", "key", cwd=tmp_path).startswith("Yes")


def test_a_library_that_another_tool_has_linked_can_start_first(cli, folder, tmp_path):
    compiler = ("cc", "--policy", folder / "policy.json", "--", "clang-19")
    (tmp_path / "one.c").write_text("int secret = 7;")
    (tmp_path / "main.c").write_text(SOURCE.replace("int secret = 7", "extern int secret"))
    cli.ok(*compiler, "-c", "-fPIC", "one.c", cwd=tmp_path)
    subprocess.run(["gcc", "-shared", "one.o", "-o", "libone.so"], cwd=tmp_path, check=True)
    cli.ok(*compiler, "main.c", "./libone.so", "-o", "main", cwd=tmp_path)
    words = ("--backend", "mprotect", "--", "./main", "x")
    assert cli("run", folder / "policy.json", *words, cwd=tmp_path).returncode == 7
