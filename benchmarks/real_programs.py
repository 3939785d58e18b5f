"""Programs of Debian's, built as a user would: with `bulkhead cc` as their own build's CC."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import debian_files
from bulkhead_programs import compiling
from bulkhead_toolchain import cache, native, process

ROOT = Path(__file__).resolve().parent.parent
BULKHEAD = [sys.executable, "-m", "bulkhead"]
_OURS = (
    "programs/bulkhead_programs",
    "analyzer/bulkhead_analyzer/programs",
    "kernel-glue/bulkhead_kernel/returns",
)


class Recipe(NamedTuple):
    package: str
    #: A shell command, which runs once with the plain compiler.
    configure: str
    #: Make's target, which is the program too.
    program: str
    compiler: tuple[str, ...] = ("clang-19",)


MEMCACHED = Recipe(
    "memcached", "autoreconf -fi && ./configure --disable-coverage --disable-docs", "memcached"
)
#: Its tests run this one, which has assertions.
MEMCACHED_DEBUG = MEMCACHED._replace(program="memcached-debug")
SQLITE = Recipe(
    "sqlite3",
    "./configure CFLAGS=-O1 --disable-shared --disable-tcl --disable-readline"
    " && make sqlite3.c shell.c",
    "sqlite3",
)
ITEMS = '[[group]]\nname = "items"\nobjects = ["allocation in memory_allocate"]\n'
RETURNS = '[returns]\nscope = "all"\n'


def _copy(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder / "tree", symlinks=True)


def _configured(recipe: Recipe) -> Path:
    source = debian_files.source(recipe.package)

    def fill(folder: Path) -> None:
        _copy(source, folder)
        process.output(
            ["env", f"CC={shlex.join(recipe.compiler)}", "sh", "-c", recipe.configure],
            cwd=folder / "tree",
        )

    return cache.folder("programs", cache.digest(str(source), recipe.configure), fill) / "tree"


def make(tree: Path, recipe: Recipe, options: list[str], *targets: str) -> None:
    compiler = shlex.join([*BULKHEAD, "cc", *options, "--", *recipe.compiler])
    process.output(["make", f"-j{process.default_jobs()}", f"CC={compiler}", *targets], cwd=tree)


def plain(recipe: Recipe) -> Path:
    """Return the program with its IR."""
    tree = _configured(recipe)

    def fill(folder: Path) -> None:
        _copy(tree, folder)
        make(folder / "tree", recipe, [], recipe.program)

    return (
        cache.folder(
            "programs",
            cache.digest(str(tree), recipe.program, native.key(compiling.PLUGIN_SOURCES)),
            fill,
        )
        / "tree"
        / recipe.program
    )


def protected(recipe: Recipe, rules: str) -> tuple[Path, Path]:
    """Return the program with a derived policy built in, and that policy."""
    tree = _configured(recipe)

    def fill(folder: Path) -> None:
        (folder / "rules.toml").write_text(rules)
        # Returns alone need no analysis.
        given = plain(recipe) if "group" in rules else Path(shutil.which("sh") or "")
        process.output(
            [*BULKHEAD, "analyze", given, "--rules", "rules.toml", "-o", "policy.json"], cwd=folder
        )
        _copy(tree, folder)
        make(folder / "tree", recipe, ["--policy", str(folder / "policy.json")], recipe.program)

    ours = (
        cache.tree_digest(ROOT / name, pattern)
        for name in _OURS
        for pattern in ("*.py", "*.[chS]", "*.cpp")
    )
    folder = cache.folder("programs", cache.digest(str(tree), recipe.program, rules, *ours), fill)
    return folder / "tree" / recipe.program, folder / "policy.json"
