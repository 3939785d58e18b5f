import json

import pytest

import sample_policy as build
from bulkhead_policy import query
from bulkhead_policy.errors import BulkheadError

POLICY = build.sample()


def column(kind, key, **filters):
    return [query.as_row(record)[key] for record in query.select(POLICY, kind, **filters)]


@pytest.mark.parametrize(
    ("kind", "filters", "key", "expected"),
    [
        ("compartments", {}, "from", ["ir", "ir", "binary", "ir"]),
        ("compartments", {"source": "nf-tables.ko"}, "name", ["netfilter"]),
        ("gates", {"source": "e1000"}, "id", [6, None]),
        ("gates", {"target": "core", "subject": "kfree"}, "source", ["e1000", "netfilter"]),
        ("gates", {"subject": "init_module"}, "function", ["e1000_init_module"]),
        ("gates", {"source": "e1000", "target": "ipv6"}, "id", []),
        ("writes", {"subject": "sk_buff"}, "field", ["ip_summed", "protocol"]),
        ("writes", {"subject": " struct  cred "}, "field", ["fsuid.val"]),
        ("writes", {"target": "netfilter"}, "object", ["nft_counter"]),
        ("borrowed_writes", {"source": "e1000"}, "via", ["skb_put"]),
        ("reads", {"target": "core"}, "fields", [["len", "protocol"]]),
        ("reads", {"source": "core"}, "fields", []),
        ("transfers", {"source": "netfilter"}, "object", ["nft_counter", "struct cred"]),
        ("transfers", {"subject": "sk_buff"}, "class", ["net"]),
        ("classes", {"subject": "sk_buff"}, "key", [15]),
        ("classes", {"subject": "cred"}, "key", []),
        ("pointers", {"source": "e1000", "target": "core"}, "field", ["destructor"]),
        ("pointers", {"source": "core"}, "field", []),
        ("checks", {"source": "ipv6"}, "ranges", [[[0, 4], [8, 23]]]),
        ("checks", {"source": "core"}, "value", ["ret"]),
        ("checks", {"source": "e1000"}, "value", []),
        ("checks", {"target": "nft_ct"}, "error", ["ERANGE"]),
        ("findings", {"subject": "nft_parse_register"}, "kind", ["unchecked-index"]),
        ("spaces", {"source": "netfilter"}, "home", [True, False]),
        ("blind-spots", {"subject": "ipv6.ko"}, "kind", ["binary-only"]),
    ],
)
def test_filters(kind, filters, key, expected):
    assert column(kind, key, **filters) == expected


@pytest.mark.parametrize("kind", query.TABLES)
def test_rows_are_plain_json_with_every_key(kind):
    rows = [query.as_row(record) for record in query.select(build.having(kind, POLICY), kind)]
    assert rows == json.loads(json.dumps(rows))
    (keys,) = {tuple(row) for row in rows}
    assert set(query.TABLES[kind].columns.split()) <= set(keys)
    assert query.select(build.empty(), kind) == list(build.empty().compartments) * (
        kind == "compartments"
    )


@pytest.mark.parametrize(
    ("kind", "filters", "message"),
    [
        ("gate", {}, "no query 'gate'. Did you mean 'gates'"),
        ("zzz", {}, "Choose from compartments, gates"),
        ("gates", {"source": "e100"}, "no compartment 'e100'. Did you mean 'e1000'"),
        ("gates", {"target": ""}, "lists them"),
        ("gates", {"subject": "kfre"}, "no function 'kfre'. Did you mean 'kfree'"),
        ("writes", {"subject": "skbuff"}, "Did you mean 'struct sk_buff'"),
        ("spaces", {"subject": "cred"}, "no objects to filter by"),
    ],
)
def test_a_mistyped_name_is_an_error_and_not_an_empty_answer(kind, filters, message):
    with pytest.raises(BulkheadError, match=message):
        query.select(POLICY, kind, **filters)
