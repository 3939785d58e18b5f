import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead_policy import profile
from bulkhead_policy.errors import BulkheadError

STATS = """\
{"kind":"totals","calls":200,"per_cpu":[1,2]}
{"kind":"crossing","source":"ipv6","target":"core","count":123}
{"kind":"crossing","source":"ipv6","target":"nf_tables","count":7,"later":true}
{"kind":"crossing","source":"idle","target":"core","count":0}
{"kind":"fault","compartment":"ipv6","object":"struct sock","count":12}
"""


@pytest.fixture
def load(tmp_path):
    def read(content):
        path = tmp_path / "my stats"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return profile.load(path)

    return read


def test_crossings_and_faults_are_read_and_other_lines_skipped(load):
    found = load(STATS)
    assert found.crossings == {("ipv6", "core"): 123, ("ipv6", "nf_tables"): 7}
    assert found.faults == {("ipv6", "struct sock"): 12}


def test_the_way_it_was_saved_makes_no_difference(load):
    lines = STATS.splitlines()[::-1]
    saved = "\ufeff" + "\r\n\r\n".join(f" {line}\t" for line in lines)
    assert load(saved) == load(STATS)
    assert load(saved).digest() == load(STATS).digest() != load(STATS * 2).digest()
    assert load(f"\ufeff{STATS}" * 2) == load(STATS * 2)


NAMES = st.text(min_size=1, max_size=3)


@given(st.lists(st.tuples(NAMES, NAMES, st.integers(1, 2**63 - 1)), min_size=1))
def test_repeated_lines_add_up(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "repeated"
    lines = [{"kind": "crossing", "source": a, "target": b, "count": n} for a, b, n in rows * 2]
    path.write_text("\n".join(json.dumps(line, ensure_ascii=False) for line in lines))
    expected = Counter()
    for source, target, count in rows:
        expected[source, target] += 2 * count
    found = profile.load(path)
    assert found.crossings == expected
    assert len(found.digest()) == 64


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("64 bytes from ::1", "not a line of a profile"),
        ("[]", "Expected `object`"),
        ('{"source":"a"}', "missing required field `kind`"),
        ('{"kind":"crossing","source":"a","count":1}', "missing required field `target`"),
        ('{"kind":"crossing","source":"","target":"b","count":1}', "source"),
        ('{"kind":"crossing","source":"a","target":"b","count":-1}', ">= 0"),
        ('{"kind":"fault","compartment":"a","object":"b","count":1.5}', "Expected `int`"),
        ('{"kind":"fault","compartment":"a","obj', "truncated"),
        pytest.param('{"kind":"x","y":' + "[" * 60_000, "nested too deeply", id="deep"),
        pytest.param("x" * 70_000, "longer than 65,536", id="long"),
    ],
)
def test_a_bad_line_is_named(load, line, cause):
    with pytest.raises(BulkheadError, match=f"my stats:6: .*{cause}.*bulkheadctl stats"):
        load(STATS + line)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "counts no"), ('{"kind":"totals"}', "counts no"), (STATS.encode("utf-16"), "not UTF-8")],
)
def test_a_file_that_is_no_profile_is_refused(load, content, cause):
    with pytest.raises(BulkheadError, match=cause):
        load(content)


def test_modules_stand_for_their_compartment(load):
    typed = load(STATS.replace("nf_tables", "nf-tables"))
    found = typed.resolve({"core": "core", "ipv6": "net", "nf_tables": "net", "net": "net"})
    assert found.crossings == {("net", "core"): 123}
    assert found.faults == {("net", "struct sock"): 12}


def test_an_unknown_compartment_is_named_with_its_line(load):
    known = {name: name for name in ("core", "ipv6", "nf_table")}
    with pytest.raises(BulkheadError, match=r"my stats:3: .*'nf_tables'.*mean 'nf_table'"):
        load(STATS).resolve(known)


def loaded_rows(*names):
    return "".join(f'{{"kind":"compartment","compartment":"{n}","key":5}}\n' for n in names)


def test_a_loaded_module_without_a_count_was_called_once(load):
    known = {name: name for name in ("core", "ipv6", "nf_tables", "brd", "ext2")}
    found = load(loaded_rows("core", "ipv6", "brd", "elsewhere") + STATS).with_loaded(["ext2"])
    assert found.resolve(known).crossings == {
        **load(STATS).crossings,
        ("core", "brd"): 1,
        ("core", "ext2"): 1,
    }
    assert found.strangers(known) == ["elsewhere"]
    assert load(loaded_rows("ipv6") + STATS).resolve(known).digest() == load(STATS).digest()


def test_loaded_modules_alone_are_a_profile_but_the_core_is_none(load):
    assert load(loaded_rows("core", "brd")).loaded == {"brd"}
    with pytest.raises(BulkheadError, match="names no module"):
        load(loaded_rows("core"))
