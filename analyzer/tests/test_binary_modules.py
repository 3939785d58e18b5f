"""Modules without IR, built by GCC and clang with a distribution's hardening and tracing."""

import subprocess

import pytest

import bulkhead
import judges
from fake_modules import COMPILERS, Modules, entries, gates

OPS = "struct dev { int n; }; struct ops { int (*open)(struct dev *); void (*shut)(long); };"
BUS = """
static const struct ops *known;
int attach(const struct ops *o) { known = o; return 0; } EXPORT(attach);
int poke(struct dev *d) { return known->open(d) + 1; } EXPORT(poke);
"""
DRIVER = """
extern int attach(const struct ops *), request(void (*)(int)), jiffies;
static __attribute__((noinline)) int helper(int n) { return n + jiffies; }
static int open(struct dev *d) { return helper(d->n); }
static void shut(long n) { jiffies = n; }
static void later(int n) { jiffies += n; }
static const struct ops ops = { open, shut };
static int start(void) { return attach(&ops) + request(later); }
INIT(start);
"""
#: clang keeps no symbol for a static function that has a global alias.
START = {"gcc": "start", "clang-19": "init_module"}
SWITCH = """
extern int f0(int), f1(int), f2(int), f3(int), f4(int), f5(int);
int choose(unsigned n) {
    switch (n) {
    case 0: return f0(1); case 1: return f1(2) + 1; case 2: return f2(3) * 3;
    case 3: return f3(4) - 1; case 4: return f4(5) ^ 2; case 5: return f5(6) | 4;
    }
    return 0;
}
EXPORT(choose);
"""


@pytest.fixture
def build(tmp_path):
    return Modules(tmp_path, shared=OPS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_imports_and_entries_get_gates_and_thunks_switch_nothing(build, compiler):
    policy = bulkhead.analyze(build(compiler, bus=BUS, driver=DRIVER))
    assert gates(policy, source="driver", switch=True) == [
        "driver>bus:attach call",
        "driver>core:request call",
    ]
    assert set(gates(policy, target="driver")) == {
        *(f"bus>driver:{name} callback" for name in ("later", "open", "shut")),
        *(f"core>driver:{name} callback" for name in ("later", "open", "shut", START[compiler])),
    }
    assert gates(policy, target="bus") == ["core>bus:poke callback", "driver>bus:attach call"]
    hooks = {gate["function"] for gate in policy.query("gates") if not gate["switch"]}
    assert {"__fentry__", "__x86_return_thunk"} < hooks
    assert judges.ungated_imports(build.folder, policy)[0] == []
    (start,) = policy.query("gates", object="init_module")
    assert (start["function"], start["exact"]) == (START[compiler], True)


def test_a_compartment_says_what_was_seen_and_that_its_writes_are_unknown(build):
    policy = bulkhead.analyze([*build(bus=BUS), *build(types="dwarf", driver=DRIVER)])
    assert [
        (r["name"], r["from"], r["seen"], r["confined"]) for r in policy.query("compartments")
    ] == [
        ("core", "binary", [], []),
        ("bus", "binary", ["symbols"], ["calls"]),
        ("driver", "binary", ["symbols", "types"], ["calls"]),
    ]
    assert [(w["object"], w["exact"]) for w in policy.query("writes", source="driver")] == [
        ("unknown", False)
    ]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("stripped", [False, True])
def test_a_jump_table_is_neither_entries_nor_an_indirect_call(build, compiler, stripped):
    user = "int choose(unsigned); static int f(void) { return choose(1); } int (*hook)(void) = f;"
    paths = build(compiler, hardened=False, stripped=stripped, chooser=SWITCH)
    assert "jmp    *" in subprocess.check_output(["objdump", "-d", paths[0]], text=True)
    policy = bulkhead.analyze([*paths, *build(user=user)])
    assert gates(policy, kind="callback") == ["core>user:f callback"]


def test_an_indirect_call_is_found_without_retpolines(build):
    policy = bulkhead.analyze(build(hardened=False, bus=BUS, driver=DRIVER))
    assert "bus>driver:open callback" in gates(policy)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_stripped_module_has_its_entries_at_the_same_offsets(build, compiler):
    (path,) = build(compiler, driver=DRIVER)
    listed = map(
        str.split, subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()
    )
    offsets = {name: int(value, 16) for value, _, name in listed}
    policy = bulkhead.analyze(build(compiler, stripped=True, driver=DRIVER))
    assert entries(policy, "driver") == {
        "init_module",
        *(f".text+{offsets[name]:#x}" for name in ("later", "open", "shut")),
    }
    assert any("stripped" in spot["detail"] for spot in policy.query("blind-spots"))


def test_an_address_without_a_relocation_is_an_entry(build):
    source = """
    static __attribute__((used)) void hidden(void) {}
    void *get(void) { void *p; asm("lea hidden(%%rip), %0" : "=r"(p)); return p; }
    """
    assert entries(bulkhead.analyze(build(a=source)), "a") == {"hidden"}


def test_a_static_call_reaches_the_trampoline_and_its_first_target(build):
    owner = r"""
    static int fast(int n) { return n; }
    struct { void *func; } __SCK__go = { fast }; EXPORT(__SCK__go);
    int __SCT__go(int); EXPORT(__SCT__go);
    asm(".pushsection .static_call.text, \"ax\";"
        ".globl __SCT__go; __SCT__go: jmp fast; .popsection");
    """
    user = "int __SCT__go(int); int f(void) { return __SCT__go(1) + 1; }"
    assert gates(bulkhead.analyze(build(owner=owner, user=user)), source="user", switch=True) == [
        "user>owner:__SCT__go call",
        "user>owner:fast callback",
    ]


def test_pointers_travel_along_imports_in_both_directions(build):
    library = """
    static int open(struct dev *d) { return 1; } static void secret(long n) {}
    const struct ops stock = { open }; EXPORT(stock);
    const struct ops own = { 0, secret };
    """
    middle = "int attach(const void *); int add(const void *o) { return attach(o); } EXPORT(add);"
    driver = "int add(const void *); extern struct ops stock; int f(void) { return add(&stock); }"
    policy = bulkhead.analyze(build(bus=BUS, library=library, middle=middle, driver=driver))
    assert gates(policy, target="library") == [
        "bus>library:open callback",
        "core>library:open callback",
        "core>library:secret callback",
    ]


def test_a_symbol_that_is_looked_up_by_name_may_be_called(build):
    user = """
    void *__symbol_get(const char *);
    int f(void) { return ((int (*)(void *))__symbol_get("attach"))(0) + 1; }
    """
    assert "user>bus:attach callback" in gates(bulkhead.analyze(build(bus=BUS, user=user)))


def test_static_functions_of_one_name_have_a_gate_each(build):
    files = [
        f"static int show(void) {{ return {n}; }} int (*hook{n})(void) = show;" for n in (1, 2)
    ]
    policy = bulkhead.analyze(build(a=files))
    assert [gate["file"] for gate in policy.query("gates", object="show")] == ["a.ko#1", "a.ko#2"]


def test_a_name_that_is_not_exported_is_not_what_others_import(build):
    paths = build(a="int request(void *f) { return 0; }", driver=DRIVER)
    assert "driver>core:request call" in gates(bulkhead.analyze(paths))


def test_a_module_that_is_called_core_is_not_the_core(build):
    policy = bulkhead.analyze(build(core=BUS, driver=DRIVER))
    assert [(row["name"], row["modules"]) for row in policy.query("compartments")] == [
        ("core", []),
        ("core.ko", ["core"]),
        ("driver", ["driver"]),
    ]
    assert gates(policy, source="driver", target="core.ko") == ["driver>core.ko:attach call"]


@pytest.mark.parametrize("types", ["dwarf", "btf", "split"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_types_leave_a_module_only_the_callbacks_that_it_has_pointers_for(build, compiler, types):
    image = build.image("struct dev d; int request(void *f) { return 0; } EXPORT(request);")
    paths = build(compiler, types=types, bus=BUS, driver=DRIVER)
    assert gates(bulkhead.analyze([image, *paths]), source="bus", target="driver") == [
        "bus>driver:open callback",
        "bus>driver:shut callback",
    ]


def test_btf_that_brings_its_own_base_is_read_against_that(build):
    build.image("struct dev d; int request(void *f) { return 0; } EXPORT(request);")
    paths = build(types="distilled", bus=BUS, driver=DRIVER)
    other = build.image(
        "struct other { long a; } o; int request(void *f) { return 0; } EXPORT(request);"
    )
    assert gates(bulkhead.analyze([other, *paths]), source="bus", target="driver") == [
        "bus>driver:open callback",
        "bus>driver:shut callback",
    ]


def test_btf_that_continues_the_kernels_asks_for_the_kernel(build):
    build.image("struct dev d; EXPORT(d);")
    policy = bulkhead.analyze(build(types="split", driver=DRIVER))
    assert policy.query("compartments", source="driver")[0]["seen"] == ["symbols"]
    assert "give vmlinuz" in policy.query("blind-spots", source="driver")[0]["detail"]


def test_a_rare_type_joins_modules_that_import_nothing_from_each_other(build):
    user = "const struct ops *find(void); int f(struct ops *o) { return find()->open(0) + !o; }"
    policy = bulkhead.analyze(build(types="dwarf", user=user, driver=DRIVER))
    assert gates(policy, source="user", target="driver") == [
        "user>driver:open callback",
        "user>driver:shut callback",
    ]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_ir_calls_the_functions_of_a_module_that_fit_its_calls(build, analyse, compiler):
    bus = BUS.replace("EXPORT(attach);", "").replace("EXPORT(poke);", "")
    with_ir = analyse.compile(OPS, core="int request(void (*f)(int)) { f(1); return 0; }", bus=bus)
    policy = bulkhead.analyze([*with_ir, *build(compiler, types="dwarf", driver=DRIVER)], svf=False)
    assert gates(policy, source="bus") == ["bus>driver:open callback"]
    assert policy.query("gates", source="bus")[0]["through"] == "struct ops.open"
    untyped = bulkhead.analyze([*with_ir, *build(compiler, driver=DRIVER)], svf=False)
    assert len(gates(untyped, source="bus")) == 3
    assert (
        entries(untyped, "driver")
        == entries(policy, "driver")
        == {"later", "open", "shut", START[compiler]}
    )
