"""The monitor's search for privileged instructions, built in user space, against a plain one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import monitor_library
import stray_bytes
from bulkhead_kernel import rewriting
from bulkhead_rewriter import profiles

SOURCE = """
#include "memory/patterns.h"
int at(const u8 *code, int size, int i) { return is_privileged(code, code + i, code + size); }
"""
LIKELY = st.sampled_from(
    bytes.fromhex("0f 0f 0f 00 01 22 30 ae f3 48 66 c6 d8 f8 10 18 90 ef c7 2f")
)


@pytest.fixture(scope="module", params=["pks", "pku"])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def search(tmp_path_factory, backend):
    at = monitor_library.load(SOURCE, tmp_path_factory.mktemp("patterns"), backend).at
    return lambda code: {i for i in range(len(code)) if at(code, len(code), i)}


@given(st.lists(LIKELY | st.integers(0, 0xC3), max_size=40).map(bytes))
def test_both_find_the_same(search, backend, code):
    code += b"\xcc\xcc"
    assert search(code) == stray_bytes.search(code, backend == "pku").keys()


def test_every_opcode_of_three_bytes(search, backend):
    code = b"".join(bytes([0xF3, 0x0F, b, c, 0x90]) for b in range(256) for c in range(256))
    assert search(code) == {at for at, _ in profiles.load(rewriting.PROFILES[backend]).find(code)}
    assert search(code) == stray_bytes.search(code, backend == "pku").keys()


def test_wrmsrns_with_an_immediate(search):
    assert search(bytes.fromhex("90 c4 e7 7a f6 c0 e1 06 00 00")) == {1}
