import bulkhead
from bulkhead_analyzer import grouping
from bulkhead_analyzer.grouping.pins import Group, Pins
from bulkhead_analyzer.grouping.traffic import Traffic

NAMES = "abcdefgh"
#: The core has most places that call `a`, and fewest that call `h`.
ENTRIES = {("core", name): 100 - n for n, name in enumerate(NAMES)}


def loaded(names):
    return {("core", name): 1 for name in names}


def space_0(room, direct=(), callbacks=(), counted=(), ends=(), pins=None):
    weights = Traffic(dict(direct), ENTRIES | dict(callbacks), dict(counted), ends)
    rows = grouping.group(NAMES, weights, range(room), pins)
    return "".join(sorted(row.compartment for row in rows if row.space == 0))


def test_loaded_modules_come_first_and_the_estimate_fills_up():
    assert space_0(3, counted=loaded("gh")) == "agh"
    assert space_0(2, counted=loaded("fgh")) == "fg"
    assert space_0(2, counted=loaded("fg") | {("h", "core"): 5}) == "fh"


def test_a_place_goes_to_an_import_but_not_to_the_target_of_a_pointer():
    assert space_0(3, {("h", "g"): 1, ("g", "f"): 1}, counted=loaded("h")) == "fgh"
    assert space_0(3, callbacks={("h", "g"): 900}, counted=loaded("h")) == "abh"


def test_a_likely_module_comes_with_its_imports_or_not_at_all():
    imports = {("a", "g"): 1, ("g", "h"): 1}
    assert (space_0(3, imports), space_0(2, imports)) == ("agh", "bc")


def test_the_kinds_of_ends_take_turns():
    assert space_0(3, ends=["cde", "gh"]) == "cdg"
    assert space_0(2, ends=["cde", "gh"], counted=loaded("adeh")) == "dh"


def test_pins_come_before_what_is_loaded():
    pins = Pins([Group(frozenset("d"), 0), Group(frozenset("h"), 3)])
    assert space_0(2, counted=loaded("fg") | {("core", "h"): 9}, pins=pins) == "df"
    assert space_0(2, counted=loaded("gh"), pins=Pins([], {"g": 1, "h": 1})) == "ag"


def test_loaded_modules_outside_it_stay_together():
    counted = loaded("efh") | {("core", "a"): 9, ("core", "b"): 9}
    rows = grouping.group(NAMES, Traffic({}, {("e", "g"): 900, ("e", "f"): 1}, counted), range(2))
    (home,) = (row.space for row in rows if row.home and row.compartment == "e")
    assert {row.compartment for row in rows if row.space == home} == {"e", "f"}


SHARED = """
struct page { long flags; };
struct piece { struct page *page; unsigned length; };
struct transfer { struct piece *pieces; long count, sector, flags, more; };
struct hook { int (*packet)(struct sk_buff *); int (*disk)(struct transfer *); };
void attach(const struct hook *), chore(void);
"""
CORE = """
static const struct hook *hook;
static volatile int chores;
void attach(const struct hook *h) { hook = h; }
void chore(void) { chores++; }
void add(struct transfer *t, struct piece *p, struct page *page) { p->page = page; t->pieces = p; }
int run(struct sk_buff *s, struct transfer *t) { return hook->packet(s) + hook->disk(t); }
"""


def driver(field, struct, start=""):
    return f"""
    static volatile int n;
    static int take(struct {struct} *p) {{ return n++; }}
    static const struct hook hook = {{ .{field} = take }};
    int init_module(void) {{ attach(&hook); {start} return 0; }}
    """


#: Twelve filters have more calls in their code than the three others.
SOURCES = {f"filter{n}": driver("packet", "sk_buff", "chore();\n" * (n + 3)) for n in range(12)}
SOURCES["disk"] = driver("disk", "transfer")
SOURCES["idle"] = "int init_module(void) { return 0; }"
SOURCES["card"] = """
    int request_threaded_irq(unsigned, int (*)(int, void *), int (*)(int, void *), unsigned long,
                             const char *, void *);
    static volatile int raised;
    static int handle(int irq, void *data) { return raised++; }
    """ + driver("packet", "sk_buff", 'request_threaded_irq(1, handle, 0, 0, "card", 0);')


def first(policy):
    return {row["compartment"] for row in policy.query("spaces") if row["space"] == 0}


def test_a_disk_and_a_card_come_before_filters(analyse_each):
    found = first(analyse_each(SHARED, core=CORE, **SOURCES))
    assert {"disk", "card", "filter11"} <= found
    assert not {"idle", "filter0"} & found


def test_a_list_or_a_profile_says_what_is_loaded(analyse, tmp_path, cli, caplog):
    paths = analyse.compile(SHARED, core=CORE, **SOURCES)
    (listing := tmp_path / "lsmod").write_text(
        "Module Size Used by\nidle 1 0\nfilter0 1 0\nzfs 1 0"
    )
    (stats := tmp_path / "stats").write_text(
        '{"kind":"compartment","compartment":"filter0"}\n'
        '{"kind":"compartment","compartment":"idle"}\n'
    )
    listed = bulkhead.analyze(paths, loaded=listing, svf=False)
    assert {"idle", "filter0", "disk", "card"} <= first(listed)
    assert "lack loaded modules, which get no place: zfs." in caplog.text
    listed.save(expected := tmp_path / "expected.json")
    for option in (("--loaded", listing), ("--crossings", stats)):
        cli.ok("analyze", *paths, "--no-svf", *option, "-o", tmp_path / "policy.json")
        assert (tmp_path / "policy.json").read_bytes() == expected.read_bytes()
    assert "also an input" in cli.refuses("analyze", *paths, "--loaded", listing, "-o", listing)
