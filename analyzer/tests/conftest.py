"""Compiles a few lines of C, and analyses them."""

import subprocess
import textwrap
from pathlib import Path

import pytest

import bulkhead

HEADERS = Path(__file__).parent
FLAVOURS = {
    "unoptimised": "clang-19 -O2 -Xclang -disable-llvm-passes",
    "O2": "clang-19 -O2",
    "O0": "clang-19 -O0",
    "text": "clang-19 -O2 -S",
    "clang-14": "clang-14 -O2",
    "clang-14-unoptimised": "clang-14 -O2 -Xclang -disable-llvm-passes",
    "clang-16": "clang-16 -O2",
}
QUICK = ("unoptimised",)


class Snippets:
    """Each keyword names a compartment and gives its C. `shared` goes before each."""

    def __init__(self, folder, flavour="unoptimised"):
        self.folder, self.flavour = folder, flavour

    def compile(self, shared="", flags=("-g",), **sources):
        """Return the paths of the IR files."""
        (self.folder / "shared.h").write_text(f'#include "kernel.h"\n{textwrap.dedent(shared)}')
        paths = []
        for name, text in sources.items():
            (self.folder / f"{name}.c").write_text(f'#include "shared.h"\n{textwrap.dedent(text)}')
            path = self.folder / f"{name}.{'ll' if self.flavour == 'text' else 'bc'}"
            command = [*FLAVOURS[self.flavour].split(), *flags, f"-I{HEADERS}", "-fno-pic"]
            command += ["-fno-strict-aliasing", "-mno-sse", "-emit-llvm", "-c", f"{name}.c"]
            subprocess.run([*command, "-o", path], cwd=self.folder, check=True)
            paths.append(path)
        return paths

    def __call__(self, shared="", rules=None, svf=False, **sources):
        """Return the policy."""
        if rules is not None:
            (self.folder / "rules.toml").write_text(textwrap.dedent(rules))
        paths = self.compile(shared, **sources)
        return bulkhead.analyze(paths, rules=rules and self.folder / "rules.toml", svf=svf)


@pytest.fixture(scope="session")
def snippets():
    """For a fixture that outlasts a test."""
    return Snippets


@pytest.fixture
def analyse(tmp_path):
    """Analyses unoptimised bitcode."""
    return Snippets(tmp_path)


@pytest.fixture(
    params=[pytest.param(f, marks=[] if f in QUICK else [pytest.mark.slow]) for f in FLAVOURS]
)
def analyse_each(request, tmp_path):
    """Runs the test once for each compiler and optimisation level."""
    return Snippets(tmp_path, request.param)
