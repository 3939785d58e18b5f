"""`[[allocator]]` and `[[argument]]` add to what is known of Linux."""

import pytest

from bulkhead_generators import gate_plan
from bulkhead_policy.errors import BulkheadError

SOURCES = {
    "shared": "struct slot { long a, b; }; void *take(int, size_t), give(int, void *);",
    "core": """
        static char arena[4096]; static long used;
        noinline void *take(int pool, size_t size) { return arena + (used += size); }
        noinline void give(int pool, void *p) { used--; }
        """,
    "a": "void f(void) { struct slot *s = take(0, sizeof(*s)); s->a = 1; give(0, s); }",
}
ALLOCATOR = '[[allocator]]\nfunction = "take"\nsize = 1\n'
ARGUMENT = '[[argument]]\nfunction = "give"\nindex = 1\nuse = "frees"\n'


def sites(policy):
    return [site.allocator for row in policy.objects for site in row.sites]


def test_an_allocator_makes_a_site_for_the_analysis_and_the_pass(analyse):
    ruled = analyse(**SOURCES, rules=ALLOCATOR)._content
    assert sites(ruled) == ["take"]
    assert gate_plan.known(ruled).allocators["take"].size == 1
    plain = analyse(**SOURCES)._content
    assert sites(plain) == [] and "take" not in gate_plan.known(plain).allocators
    both = analyse(**SOURCES, rules=ALLOCATOR + ARGUMENT)._content
    assert ruled.made_by.rules != both.made_by.rules


def test_an_argument_is_checked_at_the_gate(analyse):
    def uses(**rules):
        gates = analyse(**SOURCES, **rules)._content.gates
        return [use for row in gates if row.function == "give" for use in row.uses]

    assert (uses(rules=ARGUMENT), uses()) == ([(1, "frees")], [])


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (ALLOCATOR.replace("take", "tale"), "1: the inputs have no function 'tale'.*take"),
        (ALLOCATOR.replace("take", "take()"), "2: in .*allocator"),
        (ALLOCATOR.replace("take", "kmemdup"), "1: 'kmemdup' is already known"),
        (ALLOCATOR * 2, "4: 'take' is already known"),
        (ALLOCATOR.replace("size = 1", 'memory = "range"'), "1: 'range' memory needs a `size`"),
        (ARGUMENT.replace("1", "2"), "1: give has no argument 2"),
        (ARGUMENT.replace("frees", "free"), "4: in .*argument"),
    ],
)
def test_a_rule_that_fits_nothing_names_its_line(analyse, rules, cause):
    with pytest.raises(BulkheadError, match=f"rules.toml:{cause}"):
        analyse(**SOURCES, rules=rules)
