"""Which definition a name means, and what the rest of the kernel may do when it is not given."""

import re

import pytest

import bulkhead
from bulkhead_policy.errors import BulkheadError

WEAK = "__attribute__((weak))"


def named(analyse, shared="", **sources):
    """Analyse files such as `core_2`, each in the compartment before its `_`."""
    paths = analyse.compile(shared, **sources)
    return bulkhead.analyze([f"{p.stem.partition('_')[0]}={p}" for p in paths], svf=False)


def functions(policy, **filters):
    return [gate["function"] for gate in policy.query("gates", **filters)]


@pytest.mark.parametrize("owner", ["core", "lib"])
@pytest.mark.parametrize(("weak", "strong"), [("1", "2"), ("2", "1")])
@pytest.mark.parametrize(
    "default",
    [
        f"{WEAK} long size(void) {{ return 16; }}",
        "static long small(void) { return 16; }"
        'long size(void) __attribute__((weak, alias("small")));',
    ],
    ids=["function", "alias"],
)
def test_a_weak_default_gives_way(analyse_each, owner, weak, strong, default):
    sources = {
        f"{owner}_{weak}": default,
        f"{owner}_{strong}": "int asked; long size(void) { asked++; return 128; }",
    }
    policy = named(analyse_each, "long size(void);", a="long f(void) { return size(); }", **sources)
    (gate,) = policy.query("gates", source="a")
    assert (gate["file"], gate["switch"], gate["aliases"]) == (f"{owner}_{strong}.c", True, [])
    checks = [check for check in policy.query("checks") if check["function"] == "size"]
    assert [check["ranges"] for check in checks] == [[[128, 128]]]


def test_the_callers_of_a_weak_default_call_what_overrides_it(analyse_each):
    policy = named(
        analyse_each,
        "void hook(void), service(void);",
        core_1=f"{WEAK} void hook(void) {{}} void service(void) {{ hook(); }}",
        core_2="int errors; void hook(void) { errors++; }",
        a="void f(void) { service(); }",
    )
    assert [(g["function"], g["switch"]) for g in policy.query("gates")] == [("service", True)]


def test_a_weak_variable_gives_way(analyse):
    policy = named(
        analyse,
        "extern const long limit; long ask(void);",
        core_1=f"{WEAK} const long limit = 16; long ask(void) {{ return limit; }}",
        core_2="const long limit = 128;",
        a="long f(void) { return ask(); }",
    )
    assert functions(policy) == ["ask"]
    assert [[16, 16]] not in [check["ranges"] for check in policy.query("checks")]


def test_a_module_does_not_override_the_core(analyse):
    policy = named(
        analyse,
        "void hook(void);",
        core=f"{WEAK} void hook(void) {{}} void service(void) {{ hook(); }}",
        a="int n; void hook(void) { n++; }",
    )
    assert functions(policy) == []


@pytest.mark.parametrize("owner", ["core", "a"])
@pytest.mark.parametrize(
    "second",
    ["int twice(void) { return 2; }", "int twice = 2;", r'asm(".globl twice\ntwice: ret");'],
    ids=["function", "variable", "assembly"],
)
def test_two_strong_definitions_are_refused(analyse, owner, second):
    sources = {f"{owner}_1": "int twice(void) { return 1; }", f"{owner}_2": second}
    with pytest.raises(BulkheadError) as error:
        named(analyse, **sources)
    assert re.match(rf".*{owner}_2\.bc: defines twice, as does .*{owner}_1\.bc", str(error.value))


@pytest.mark.parametrize("files", [("a", "b"), ("net_1", "net_2"), ("core_1", "core_2")])
def test_separate_modules_may_define_one_name(analyse, files):
    module = "noinline int setup(void) { return 0; } int init_module(void) { return setup(); }"
    policy = named(analyse, **dict.fromkeys(files, module))
    found = [file for row in policy.query("compartments") for file in row["files"]]
    assert found == [f"{name}.c" for name in files]


NOTIFIER = """
    struct notifier { int (*call)(int); struct notifier *next; };
    void watch(struct notifier *);
"""
WATCHER = """
    static int notify(int n) { return n; }
    static struct notifier notifier = { notify };
    void f(void) { watch(&notifier); }
"""


@pytest.mark.parametrize(
    "core",
    [
        "void add(struct notifier *); void watch(struct notifier *n) { add(n); }",
        "void add(void *); void watch(struct notifier *n) { add(n); }",
        "void add(int (*)(int)); void watch(struct notifier *n) { add(n->call); }",
        "extern struct notifier *chain; void watch(struct notifier *n) { chain = n; }",
        "struct notifier *chain; void wake(void);"
        "void watch(struct notifier *n) { chain = n; wake(); }",
    ],
    ids=["typed", "untyped", "function", "variable", "global"],
)
def test_the_missing_part_of_the_core_may_call_what_the_rest_is_given(analyse_each, core):
    policy = analyse_each(NOTIFIER, core=core, a=WATCHER)
    assert functions(policy, source="core") == ["notify"]


def test_a_core_that_lacks_nothing_calls_only_what_its_code_does(analyse_each):
    core = "struct notifier *chain; void watch(struct notifier *n) { chain = n; }"
    assert functions(analyse_each(NOTIFIER, core=core, a=WATCHER), source="core") == []


LOOKUP = """
    void *__symbol_get(const char *);
    int attach(int), detach(int), other(char *, char *);
    #define symbol_get(name) ((typeof(&name))__symbol_get(#name))
    struct tuner { int (*tune)(int); long id; };
"""
LIBRARY = """
    int tuners;
    int attach(int n) { return tuners += n; } EXPORT_SYMBOL(attach);
    int detach(int n) { return tuners -= n; } EXPORT_SYMBOL(detach);
    int other(char *p, char *q) { return tuners = *p + *q; } EXPORT_SYMBOL(other);
"""


@pytest.mark.parametrize(
    ("user", "called"),
    [
        ("int f(void) { return symbol_get(attach)(1); }", ["attach"]),
        (
            "void f(struct tuner *t) { t->tune = symbol_get(attach); }"
            "int g(struct tuner *t) { return t->tune(1); }",
            ["attach"],
        ),
        (
            'int f(int on) { int (*p)(int) = __symbol_get(on ? "attach" : "detach");return p(1); }',
            ["attach", "detach"],
        ),
        (
            "int f(char *name) { int (*p)(int) = __symbol_get(name); return p(1); }",
            ["attach", "detach"],
        ),
    ],
    ids=["called", "stored", "chosen", "unknown"],
)
def test_what_symbol_get_returns_is_called(analyse_each, user, called):
    policy = analyse_each(LOOKUP, core="int nothing;", lib=LIBRARY, a=user)
    assert functions(policy, source="a", target="lib") == called


def test_symbol_get_of_what_no_input_defines(analyse):
    policy = analyse(LOOKUP, a="int f(void) { return symbol_get(attach)(1); }")
    assert "attach" in functions(policy, source="a")
    assert "attach" in [spot["subject"] for spot in policy.query("blind-spots")]


COUNTER = "int events; void count(int n) { events += n; }"


@pytest.mark.parametrize(
    "text",
    [
        r".globl shim\nshim: jmp count",
        r"shim:\n\tcall count@PLT\n\tret",
        r".pushsection .text.hot, \"ax\"; shim: test %edi, %edi; jnz count; ret; .popsection",
        r"/* a comment; call nothing */ .weak shim\nshim: jmp 1f # call nobody\n1: jmp count",
    ],
)
def test_assembly_outside_functions_calls(analyse_each, text):
    policy = analyse_each(
        "void shim(int), count(int);",
        core=COUNTER,
        a=f'asm("{text}"); void f(int n) {{ shim(n); count(1); }}',
    )
    assert [(g["function"], g["sites"]) for g in policy.query("gates")] == [("count", 2)]
    assert policy.query("blind-spots") == []
    # What the C passes says nothing of what the assembly does.
    assert [check for check in policy.query("checks") if check["origin"] == "caller"] == []


@pytest.mark.parametrize("text", ["jmp *%rdi", "incl events(%rip)", "movl $1, (%rdi)", "rep stosb"])
def test_assembly_that_is_not_understood_is_a_blind_spot(analyse, text):
    policy = analyse(core=COUNTER, a=f'asm("shim: {text}; ret"); int n;')
    spots = [(s["kind"], s["compartment"], s["subject"]) for s in policy.query("blind-spots")]
    assert spots == [("assembly", "a", "a.c")]


@pytest.mark.parametrize(
    "text",
    [
        r"shim: lea handle(%rip), %rdi; jmp each",
        r".section .rodata\n.globl table\ntable: .quad handle\n.previous",
    ],
)
def test_assembly_hands_out_a_function(analyse_each, text):
    policy = analyse_each(
        "extern int (*table[])(int);",
        core="int each(int (*visit)(int)) { return visit(1) + table[0](2); }",
        a=f'asm("{text}"); int handle(int n) {{ return n; }}',
    )
    assert functions(policy, source="core") == ["handle"]


def test_an_export_is_not_handed_out(analyse):
    policy = analyse(
        core="int each(int (*visit)(int)) { return visit(1); }",
        a="int read_data(int n) { return n; } EXPORT_SYMBOL(read_data);",
    )
    assert functions(policy) == []


def test_a_function_in_assembly_may_call_what_it_is_given(analyse_each):
    policy = analyse_each(
        "void invoke(void (*)(void));",
        core=r'asm(".globl invoke\ninvoke: jmp *%rdi"); int n;',
        a="static void callback(void) {} void f(void) { invoke(callback); }",
    )
    assert functions(policy, source="core") == ["callback"]


def test_assembly_calls_through_a_register(analyse):
    text = "shim: movq count@GOTPCREL(%rip), %rax; jmp *%rax"
    assert functions(analyse(core=COUNTER, a=f'asm("{text}"); int n;'), source="a") == ["count"]


def test_a_weak_default_that_gives_way_calls_nothing(analyse):
    policy = named(
        analyse,
        "void each(void (*)(void));",
        core_1=f"{WEAK} void each(void (*visit)(void)) {{ visit(); }}",
        core_2="void each(void (*visit)(void)) {}",
        a="static void visit(void) {} void f(void) { each(visit); }",
    )
    assert functions(policy, source="core") == []
