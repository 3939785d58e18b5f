"""`[[check]]` rules: the rows that they give, and what is said of those that do not fit."""

import pytest

import bulkhead
from bulkhead_policy.errors import BulkheadError

SHARED = """
struct inner { short delta; };
struct request { u32 len; struct inner inner; u8 flag : 1; char name[8]; };
struct ops { int (*open)(int); };
int submit(int queue, struct request *r, void *raw), run(struct ops *), missing(void *);
void notify(u8 event);
"""
CORE = """
int submit(int queue, struct request *r, void *raw) { return queue < 0 || queue > 7 ? -22 : 0; }
void notify(u8 event) {}
int run(struct ops *ops) { return ops->open(1); }
int internal(int x) { return x; }
"""
MODULE = """
static int open(int x) { return x; }
static struct ops ops = {open};
void start_%s(int q, void *p) { submit(q, p, p); notify(3); missing(p); run(&ops); }
"""


@pytest.fixture
def apply(analyse, tmp_path):
    """Returns the rule rows for some `[[check]]`s, the first of which starts on line 2."""
    paths = analyse.compile(SHARED, vmlinux=CORE, disk=MODULE % "disk", nic=MODULE % "nic")

    def run(*checks, after=""):
        text = "".join(f"\n[[check]]\n{check}\n" for check in checks)
        (tmp_path / "rules.toml").write_text(text + after)
        policy = bulkhead.analyze(paths, rules=tmp_path / "rules.toml", svf=False)
        return [row for row in policy.query("checks") if row["origin"] == "rule"]

    return run


def rule(function, value, ranges="[[0, 1]]", more=""):
    return f'function = "{function}"\nvalue = "{value}"\nranges = {ranges}\n{more}'


def test_every_form_of_value(apply):
    expected = {
        "arg0": ("arg0", 0, None, False, 32, True),
        "ret": ("ret", None, None, False, 32, True),
        "arg1 -> len": ("arg1->len", 1, 0, False, 32, False),
        "arg1->inner.delta": ("arg1->inner.delta", 1, 4, False, 16, True),
        "be32(arg2+4)": ("be32(arg2+4)", 2, 4, True, 32, False),
        "be16(arg1->inner.delta)": ("be16(arg1+4)", 1, 4, True, 16, False),
        "s8(arg2+0x10)": ("s8(arg2+16)", 2, 16, False, 8, True),
        "le64(arg2+24)": ("u64(arg2+24)", 2, 24, False, 64, False),
        "be32(arg0)": ("be32(arg0)", 0, None, True, 32, False),
    }
    rows = apply(*(rule("submit", value) for value in expected))
    rows.sort(key=lambda row: row["evidence"]["line"])
    found = [(r["value"], *r["operand"].values(), r["width"], r["signed"]) for r in rows]
    assert found == list(expected.values())


def test_a_row_keeps_the_rules_ranges_error_source_and_line(apply):
    more = 'error = "ERANGE"\nsource = "nic"'
    (row,) = apply(rule("submit", "arg0", "[[4, 5], [-1, 2]]", more))
    assert row["ranges"] == [[-1, 2], [4, 5]]
    assert (row["target"], row["source"], row["error"]) == ("core", "nic", "ERANGE")
    assert (row["evidence"]["file"], row["evidence"]["line"]) == ("rules.toml", 2)


def test_a_module_stands_for_its_compartment(apply):
    check = rule("submit", "arg0", more='source = "nic"')
    (row,) = apply(check, after='[compartments]\nnet = ["nic"]\n')
    assert row["source"] == "net"


def test_file_chooses_among_static_functions(apply):
    (row,) = apply(rule("open", "arg0", more='file = "nic.c"'))
    assert (row["target"], row["file"]) == ("nic", "nic.c")


def test_raw_bytes_need_no_types(apply):
    (row,) = apply(rule("missing", "u16(arg0+2)"))
    assert (row["file"], row["width"]) == (None, 16)


MISFITS = {
    rule("sumbit", "arg0"): "no gate leads to a function 'sumbit'. Did you mean 'submit'?",
    rule("internal", "arg0"): "no other compartment calls internal",
    rule("open", "arg0"): "open is defined in disk.c and nic.c. Choose one with `file`.",
    rule("submit", "arg0", more='file = "x.c"'): "not defined in 'x.c'. Use 'vmlinux.c'.",
    rule("submit", "arg0", more='source = "usb"'): "Its callers are disk, nic.",
    rule("submit", "queue"): "'queue' is no value",
    rule("submit", "arg1+4"): "'arg1+4' is no value",
    rule("submit", "arg3"): "submit has no arg3: its last is arg2.",
    rule("submit", "arg1"): "arg1 of submit is not an integer",
    rule("submit", "arg0->len"): "arg0 of submit is not a pointer",
    rule("submit", "be32(arg0+4)"): "arg0 of submit is not a pointer",
    rule("submit", "arg2->len"): "arg2 of submit points to no struct",
    rule("submit", "arg1->lem"): "struct request has no field 'lem'. Did you mean 'len'?",
    rule("submit", "arg1->flag"): "struct request.flag is not an integer",
    rule("submit", "arg1->name"): "struct request.name is not an integer",
    rule("submit", "be16(arg1->len)"): "has 32 bits, not 16",
    rule("submit", "u8(arg2+4294967296)"): "is out of reach",
    rule("notify", "ret"): "ret of notify is not an integer",
    rule("missing", "arg0"): "the types of missing are not known",
    rule("notify", "arg0", "[[0, 256]]"): "0..256 does not fit arg0 of notify, which is 0..255",
    rule("submit", "arg1->len", "[[-1, 4]]"): "does not fit arg1->len",
    rule("notify", "arg0", "[[3, 3]]", 'error = "EINVAL"'): "notify returns nothing",
    rule("submit", "arg0", "[[8, 9]]"): "submit accepts only 0..7 (vmlinux.c:3)",
    rule("submit", "ret", "[[1, 9]]"): "the code can only give -22, 0",
    rule("notify", "arg0", "[[4, 9]]", 'source = "nic"'): "the code can only give 3 (nic.c:5)",
    rule("submit", "arg1->len", "[[2, 3]]"): "another rule allows only 0..1 (rules.toml:2)",
}


def test_a_rule_that_does_not_fit_is_an_error_with_its_line(apply, tmp_path):
    for check, message in MISFITS.items():
        with pytest.raises(BulkheadError) as caught:
            apply(rule("submit", "arg1->len"), check)
        assert str(caught.value).startswith(f"{tmp_path / 'rules.toml'}:8: "), check
        assert message in str(caught.value)
