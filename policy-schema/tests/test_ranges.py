import ctypes
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead_policy import ranges

one = st.tuples(st.integers(-20, 20), st.integers(-20, 20)).map(lambda ends: tuple(sorted(ends)))
several = st.lists(one, max_size=5)


def values(pairs):
    return {value for low, high in pairs for value in range(low, high + 1)}


def assert_canonical_form_of(result, expected):
    assert values(result) == expected
    assert all(low <= high for low, high in result)
    assert all(before[1] + 1 < after[0] for before, after in pairwise(result))


@given(several)
def test_union(pairs):
    assert_canonical_form_of(ranges.union(pairs), values(pairs))


@given(several, several)
def test_intersection(first, second):
    result = ranges.intersection(iter(first), ranges.union(second))
    assert_canonical_form_of(result, values(first) & values(second))


@given(several, one)
def test_complement(pairs, within):
    assert_canonical_form_of(ranges.complement(pairs, within), values([within]) - values(pairs))


@pytest.mark.parametrize("width", [8, 16, 32, 64])
@pytest.mark.parametrize("signed", [False, True])
def test_limits_are_where_c_wraps(width, signed):
    low, high = ranges.limits(width, signed)
    c_type = getattr(ctypes, f"c_int{width}" if signed else f"c_uint{width}")
    assert (c_type(high + 1).value, c_type(low - 1).value) == (low, high)


def test_describe():
    assert ranges.describe([(-4, -1), (8, 8)]) == "-4..-1, 8"
