"""The rule that a risk comes with closes it, or says why `analyze` refuses it."""

import pytest

import bulkhead

SHARED = """
struct cred { int usage, uid; }; struct inode { struct sk_buff hot; long i_mode, i_size; };
struct ops { int (*run)(struct cred *); }; int commit_creds(struct cred *);
"""
CORE = """
struct cred *current; struct ops ops = { commit_creds };
int commit_creds(struct cred *new) { current = new; return 0; }
void *make(void) { struct inode *i = kmalloc(sizeof(*i), 0); return i; }
"""


def first(policy, name):
    return next((risk for risk in policy.risks("a") if risk["object"] == name), None)


@pytest.mark.parametrize(
    ("code", "name", "least"),
    [
        ("int f(struct ops *o, struct cred *c) { return o->run(c); }", "commit_creds", 91),
        ("void f(struct cred *c, long n) { memset(c, 0, n); }", "struct cred", 50),
    ],
)
def test_it_closes_what_the_analysis_could_not_rule_out(analyse, code, name, least):
    risk = first(analyse(SHARED, core=CORE, a=code), name)
    assert risk["score"] >= least
    assert not first(analyse(SHARED, rules=risk["rule"], core=CORE, a=code), name)


def test_it_says_so_if_the_code_needs_the_right(analyse):
    code = "void f(struct cred *c) { c->uid = 0; }"
    risk = first(analyse(SHARED, core=CORE, a=code), "struct cred")
    assert "`analyze` refuses the rule" in risk["rule"]
    with pytest.raises(bulkhead.BulkheadError, match="contradicts"):
        analyse(SHARED, rules=risk["rule"], core=CORE, a=code)


def test_protection_leaves_a_class_member_only_its_rows(analyse):
    code = "void f(struct inode *i) { i->i_size = 0; }"
    policy = analyse(SHARED, core=CORE, a=code)
    risk = first(policy, "struct inode")
    after = first(analyse(SHARED, rules=risk["rule"], core=CORE, a=code), "struct inode")
    assert risk["score"] > 80 > 20 > after["score"]
