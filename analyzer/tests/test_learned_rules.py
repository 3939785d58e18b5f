"""The rules that `learn` prints are accepted, and give the rows that the log lacked."""

import json
import subprocess

import pytest

import bulkhead
from bulkhead import BulkheadError

SOURCES = {
    "shared": """
    struct cred { int uid; };
    struct job { char state; long started; char name[16]; unsigned a : 3, b : 2; };
    struct note { long length; char text[]; };
    struct keeper { long count; struct cred cred; };
    void keep(void *), tick(void);
    """,
    "core": """
    static struct job first, table[4];
    void *kept;
    noinline void keep(void *p) { kept = p; }
    void tick(void) { keep(&first); keep(table); }
    void start(void) { struct job *job = kmalloc(sizeof(*job), 0); job->state = 1; keep(job); }
    void annotate(void) { struct note *n = kmalloc(99, 0); n->length = 91; keep(n); }
    void hold(void) { struct keeper *k = kmalloc(sizeof(*k), 0); k->count = 1; keep(k); }
    void scratch(void) { keep(kmalloc(64, 0)); }
    void wait(void) { struct job mine; keep(&mine); }
    """,
    "a": """
    struct secret { long key, uses; };
    static struct secret *secret;
    void f(void) { secret = kmalloc(sizeof(*secret), 0); secret->key = 1; tick(); }
    """,
}


def learned(policy, folder, *records):
    (folder / "log").write_text("".join(json.dumps(record) + "\n" for record in records))
    return policy.learn(folder / "log")


def wrote(object, offset, size, compartment="a", **keys):
    keys |= {"object": object, "offset": offset, "size": size}
    return {"kind": "write", "compartment": compartment, **keys}


def from_rules(policy):
    return {
        (row["compartment"], row["object"], row["field"], row["offset"], row["size"])
        for row in policy.query("writes")
        if row["evidence"]["file"] == "rules.toml"
    }


def test_every_name_that_the_log_gives_becomes_rows(analyse, tmp_path):
    lesson = learned(
        analyse(**SOURCES),
        tmp_path,
        wrote("first", 0, 16, type="struct job"),
        wrote("table", 48, 8, type="struct job"),
        wrote("local mine in wait", 20, 2, type="struct job"),
        wrote("local temporary in wait", 0, 4),
        wrote("local spilled in wait", 0, 4, owner="core"),
        wrote("allocation in start", 32, 1),
        wrote("allocation in start", 48, 8),
        wrote("allocation in annotate", 30, 4),
        wrote("allocation in scratch", 8, 8),
        wrote("allocation in tick", 0, 2),
        wrote("struct secret", 8, 8, compartment="core"),
        {"kind": "call", "compartment": "a", "object": "start"},
    )
    assert (lesson.withheld, lesson.unfixed) == ([], [])
    policy = analyse(**SOURCES, rules=str(lesson))
    assert from_rules(policy) == {
        ("a", "first", "state", 0, 1),
        ("a", "first", None, 1, 7),
        ("a", "first", "started", 8, 8),
        ("a", "element of table", "started", 8, 8),
        ("a", "local mine in wait", "name", 16, 16),
        ("a", "local temporary in wait", None, 0, None),
        ("a", "local spilled in wait", None, 0, None),
        ("a", "struct job", "a", 32, 1),
        ("a", "struct job", "b", 32, 1),
        ("a", "struct job", None, 32, 1),
        ("a", "tail of struct job", None, 0, None),
        ("a", "struct note", "text", 8, None),
        ("a", "allocation in scratch", None, 0, None),
        ("a", "allocation in tick", None, 0, None),
        ("core", "struct secret", "uses", 8, 8),
    }
    assert policy.why("a", "start")
    placed = {row["object"]: row for row in policy.query("transfers")}
    for name, function in [("struct job", "start"), ("allocation in scratch", "scratch")]:
        assert [site["evidence"]["function"] for site in placed[name]["sites"]] == [function]
    assert [part["object"] for part in placed["struct job"]["parts"]] == ["tail of struct job"]
    assert [site["mode"] for site in placed["struct secret"]["sites"]] == ["mediate"]
    assert policy.why_logged(wrote("first", 0, 16))


def test_bytes_without_widen_keep_to_their_fields_or_to_themselves(analyse):
    places = [
        ("table", 48),
        ("allocation in start", 48),
        ("allocation in scratch", 8),
        ("first", 20),
    ]
    rule = '[[allow]]\nsource = "a"\nobject = "%s"\noffset = %d\nsize = 8\n'
    assert from_rules(analyse(**SOURCES, rules="".join(rule % place for place in places))) == {
        ("a", "table", None, 48, 8),
        ("a", "tail of struct job", None, 8, 8),
        ("a", "allocation in scratch", None, 8, 8),
        ("a", "first", "name", 16, 16),
    }


def test_a_struct_that_holds_a_protected_one_is_withheld_though_no_module_uses_it(
    analyse, tmp_path
):
    lesson = learned(analyse(**SOURCES), tmp_path, wrote("allocation in hold", 8, 4))
    assert lesson.proposed == []
    assert [row["reason"] for row in lesson.withheld] == ["struct keeper is protected"]


def test_an_object_that_may_be_freed_is_listed_and_gets_no_write(analyse, tmp_path):
    record = {"kind": "free", "compartment": "a", "object": "allocation in start"}
    policy = analyse(**SOURCES, rules=str(learned(analyse(**SOURCES), tmp_path, record)))
    assert [row["mode"] for row in policy.query("transfers", object="job")] == ["mediate"]
    assert from_rules(policy) == set()


def test_an_owner_tells_static_names_apart(analyse, tmp_path):
    source = "static long count; long *%s(void) { count++; return &count; }"
    sources = {"a": source % "a", "b": source % "b", "c": "void c(void) {}"}
    lesson = learned(analyse(**sources), tmp_path, wrote("count", 0, 8, "c", owner="b"))
    writes = analyse(**sources, rules=str(lesson)).query("writes", source="c")
    assert [row["file"] for row in writes] == ["b.c"]


def test_a_binary_module_gets_its_writes_and_its_own_objects_from_the_log(analyse, tmp_path):
    (tmp_path / "blob.c").write_text(
        '__attribute__((section(".modinfo"), used)) static const char name[] = "name=blob";\n'
        "void keep(void *); static long ops[4]; int init_module(void) { keep(ops); return 0; }"
    )
    subprocess.run(["clang-19", "-O2", "-c", "blob.c", "-o", "blob.ko"], cwd=tmp_path, check=True)
    inputs = [*analyse.compile(**SOURCES), tmp_path / "blob.ko"]
    lesson = learned(
        bulkhead.analyze(inputs, svf=False),
        tmp_path,
        wrote("allocation in start", 8, 8, "blob", owner="core"),
        wrote("ops", 0, 16, "core", owner="blob"),
        wrote("allocation in inlined", 24, 8, "core", owner="blob"),
        wrote("local done in inlined", 0, 4, "core", owner="blob"),
    )
    (tmp_path / "rules.toml").write_text(str(lesson))
    policy = bulkhead.analyze(inputs, rules=tmp_path / "rules.toml", svf=False)
    assert from_rules(policy) == {
        ("blob", "struct job", "started", 8, 8),
        ("core", "ops", None, 0, None),
        ("core", "allocation in inlined", None, 0, None),
        ("core", "local done in inlined", None, 0, None),
    }
    assert len(policy.query("writes", source="core", target="blob")) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('object = "first"\noffset = 36\nsize = 8', "past the end of first, which has 40"),
        ('object = "cred"\noffset = 4\nsize = 4', "past the end of struct cred"),
        ('object = "allocation in strat"', "no object .*'allocation in start'"),
        ('object = "local min in wait"', "no object .*'local mine in wait'"),
        ('object = "first"\nowner = "a"', "a has no object 'first'"),
        ('object = "first"\noffset = 36\nsize = 8\nwiden = true', "past the end of first"),
        ('object = "cred"\noffset = 4\nsize = 4\nwiden = true', "past the end of struct cred"),
        ('object = "first"\nwiden = true', "`widen` needs `offset` and `size`"),
        ('object = "first"\noffset = 0', "`offset` and `size` together"),
        ('object = "first"\noffset = 0\nsize = 0', ">= 1"),
        ('object = "first"\nfield = "state"\nfree = true', "only one of"),
        ('function = "tick"\nfree = true', "need an `object`"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(analyse, keys, message):
    with pytest.raises(BulkheadError, match=f"rules.toml:.*{message}"):
        analyse(**SOURCES, rules=f'[[allow]]\nsource = "a"\n{keys}')


def test_a_write_to_a_file_of_another_mount_teaches_a_rule_for_any(analyse, tmp_path):
    record = wrote("any file's data", 100, 8)
    ruled = analyse(**SOURCES, rules=str(learned(analyse(**SOURCES), tmp_path, record)))
    (row,) = ruled.query("transfers", object="any file's data")
    assert "a" in row["members"]
    assert learned(ruled, tmp_path, record).proposed == []
