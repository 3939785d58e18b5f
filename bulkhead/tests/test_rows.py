"""The API's rows are dictionaries of the types that its signatures give."""

import typing

import msgspec
import pytest

import bulkhead
import sample_policy as build
from bulkhead_policy import query

TYPES = {
    kind: hints["return"]
    for hints in map(typing.get_type_hints, typing.get_overloads(bulkhead.Policy.query))
    for kind in typing.get_args(hints["kind"])
}


@pytest.mark.parametrize("kind", query.TABLES)
def test_each_query_has_a_type_with_exactly_its_keys(kind):
    rows = bulkhead.Policy(build.having(kind, build.crowded())).query(kind)
    assert rows and all(type(row) is dict for row in rows)
    (row_type,) = typing.get_args(TYPES[kind])
    assert list(typing.get_type_hints(row_type)) == list(rows[0])
    assert msgspec.convert(rows, TYPES[kind]) == rows
