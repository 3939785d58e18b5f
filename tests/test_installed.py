"""Bulkhead installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import bulkhead

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parent.parent
MODULE = "struct dev { long a, b; }; void wake(void); void f(struct dev *d) { d->b = 1; wake(); }"


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT, cwd=folder)
    (path,) = folder.glob("bulkhead_pks-*-py3-none-any.whl")
    return path


def git_url(folder):
    """Commit a copy of the working tree, which need not be a repository itself."""
    ignored = shutil.ignore_patterns(".git", ".venv", "build", "dist", ".*_cache", "__pycache__")
    clone = shutil.copytree(ROOT, folder / "repository", ignore=ignored)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "copy"]):
        run("git", *words, cwd=clone)
    return f"git+{clone.as_uri()}"


def test_the_wheel_carries_every_source_that_a_kernel_build_needs(tmp_path):
    glue = ROOT / "kernel-glue"
    sources = {
        str(path.relative_to(glue))
        for path in (glue / "bulkhead_kernel").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    folders = {"monitor", "patches", "ctl", "capture_pass", "passes"}
    assert folders <= {Path(name).parts[1] for name in sources}
    with zipfile.ZipFile(wheel(tmp_path)) as archive:
        assert sources - set(archive.namelist()) == set()


@pytest.mark.parametrize("package", [wheel, git_url])
def test_it_analyzes_and_reports(package, tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip = ("env/bin/pip", "install", "--no-compile", "-c", ROOT / "constraints.txt")
    run(*pip, package(tmp_path), cwd=tmp_path)
    (tmp_path / "m.c").write_text(MODULE)
    run("clang-19", "-g", "-emit-llvm", "-c", "m.c", cwd=tmp_path)
    run("env/bin/bulkhead", "analyze", "m.bc", "--no-cache", "-o", "policy.json", cwd=tmp_path)
    run("env/bin/bulkhead", "generate", "policy.json", "--format", "c", "-o", "t.c", cwd=tmp_path)
    run("env/bin/bulkhead", "report", "policy.json", "-o", "report.html", cwd=tmp_path)
    policy = bulkhead.load(tmp_path / "policy.json")
    assert policy == bulkhead.analyze(tmp_path / "m.bc")
    assert [(row["object"], row["field"]) for row in policy.query("writes")] == [
        ("struct dev", "b")
    ]
    assert "points-to" not in {spot["kind"] for spot in policy.query("blind-spots")}
    shutil.rmtree(tmp_path / "env")
