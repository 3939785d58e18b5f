"""The tests' own environment has more packages than a plain installation gives."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_a_plain_installation_has_all_that_the_generators_import():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    sources = ROOT.glob("generators/bulkhead_generators/**/*.py")
    modules = {name for path in sources for name in imported(path)} - sys.stdlib_module_names
    providers = packages_distributions()
    needed = {providers[name][0].lower() for name in modules if not name.startswith("bulkhead")}
    assert "bokeh" in needed
    assert needed <= declared
