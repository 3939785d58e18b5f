import sample_policy as build
from bulkhead_policy import attention, graph, model

SAMPLE = build.sample()


def test_nodes_say_where_they_run():
    nodes = graph.digraph(SAMPLE).nodes
    assert nodes["netfilter"] == {
        "origin": "ir",
        "confined": ("calls", "writes", "values"),
        "modules": ("nf_tables", "nft_ct"),
        "space": 0,
        "spaces": (0, 1),
        "key": 6,
    }
    assert "space" not in nodes["core"]


def test_edges_count_gates_fields_and_checks():
    keys = ("weight", "gates", "switches", "sites", "fields", "checks")
    edges = graph.digraph(SAMPLE).edges
    assert {ends: tuple(edge[key] for key in keys) for ends, edge in edges.items()} == {
        ("core", "e1000"): (3, 3, 3, 3, 0, 1),
        ("core", "netfilter"): (1, 0, 0, 0, 1, 0),
        ("e1000", "core"): (6, 2, 1, 4, 4, 0),
        ("ipv6", "netfilter"): (1, 1, 1, 1, 0, 1),
        ("netfilter", "core"): (2, 1, 1, 1, 1, 0),
    }


def test_a_call_changes_space_unless_the_target_runs_in_the_callers_home():
    gates = (*SAMPLE.gates, build.gate(20, "netfilter", "ipv6", "ip6_route"))
    edges = graph.edges(build.sample(gates=gates))
    assert [ends for ends, edge in edges.items() if edge.changes_space] == [("netfilter", "ipv6")]


def test_the_widest_module_comes_first_and_the_core_last():
    assert attention.reaches(SAMPLE) == [
        ("e1000", 2, 1, 4, 2, 0),
        ("netfilter", 1, 1, 1, 1, 1),
        ("ipv6", 1, 1, 0, 0, 0),
        ("core", 3, 3, 1, 1, 0),
    ]


def test_an_owner_and_a_constant_table_need_no_attention():
    policy = build.sample(
        writes=(*SAMPLE.writes, build.write("core", build.CRED, "uid", 4, 4)),
        pointers=(
            *SAMPLE.pointers,
            model.Pointer("ops", None, "f", 0, ("ipv6",), ("core",), (), build.WHERE, True),
        ),
    )
    assert [write.field for write in attention.protected_writes(policy)] == ["fsuid.val"]
    assert [pointer.field for pointer in attention.writable_pointers(policy)] == ["destructor"]


def test_memory_without_a_name_ties_no_modules_together():
    nameless = build.placement("unknown", "mediate", ("e1000", "ipv6"), kind="unknown")
    policy = build.sample(objects=(nameless,), writes=(build.write("ipv6", nameless, None, 0, 8),))
    assert nameless.owner == "e1000"
    assert ("ipv6", "e1000") not in graph.edges(policy)
