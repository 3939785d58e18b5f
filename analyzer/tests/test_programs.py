"""Which functions of a program reach a group, and the rules that a program's policy takes."""

import random
import subprocess

import pytest

import bulkhead
import program_runs as runs
from bulkhead_toolchain import llvm

pytestmark = pytest.mark.slow

GROUP = '[[group]]\nname = "key"\nobjects = ["secret"]\n'
SOURCE = """
#include <stdlib.h>
char secret[8], other[8];
_Thread_local int own;
static int first(const char *text) { return *text; }
void *make(void) { return malloc(8); }
int main(void) { other[0] = 1; return first(secret) + own; }
"""
#: Each takes `p` to `q` by another way. `N` is the step's number.
STEPS = [
    "static struct { long n; char *to, *decoy; } s; s.to = p; s.decoy = other;"
    "q = s.to; decoy(s.decoy);",
    "char **heap = malloc(32); heap[rand() % 1] = p; q = heap[0];",
    "struct outer a, b; a.in.to = p; b = a; q = b.in.to;",
    "struct outer a; struct inner b; a.in.to = p; b = a.in; q = b.to;",
    "struct outer a; struct inner b = {0, p}; a.in = b; q = a.in.to;",
    "struct outer a; a.to = p;"
    "q = ((struct outer *)((char *)&a.in - offsetof(struct outer, in)))->to;",
    "static struct outer table[4]; table[2].in.to = p; q = table[2 + rand() % 1].in.to;",
    "static volatile uintptr_t number; number = (uintptr_t)p | 1; q = (char *)(number & ~1ul);",
    "static char *_Atomic shared; shared = p; q = shared;",
    "char *(*volatile call)(char *) = same; q = call(p);",
    "q = last(2, other, p);",
    "q = strchr(p, 0);",
    'char c; __asm__("movb (%1), %0" : "=q"(c) : "r"(p)); q = p + c;',
    "strtol(p, &q, 10);",
    "q = boxed((struct inner){0, p}).to;",
    "char **v = malloc(8); *v = p; v = realloc(v, 4000); q = *v;",
    "pthread_key_t k; pthread_key_create(&k, 0); pthread_setspecific(k, p);"
    "q = pthread_getspecific(k);",
]
PRELUDE = """
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
struct inner { long n; char *to; };
struct outer { char *to; long n[3]; struct inner in; };
_Alignas(2) char secret[8];
char other[8];
static int decoy(char *p) { return *(volatile char *)p; }
static char *same(char *p) { return p; }
static struct inner boxed(struct inner given) { return given; }
static char *last(int n, ...) {
  va_list rest; char *p = 0; va_start(rest, n); while (n--) p = va_arg(rest, char *); return p;
}
"""


def derive(folder, rules, source=SOURCE, flags=("-Xclang", "-disable-llvm-passes")):
    (folder / "rules.toml").write_bytes(rules.encode())
    command = [
        llvm.find().tool("clang"),
        "-O2",
        "-g",
        *flags,
        "-emit-llvm",
        "-c",
        "-xc",
        "-",
        "-o",
        folder / "a.bc",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    return bulkhead.analyze(folder / "a.bc", rules=folder / "rules.toml")


def openers(policy):
    return {(row["function"], row["right"], row["via"]) for row in policy.query("openings")}


@pytest.mark.parametrize("seed", range(2))
def test_whatever_way_a_pointer_takes_its_reader_can_read(cli, tmp_path, seed):
    """The run is the judge: a function that was missed is denied."""
    steps = random.Random(seed).sample(STEPS, len(STEPS))
    functions = "".join(
        f"static int read{n}(char *p) {{ return *(volatile char *)p; }}\n"
        f"static char *step{n}(char *p) {{ char *q; {step} read{n}(q); return q; }}\n"
        for n, step in enumerate(steps)
    )
    calls = "".join(f"p = step{n}(p);" for n in range(len(steps)))
    (tmp_path / "chain.c").write_text(
        f"{PRELUDE}{functions}int main(void) {{ char *p = secret; {calls} }}"
    )
    runs.build(cli, tmp_path, tmp_path / "chain.c", GROUP)
    assert runs.run_all(tmp_path, "mprotect", {"chain": runs.pack(cli, tmp_path, "mprotect")})[
        "chain"
    ] == (0, "")
    found = {name for name, *_ in openers(bulkhead.load(tmp_path / "policy.json"))}
    assert {f"read{n}" for n in range(len(steps))} <= found and not {
        "decoy",
        "main",
        "same",
    } & found


def test_optimised_ir_names_the_function_of_the_source(tmp_path):
    assert openers(derive(tmp_path, GROUP, flags=())) == {("first", "read", None)}


def test_rules_add_and_remove_openings(tmp_path):
    rules = '[[allow]]\nsource = "ma*"\ngroup = "key"\nright = "write"\nfunction = "mal*"\n'
    rules += '[[deny]]\nsource = "first"\ngroup = "key"\n[[deny]]\nsource = "main"\ngroup = "key"\n'
    assert openers(derive(tmp_path, GROUP + rules)) == {
        ("make", "write", None),
        ("make", "write", "malloc"),
    }


def test_rules_as_people_save_them_mean_the_same(tmp_path):
    clean = derive(tmp_path, GROUP.replace("secret", "allocation in make"))
    typed = '\ufeff[[group]]\r\nname = " key"\r\nobjects = " allocation  in make() "\r\n'
    assert derive(tmp_path, typed) == clean


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            GROUP.replace("secret", "secrte"),
            ":1: the program defines no global 'secrte'. Did you mean",
        ),
        (GROUP.replace("secret", "make"), 'Write "allocation in make"'),
        (GROUP.replace("secret", "allocation in first"), "first calls none of malloc"),
        (GROUP.replace("secret", "own"), "is thread-local"),
        (GROUP + GROUP, ":4: there is a group 'key' already"),
        (GROUP + GROUP.replace("key", "two"), "'secret' is in two groups"),
        (GROUP + 'outside = "write"', r":4: in \[\[group\]\]"),
        (GROUP.replace("key", 'a\\"b'), ":2: a group's name has"),
        ("".join(GROUP.replace("key", f"g{n}") for n in range(13)), "at most 12 groups"),
        (GROUP.replace("secret", "generated code"), 'needs outside = "read"'),
        (
            GROUP + '[[allow]]\nsource = "main"\ngroup = "kye"',
            ":4: no group of globals or allocations is 'kye'",
        ),
        (GROUP + '[[allow]]\nsource = "mian"\ngroup = "key"', "has no function 'mian'"),
        (GROUP + '[[pin]]\ncompartments = ["a"]', "this rule is for a kernel"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused(tmp_path, rules, message):
    with pytest.raises(bulkhead.BulkheadError, match=message):
        derive(tmp_path, rules)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"text", "cannot be read"), (b"BC\xc0\xde\x35\x14", "cannot be read")],
)
def test_what_is_no_ir_is_refused(tmp_path, content, message):
    (tmp_path / "rules.toml").write_text(GROUP)
    (tmp_path / "a.bc").write_bytes(content)
    with pytest.raises(bulkhead.BulkheadError, match=message):
        bulkhead.analyze(tmp_path / "a.bc", rules=tmp_path / "rules.toml")
    with pytest.raises(bulkhead.BulkheadError, match="carries no IR"):
        bulkhead.analyze("/bin/sh", rules=tmp_path / "rules.toml")
