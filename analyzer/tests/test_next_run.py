"""Rules that are learned from one run hold on the next, and open no more than they must."""

import json
import subprocess
from itertools import chain

import pytest

import bulkhead
from bulkhead import BulkheadError
from bulkhead_policy import storage
from models.rows import BINARY_STACK, Instance, Monitor

SHARED = """
struct cred { int uid; };
struct slot { int state, owner; char tag[8]; };
struct shelf { long id; struct slot slots[3]; };
struct job { long state, started; char name[16]; long after; };
struct note { long length; char text[]; };
struct ring { long head; struct slot slots[4]; long tail; };
struct queue { long count; struct slot slots[]; };
struct store { struct shelf shelves[2]; };
struct device { long id, flags; };
struct entry { long key, value, uses; };
struct pair { union { struct { int low, high; }; int both[2]; }; };
struct holder { long size; char *buffer; };
struct keeper { long count; char name[8]; struct cred cred; };
union reply { char byte; short word; char block[32]; };
void keep(void *), tick(void);
"""
CORE = """
static struct job first, table[4];
static char text[64];
static struct cred creds[4];
struct slot loose;
void *kept;
noinline void keep(void *p) { kept = p; }
void tick(void) { keep(&first); keep(table); keep(text); keep(creds); keep(&loose); }
#define FIRST(type, name, field) \\
    type *make_##name(long n) { type *p = kmalloc(n, 0); p->field = 1; keep(p); return p; }
FIRST(struct job, job, state)
FIRST(struct note, note, length)
FIRST(struct ring, ring, head)
FIRST(struct queue, queue, count)
FIRST(struct store, store, shelves[0].id)
FIRST(struct device, device, id)
FIRST(struct entry, entries, key)
FIRST(struct pair, pair, low)
FIRST(struct keeper, keeper, count)
FIRST(union reply, reply, word)
long look_up(struct entry *all, long n) { return all[n].value++; }
void make_buffer(long n) { keep(kmalloc(n, 0)); }
struct holder *make_both(long n) {
    struct holder *h = kmalloc(sizeof(*h), 0);
    h->buffer = kmalloc(n, 0);
    return h;
}
void wait(void) { struct job mine; char line[40]; keep(&mine); keep(line); }
"""
SOURCES = {"shared": SHARED, "core": CORE, "a": "void f(void) { tick(); }"}


def made(name, size):
    """An allocation by the core's function that has one site."""
    line = next(n for n, text in enumerate(CORE.split("\n"), 2) if f" {name}," in text)
    return Instance(size, function=f"make_{name}", line=line)


def at(function, text, size):
    line = next(n for n, found in enumerate(CORE.split("\n"), 2) if text in found)
    return Instance(size, function=function, line=line)


FIRST = Instance(40, name="first", type="struct job")
TABLE = Instance(160, name="table", type="struct job")
MINE = Instance(40, name="local mine in wait", type="struct job")
LOOSE = Instance(16, name="loose", type="struct slot")
HOLDER = at("make_both", "*h = kmalloc", 16)


def buffer(size):
    return at("make_both", "h->buffer =", size)


#: The stores of the first run and of the second, and bytes that must stay closed.
CASES = {
    "a scalar": (
        [(made("job", 40), 8, 4)],
        [(made("job", 64), 8, 8)],
        [(made("job", 40), 7), (made("job", 40), 16)],
    ),
    "an array": (
        [(made("job", 40), 19, 2)],
        [(made("job", 40), 16, 16)],
        [(made("job", 40), 15), (made("job", 40), 32)],
    ),
    "a flexible array": (
        [(made("note", 16), 9, 3)],
        [(made("note", 4096), 8, 4088)],
        [(made("note", 16), 7)],
    ),
    "an array in a union": ([(made("reply", 32), 0, 1)], [(made("reply", 32), 0, 32)], []),
    "a scalar in a union": (
        [(made("pair", 8), 0, 4)],
        [(made("pair", 8), 0, 4)],
        [(made("pair", 8), 4)],
    ),
    "a tail": (
        [(made("device", 64), 40, 8)],
        [(made("device", 512), 16, 496)],
        [(made("device", 64), 8)],
    ),
    "a field of an element": (
        [(made("ring", 80), 28, 4)],
        [(made("ring", 80), 12, 4), (made("ring", 80), 60, 4)],
        [(made("ring", 80), n) for n in (0, 8, 24, 32, 76)] + [(LOOSE, 4)],
    ),
    "an array in an element of a flexible array": (
        [(made("queue", 40), 33, 1)],
        [(made("queue", 1608), 16, 8), (made("queue", 1608), 1600, 8)],
        [(made("queue", 1608), n) for n in (0, 8, 15, 1599)] + [(LOOSE, 8)],
    ),
    "an element of an element": (
        [(made("store", 112), 24, 4)],
        [(made("store", 112), 8, 4), (made("store", 112), 96, 4)],
        [(made("store", 112), n) for n in (0, 12, 56, 100)],
    ),
    "whole elements": (
        [(made("ring", 80), 24, 16)],
        [(made("ring", 80), 8, 64)],
        [(made("ring", 80), 7), (made("ring", 80), 72)],
    ),
    "an allocated array of structs": (
        [(made("entries", 96), 56, 8)],
        [(made("entries", 2400), 8, 8), (made("entries", 2400), 2384, 8)],
        [(made("entries", 96), n) for n in (0, 48, 64)],
    ),
    "untyped memory": (
        [(at("make_buffer", "void make_buffer", 32), 8, 8)],
        [(at("make_buffer", "void make_buffer", 8192), 0, 8192)],
        [(made("job", 40), 8)],
    ),
    "a buffer beside its struct": (
        [(buffer(64), 0, 50)],
        [(buffer(512), 0, 512)],
        [(HOLDER, 0), (HOLDER, 8)],
    ),
    "a struct beside its buffer": ([(HOLDER, 0, 8)], [(HOLDER, 0, 8)], [(HOLDER, 8)]),
    "a variable's field": ([(FIRST, 20, 1)], [(FIRST, 16, 16)], [(FIRST, 8), (TABLE, 20)]),
    "a variable of structs": (
        [(TABLE, 48, 8)],
        [(TABLE, 8, 8), (TABLE, 128, 8)],
        [(TABLE, 40), (TABLE, 56), (FIRST, 8)],
    ),
    "a variable of bytes": (
        [(Instance(64, name="text"), 3, 2)],
        [(Instance(64, name="text"), 0, 64)],
        [],
    ),
    "a local's field": ([(MINE, 17, 2)], [(MINE, 16, 16)], [(MINE, 8), (FIRST, 17)]),
    "a local of bytes": (
        [(Instance(40, name="local line in wait"), 0, 5)],
        [(Instance(40, name="local line in wait"), 0, 40)],
        [],
    ),
}


def monitor(policy, folder):
    """Saving and loading also validates the policy."""
    policy.save(folder / "policy.json")
    return Monitor(storage.load(folder / "policy.json"))


def audit(policy, folder, stores, who="a"):
    running = monitor(policy, folder)
    for number, store in enumerate(stores):
        running.store(who, *store, symbol=f"f.gated+{number:#x}/0x99")
    (folder / "log").write_text("".join(json.dumps(record) + "\n" for record in running.log))
    return running.log


def check(analyse, folder, first, second, closed):
    before = analyse(**SOURCES)
    assert len(audit(before, folder, first)) == len(first)
    lesson = before.learn(folder / "log")
    assert (lesson.withheld, lesson.unfixed) == ([], [])
    after = analyse(**SOURCES, rules=str(lesson))
    assert audit(after, folder, first + second) == []
    running = monitor(after, folder)
    assert [store for store in closed if running.allows("a", *store)] == []


@pytest.mark.parametrize("case", CASES)
def test_the_next_run_logs_nothing(case, analyse, tmp_path):
    check(analyse, tmp_path, *CASES[case])


def test_nor_does_it_with_another_compiler(analyse_each, tmp_path):
    names = ("a flexible array", "a tail", "a field of an element", "an allocated array of structs")
    cases = (CASES[name] for name in (*names, "a variable of structs", "untyped memory"))
    first, second, closed = ([*chain(*stores)] for stores in zip(*cases, strict=True))
    check(analyse_each, tmp_path, first, second, closed)


def test_the_core_gets_one_field_in_a_modules_array(analyse, tmp_path):
    sources = SOURCES | {"a": "static struct slot own[8]; void f(void) { keep(own); }"}
    own, before = Instance(128, "a", "own", "struct slot"), analyse(**sources)
    audit(before, tmp_path, [(own, 20, 4)], "core")
    after = analyse(**sources, rules=str(before.learn(tmp_path / "log")))
    logged = audit(after, tmp_path, [(own, 4, 4), (own, 116, 4), (own, 112, 4)], "core")
    assert [record["offset"] for record in logged] == [112]


def test_protected_objects_stay_withheld(analyse, tmp_path):
    policy = analyse(**SOURCES)
    creds = Instance(16, name="creds", type="struct cred")
    audit(
        policy, tmp_path, [(made("keeper", 24), 9, 1), (made("keeper", 64), 40, 8), (creds, 4, 4)]
    )
    lesson = policy.learn(tmp_path / "log")
    assert (lesson.proposed, len(lesson.withheld)) == ([], 3)


def test_a_denial_reaches_the_elements_of_an_array(analyse):
    ring = 'source = "a"\nobject = "ring"\n'
    allow = f"[[allow]]\n{ring}offset = 28\nsize = 4\nwiden = true\n"
    assert analyse(**SOURCES, rules=f'{allow}[[deny]]\n{ring}field = "head"')
    with pytest.raises(BulkheadError, match=r"contradicts rules\.toml:1.*ring\.slots\.owner"):
        analyse(**SOURCES, rules=f'{allow}[[deny]]\n{ring}field = "slots"')


@pytest.mark.parametrize(
    ("logged", "now"),
    [
        (Instance(32, function="make_buffer.constprop.3"), at("make_buffer", "void make_b", 99)),
        (Instance(32, function="make_buffer.gated"), at("make_buffer", "void make_b", 99)),
        (Instance(64, name="text.17"), Instance(64, name="text")),
        (Instance(40, name="local line in wait.isra.0"), Instance(40, name="local line in wait")),
    ],
)
def test_a_compilers_suffix_does_not_matter(logged, now, analyse, tmp_path):
    before = analyse(**SOURCES)
    audit(before, tmp_path, [(logged, 2, 4)])
    after = analyse(**SOURCES, rules=str(before.learn(tmp_path / "log")))
    assert audit(after, tmp_path, [(now, 0, now.size)]) == []


def test_a_binary_modules_memory_is_open_at_any_size(analyse, tmp_path):
    (tmp_path / "blob.c").write_text(
        '__attribute__((section(".modinfo"), used)) static const char name[] = "name=blob";\n'
        "void keep(void *); static char word[32]; int init_module(void) { keep(word); return 0; }"
    )
    subprocess.run(["clang-19", "-O2", "-c", "blob.c", "-o", "blob.ko"], cwd=tmp_path, check=True)
    inputs = [*analyse.compile(**SOURCES), tmp_path / "blob.ko"]
    stack, word = Instance(900, "blob", BINARY_STACK), Instance(32, "blob", "word")
    heap = Instance(64, "blob", function="setup.constprop.0")
    before = bulkhead.analyze(inputs, svf=False)
    audit(before, tmp_path, [(stack, 80, 1), (word, 0, 2), (heap, 8, 8)], "core")
    (tmp_path / "rules.toml").write_text(str(before.learn(tmp_path / "log")))
    after = bulkhead.analyze(inputs, rules=tmp_path / "rules.toml", svf=False)
    second = [(stack, 16, 600), (word, 0, 32), (heap._replace(size=4096), 0, 4096)]
    assert audit(after, tmp_path, second, "core") == []
    assert len(audit(after, tmp_path, second, "a")) == 3
