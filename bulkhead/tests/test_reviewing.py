import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pytest

import bulkhead
import sample_policy as build
from bulkhead_policy import query, storage
from bulkhead_policy.text import printable
from policy_strategies import HOSTILE_NAMES, hostile

HOSTILE = "".join(HOSTILE_NAMES)


@pytest.fixture
def pair(tmp_path):
    """The sample policy, and one that lacks its first gate."""
    storage.save(build.sample(), tmp_path / "wide")
    storage.save(build.sample(gates=build.sample().gates[1:]), tmp_path / "narrow")
    return tmp_path / "wide", tmp_path / "narrow"


@pytest.mark.parametrize(
    ("compartment", "subject", "status", "verdict"),
    [("e1000", "kfree", 0, "yes"), ("e1000", "cred", 1, "no"), ("ipv6", "cred", 1, "unknown")],
)
def test_why_exits_with_its_answer(compartment, subject, status, verdict, cli, saved):
    result = cli("why", saved(), compartment, subject)
    answer = bulkhead.load(saved()).why(compartment, subject)
    assert (result.returncode, result.stdout, result.stderr) == (status, f"{answer}\n", "")
    assert (answer.verdict, bool(answer)) == (verdict, status == 0)


def test_why_suggests_names(cli, saved):
    assert "Did you mean 'kfree'?" in cli.refuses("why", saved(), "e1000", "kfre")


CALL = {"kind": "call", "compartment": "ipv6", "object": "kfree"}


def test_learn_prints_rules_and_counts_them_apart(cli, saved, tmp_path):
    log = tmp_path / "audit log"
    log.write_text(f'{json.dumps(CALL)}\n{{"kind": "lost", "count": 3}}\n')
    result, lesson = cli("learn", saved(), log), bulkhead.load(saved()).learn(log)
    assert (result.returncode, result.stdout) == (0, str(lesson))
    assert result.stderr == "1 rule proposed, 0 withheld, and 1 record that no rule fixes.\n"
    assert [row["rule"] for row in lesson.proposed] == [{"source": "ipv6", "function": "kfree"}]
    assert [row["records"][0]["count"] for row in lesson.unfixed] == [3]
    assert "policy.json:1: not a line of an audit log" in cli.refuses("learn", saved(), saved())


def test_why_explains_a_log_or_one_of_its_lines(cli, saved, tmp_path):
    log = tmp_path / "log"
    log.touch()
    assert cli.ok("why", saved(), "--log", log) == "The log is empty.\n"
    log.write_text(json.dumps(CALL))
    expected = (1, f"{bulkhead.load(saved()).why_logged(CALL)}\n")
    for result in (cli("why", saved(), "--log", log), cli("why", saved(), json.dumps(CALL))):
        assert (result.returncode, result.stdout) == expected
    assert "or --log FILE" in cli.refuses("why", saved(), "e1000")


def test_diff_exits_as_it_is_told_to(cli, pair):
    wide, narrow = pair
    assert cli.ok("diff", wide, wide) == "No change in meaning.\n"
    assert cli("diff", wide, narrow).returncode == 1
    assert cli.ok("diff", wide, narrow, "--fail-on", "widening").endswith("1 change, 0 widening\n")
    result = cli("diff", narrow, wide, "--fail-on", "widening")
    assert result.returncode == 1
    assert result.stdout.endswith("\n1 change, 1 widening (1 gate)\n")


def test_diff_rows_for_a_program(cli, pair):
    wide, narrow = pair
    row = {
        "change": "added",
        "widening": True,
        "kind": "gate",
        "compartment": "core",
        "subject": "e1000_init_module",
        "detail": "in e1000: callback, switches rights",
        "evidence": {"file": build.E1000, "line": 10, "function": "e1000_probe"},
    }
    assert json.loads(cli("diff", narrow, wide, "--json").stdout) == [row]
    frame = pd.DataFrame(bulkhead.load(narrow).diff(bulkhead.load(wide)))
    assert frame.to_dict("records") == [row | {"evidence": f"{build.E1000}:10"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (storage.dumps(build.sample())[:900], "damaged"),
        (storage.dumps(build.sample()).replace(b'"version": 2', b'"version": 3'), "Upgrade"),
    ],
    ids=["damaged", "newer"],
)
def test_a_bad_policy_is_one_message_and_no_file(content, message, cli, saved, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    for command in (
        ("why", "bad", "e1000", "kfree"),
        ("diff", saved(), "bad"),
        ("report", "bad", "-o", "report.html"),
    ):
        refusal = cli.refuses(*command, cwd=tmp_path)
        assert refusal.startswith("bulkhead: bad: ")
        assert message in refusal
    assert not (tmp_path / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [("report",), *(("generate", "--format", f) for f in ("cpm", "dot", "graphml"))]
)
def test_the_same_policy_gives_the_same_bytes(command, cli, saved):
    first, second = (
        cli.ok(*command, saved(), "-o", "/dev/stdout", env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second != ""


def test_names_cannot_drive_the_terminal(cli, saved, tmp_path):
    storage.save(hostile(HOSTILE), tmp_path / "hostile")
    explained = cli.ok("why", tmp_path / "hostile", f"e1000{HOSTILE}", f"kfree{HOSTILE}")
    for output in (explained, cli("diff", saved(), tmp_path / "hostile").stdout):
        assert printable(f"kfree{HOSTILE}") in output
        assert all(line.isprintable() for line in output.split("\n"))


def test_a_question_loads_no_heavy_library(saved):
    program = "import bulkhead.cli, sys; bulkhead.load(sys.argv[1]).why('e1000', 'kfree')"
    command = [sys.executable, "-c", f"{program}; print(*sys.modules)", saved()]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "msgspec" in loaded
    assert not loaded & {"bokeh", "jinja2", "networkx", "numpy", "yaml", "z3"}


@pytest.mark.parametrize("kind", query.TABLES)
def test_pandas_takes_each_table_and_an_empty_one_keeps_its_columns(kind):
    policy = bulkhead.Policy(build.having(kind, build.sample()))
    frame = pd.DataFrame(policy.table(kind))
    assert len(frame) == len(frame.drop_duplicates()) == len(policy.query(kind)) > 0
    assert list(bulkhead.Policy(build.empty()).table(kind)) == list(frame.columns)


def test_a_table_is_flat_and_filtered(saved):
    policy = bulkhead.load(saved())
    assert policy.table("gates", source="netfilter")["evidence"] == [f"{build.NFT}:70"]
    assert policy.table("compartments", source="e1000")["indirect_calls"] == [4]
    assert policy.table("pointers")["targets"] == [("sock_wfree", "e1000_open")]


def test_the_graph_is_the_callers_to_change(saved):
    policy = bulkhead.load(saved())
    policy.graph().remove_node("core")
    assert sorted(policy.graph().successors("core")) == ["e1000", "netfilter"]


def test_a_compartment_is_found_by_its_module(saved):
    policy = bulkhead.load(saved())
    assert policy.compartment("nf-tables.ko").name == "netfilter"
    with pytest.raises(bulkhead.BulkheadError, match="Did you mean 'ipv6'"):
        policy.draw("ip6")


class Parsed(HTMLParser):
    def __init__(self, displayed):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(displayed._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(
    ("display", "shown"),
    [
        (lambda policy, name: policy, "nft_parse_register"),
        (lambda policy, name: policy.compartment(f"netfilter{name}"), "ipv6"),
        (lambda policy, name: policy.why(f"e1000{name}", f"kfree{name}"), "mm/slab_common.c"),
    ],
    ids=["policy", "compartment", "why"],
)
def test_jupyter_shows_names_as_text(display, shown):
    plain, odd = (Parsed(display(bulkhead.Policy(hostile(name)), name)) for name in ("_", HOSTILE))
    assert odd.tags == plain.tags
    assert printable(shown + HOSTILE) in odd.texts


def test_risks_says_when_it_shows_only_the_first(cli):
    example = "notebooks/examples/policy.json"
    rows = json.loads(cli.ok("risks", example, "--json"))
    assert rows == bulkhead.load(example).risks() and len(rows) > 20
    assert f"The first 20 of {len(rows)} risks" in cli.ok("risks", example)
    assert cli.ok("risks", example, "--top", str(len(rows))).endswith(f"\n{len(rows)} risks.\n")
    own = json.loads(cli.ok("risks", example, "--json", "--source", "nf-nat"))
    assert own == [row for row in rows if row["compartment"] == "nf_nat"]


@pytest.mark.parametrize(("function", "status"), [("strlen", 0), ("commit_creds", 1)])
def test_diff_can_fail_on_a_new_risk_alone(cli, tmp_path, function, status):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    gates = (*build.sample().gates, build.gate(40, "e1000", "core", function))
    storage.save(build.sample(), old)
    storage.save(build.sample(gates=gates), new)
    assert cli("diff", old, new, "--fail-on", "risk").returncode == status
    assert cli("diff", new, old, "--fail-on", "risk").returncode == 0
