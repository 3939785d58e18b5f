import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead_policy import rules
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.rules import Access, Allow, Member, Protect, ValueCheck

TEXT = """\
# modprobe_path and [[deny]] in a comment are no rules.
protect = [
  "struct  cred",
  "modprobe_path",
]

[compartments]
net-filter = ["nf-tables.ko",
              "nft_*"]
drivers = "./drivers/net/*"

[[deny]]
source = "e1000"
target = "net-filter"

[[allow]]  # a comment
source = "overlay"
object = "struct cred"
field = "fsuid"

[[deny]]
source = " dummy "
function = "kfree"

[[check]]
function = "nft_parse_register_load"
value = "be32( arg1 + 4 )"
ranges = [[8, 23], [0, 2], [3, 4]]
error = "-erange"
"""
CHECK = '[[check]]\nfunction = "f"\nvalue = "arg0"\n'


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "mine.toml"

    def load(text):
        path.write_bytes(text.encode())
        return rules.load(path)

    return load


def test_each_rule_is_normalised_and_knows_its_line(load):
    found = load(TEXT)
    assert found.protect == (Protect("struct cred", line=3), Protect("modprobe_path", line=4))
    assert found.members == (
        Member("net_filter", "nf_tables", line=8),
        Member("net_filter", "nft_*", line=9),
        Member("drivers", "drivers/net/*", line=10),
    )
    assert [member.is_path for member in found.members] == [False, False, True]
    assert found.deny == (
        Access("e1000", target="net_filter", line=12),
        Access("dummy", function="kfree", line=21),
    )
    assert found.allow == (Allow("overlay", object="struct cred", field="fsuid", line=16),)
    assert found.checks == (
        ValueCheck("nft_parse_register_load", "be32(arg1+4)", ((0, 4), (8, 23)), "ERANGE", line=25),
    )


def test_errors_name_the_real_file_and_evidence_does_not(load):
    found = load(TEXT)
    assert str(found.error(found.deny[1], "no match.")).endswith("/mine.toml:21: no match.")
    assert str(found.deny[1].evidence) == "rules.toml:21"


def test_a_bom_and_crlf_make_no_difference(load):
    assert load("\ufeff" + TEXT.replace("\n", "\r\n")) == load(TEXT)


def test_the_digest_follows_the_meaning_only(load):
    digest = load(TEXT).digest()
    assert load("\n\n" + TEXT.replace("-erange", "ERANGE").replace('"', "'")).digest() == digest
    assert load(TEXT.replace("23", "24")).digest() != digest
    assert load(TEXT.replace("[[allow]]", "[[deny]]")).digest() != digest
    assert load("# nothing\n").digest() is None


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("\n\nprotect = = 1\n\n", 3, "not valid TOML"),
        ('\nprotect = ["a"', 2, "not valid TOML"),
        ('\nprotetc = ["a"]', 2, "unknown key 'protetc'. Did you mean 'protect'?"),
        ("\n[[denny]]", 2, "Did you mean 'deny'?"),
        ("\nprotect = [1]", 2, "must be a list of names"),
        ('\nprotect = [" "]', 2, "must be a list of names"),
        ('[compartments]\na = ["b"]\nprotect = ["c"]', 3, "Move it above the first table"),
        (CHECK + 'protect = ["c"]', 4, "Move it above the first table"),
        ("\n[[compartments]]", 2, "with single brackets"),
        ("[compartments]\na = []", 2, "needs a name and members"),
        ('\n[deny]\nsource = "a"', 2, "with double brackets"),
        ('[[deny]]\nsource = "a"\ntarget = "b"\n[[deny]]\nsorce = "a"', 5, "'source'?"),
        ('[[deny]]\nsource = "a"\nline = 7', 3, "unknown key 'line'"),
        ('\n[[deny]]\ntarget = "a"', 2, "missing required field `source`"),
        ('[[deny]]\nsource = "a"\ntarget = 1', 3, "Expected `str"),
        ('[[deny]]\nsource = "a"', 1, "takes `target` or `function`"),
        ('[[allow]]\nsource = "a"\ntarget = "b"\nobject = "c"', 1, "takes `target`"),
        ('[[allow]]\nsource = "a"\nfield = "c"', 1, "takes `target`"),
        (CHECK + "ranges = []", 4, "[low, high] pairs"),
        (CHECK + "ranges = [[2, 1]]", 4, "low first"),
        (CHECK + "ranges = [0, 4]", 4, "Expected `array`"),
        (CHECK + "ranges = [[0, 1.5]]", 4, "Expected `int`"),
        (CHECK + 'ranges = [[0, 1]]\nerror = "EINVALID"', 5, "Did you mean 'EINVAL'"),
        (CHECK + 'ranges = [[0, 1]]\nerror = "-"', 5, "unknown error"),
    ],
)
def test_a_mistake_names_its_line(text, line, message, load):
    with pytest.raises(BulkheadError, match=rf"mine\.toml:{line}: .*{re.escape(message)}"):
        load(text)


def test_limits(load):
    with pytest.raises(BulkheadError, match="larger than 4 MiB"):
        load("#" * (rules.MAX_BYTES + 1))
    with pytest.raises(BulkheadError, match="nested too deeply"):
        load("protect = " + "[" * 100_000)


@pytest.mark.parametrize("part", ["a.", '"a" . ', "'#'.", r'"\"".'])
@pytest.mark.parametrize("shape", ["{}b = 1", "[{}b]", "[[{}b]]", "x = {{ {}b = 1 }}"])
@pytest.mark.parametrize("before", ["# it's", 'y = """a""""', "y = 'a\\'"])
def test_a_key_of_many_parts_is_refused(before, shape, part, load):
    with pytest.raises(BulkheadError, match="toml:2: nested too deeply"):
        load(f"{before}\n{shape.format(part * 50)}")


def test_dots_in_strings_and_comments_are_no_parts(load):
    found = load('# a.b.c.d.e.f\ncompartments."a.b.c.d.e" = ["""\n../../../x.c""", \'f.g.h.i.j\']')
    assert [member.line for member in found.members] == [2, 3]


def test_a_long_name_is_refused(load):
    with pytest.raises(BulkheadError, match="toml:1: a name is longer than 1,024"):
        load(f'protect = ["{"[" * 1025}"]')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "row", "last"),
    [
        ("[compartments]\n{}", 'c{0} = "m{0}"\n', 100_001),
        ("protect = [{}]", '"o{0}",', 1),
        ("protect = [{}]", '"\\u0061{0}",\n', 1),
    ],
)
def test_rules_that_would_take_hours_at_a_square_cost_get_their_lines(shape, row, last, load):
    found = load(shape.format("".join(map(row.format, range(100_000)))))
    assert (*found.protect, *found.members)[-1].line == last


@given(lines=st.lists(st.sampled_from(TEXT.splitlines()), max_size=8))
def test_shuffled_lines_give_rules_on_real_lines_or_our_error(lines, load):
    with suppress(BulkheadError):
        found = load("\n".join(lines))
        for rule in (*found.protect, *found.members, *found.deny, *found.allow, *found.checks):
            assert lines[rule.line - 1].strip()[0] != "#"
