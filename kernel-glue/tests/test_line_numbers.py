"""A patch of the monitor's moves no line, since a policy knows an allocation by its line."""

import random
import re
import subprocess

import pytest

from bulkhead_kernel import monitor_tree

PIECES = (
    ["int {} = __LINE__;"],
    [""],
    ["/*", " * A comment;", " * and more.", " */"],
    ["#define M_{} \\", "\tone; \\", "\ttwo"],
    ["#ifdef ABSENT", "int {};", "int {};", "#else", "int {} = __LINE__;", "#endif"],
)


def compiled_lines(path):
    text = subprocess.check_output(["gcc", "-E", "-P", path], text=True)
    return dict(re.findall(r"int (v\d+) = (\d+);", text))


@pytest.mark.parametrize("seed", range(20))
def test_the_compiler_gives_each_line_its_old_number(tmp_path, seed):
    dice = random.Random(seed)
    pieces = [line for piece in dice.choices(PIECES, k=30) for line in piece]
    old = [line.format(f"v{number}") for number, line in enumerate(pieces)]
    new = []
    for line in old:
        new += [line, *["added();"] * dice.choice((0, 0, 1, 3)) * line.startswith("int")]
    for name, lines in (("old.c", old), ("new.c", new)):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    monitor_tree.keep_line_numbers(tmp_path / "old.c", tmp_path / "new.c")
    assert compiled_lines(tmp_path / "new.c") == compiled_lines(tmp_path / "old.c") != {}
