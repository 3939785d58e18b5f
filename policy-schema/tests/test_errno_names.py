import re
import subprocess

import pytest

from bulkhead_policy import errno_names


def numbers(header):
    return {name: int(n) for name, n in re.findall(r"#define\s+(E\w+)\s+(\d+)", header)}


def test_agrees_with_the_systems_headers():
    command = ["gcc", "-E", "-dM", "-include", "asm/errno.h", "-xc", "/dev/null"]
    known = numbers(subprocess.check_output(command, text=True))
    assert {name: n for name, n in errno_names.NUMBERS.items() if n < 512} == known


@pytest.mark.kernel
def test_agrees_with_the_kernels_own_numbers(demo_kernel):
    known = numbers((demo_kernel / "source/include/linux/errno.h").read_text())
    assert {name: n for name, n in errno_names.NUMBERS.items() if n >= 512} == known


def test_each_number_has_one_name():
    assert {name: n for n, name in errno_names.NAMES.items()} == errno_names.NUMBERS
