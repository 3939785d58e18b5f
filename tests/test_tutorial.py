"""docs/tutorial.md runs as written, outside the checkout, and prints what it shows."""

import os
import re
import subprocess

import pytest

from guests import ROOT

pytestmark = [pytest.mark.optional, pytest.mark.tutorial]

_NEXT = "the next block"


def test_it_runs_as_written(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", page)
    script = f"echo {_NEXT}\n".join(commands for commands, _ in blocks)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"CHECKOUT": str(ROOT), "PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
    run = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    for (_, shown), printed in zip(blocks, run.stdout.split(_NEXT), strict=True):
        for line in shown.splitlines():
            assert line in printed
    assert sum(bool(shown) for _, shown in blocks) == 5
