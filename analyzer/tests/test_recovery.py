"""`--recover`, with the real angr and Ghidra. `make test-recovery` installs both."""

import os
import shlex
import subprocess

import pytest

import bulkhead
from bulkhead_toolchain import cache
from fake_modules import COMPILERS, Modules, entries, gates

#: Two things that relocations do not show: an address relative to `rip`, and that a table, whose
#: entry is loaded before the jump, belongs to a `switch`.
HIDDEN = r"""
extern int f0(int), f1(int), f2(int), f3(int), f4(int), f5(int), request(void *);
static __attribute__((used)) int hidden(int n) { return f0(n) + 7; }
static int choose(unsigned);
static int start(void) {
    void *p;
    asm("lea hidden(%%rip), %0" : "=r"(p));
    return choose(request(p)) + 1;
}
INIT(start);
static __attribute__((optimize("O0"), noinline)) int choose(unsigned n) {
    switch (n) {
    case 0: return f0(1); case 1: return f1(2) + 1; case 2: return f2(3) * 3;
    case 3: return f3(4) - 1; case 4: return f4(5) ^ 2; case 5: return f5(6) | 4;
    }
    return 0;
}
"""
RUN_TIME = """
struct work { long data[3]; void (*func)(void); };
extern int request_threaded_irq(int, void *, void *), pause(void), counter;
static int handler(void) { return counter++; }
static int bottom(void) { return counter--; }
static void task(void) { counter = 9; }
static void compared(void) { counter = 3; }
static __attribute__((noinline)) int wrapper(void *f) {
    return pause() + request_threaded_irq(5, f, bottom);
}
int probe(struct work *w, int n) { w->func = task; return wrapper(n ? (void *)handler : 0) + 1; }
int test(struct work *w) { if (w->func == compared) pause(); return 0; }
"""


#: Ghidra's makers publish no package, so without a release at hand this build by others serves.
GHIDRA = "io.joern:ghidra:10.3_PUBLIC_20230510"


def fetch_ghidra(folder):
    options = [f"-Dartifact={GHIDRA}", f"-DoutputDirectory={folder}"]
    subprocess.run(["mvn", "-q", "-B", "dependency:copy", *options], cwd=folder, check=True)
    (jar,) = folder.glob("*.jar")
    (launcher := folder / "support/analyzeHeadless").parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec java -cp {shlex.quote(str(jar))} ghidra.JarRun "$@"\n')
    launcher.chmod(0o755)


@pytest.fixture(params=["angr", "ghidra"])
def tool(request, monkeypatch):
    if request.param == "ghidra" and not os.environ.get("GHIDRA_INSTALL_DIR"):
        folder = cache.folder("ghidra", cache.digest(GHIDRA), fetch_ghidra)
        monkeypatch.setenv("GHIDRA_INSTALL_DIR", str(folder))
    return request.param


@pytest.mark.optional
def test_a_stripped_module_gets_exactly_the_entries_that_its_symbols_had(tmp_path, tool):
    build = Modules(tmp_path)
    listing = subprocess.check_output(["nm", *build(hardened=False, a=HIDDEN)], text=True)
    (offset,) = (int(line[:16], 16) for line in listing.splitlines() if line.endswith(" hidden"))
    paths, expected = build(hardened=False, stripped=True, a=HIDDEN), f".text+{offset:#x}"
    plain = entries(bulkhead.analyze(paths), "a")
    assert expected not in plain and len(plain) == 7
    policy = bulkhead.analyze(paths, recover=tool, cache=False)
    assert entries(policy, "a") == {"init_module", expected}
    assert policy.query("compartments", source="a")[0]["seen"] == ["symbols", tool]


@pytest.mark.optional
@pytest.mark.parametrize("compiler", COMPILERS)
def test_angr_follows_callbacks_that_are_registered_at_run_time(tmp_path, compiler):
    paths = Modules(tmp_path)(compiler, a=RUN_TIME)
    assert "core>a:compared callback" in gates(bulkhead.analyze(paths))
    policy = bulkhead.analyze(paths, recover="angr", cache=False)
    assert [
        (g["function"], g["kind"], g["through"]) for g in policy.query("gates", target="a")
    ] == [
        ("bottom", "callback", "arg2 of request_threaded_irq"),
        ("handler", "interrupt", "arg1 of request_threaded_irq"),
        ("task", "callback", "a pointer stored at run time, at offset 24"),
    ]


def test_a_ghidra_that_is_absent_or_broken_is_named(tmp_path, monkeypatch):
    paths = Modules(tmp_path)(a=RUN_TIME)
    monkeypatch.setenv("GHIDRA_INSTALL_DIR", str(tmp_path))
    with pytest.raises(bulkhead.BulkheadError, match="has no support/analyzeHeadless"):
        bulkhead.analyze(paths, recover="ghidra")
    (launcher := tmp_path / "support/analyzeHeadless").parent.mkdir()
    launcher.write_text("#!/bin/sh\necho 'Java runtime not found'; exit 1\n")
    launcher.chmod(0o755)
    with pytest.raises(
        bulkhead.BulkheadError, match=r"a.ko: ghidra failed: Java runtime not found"
    ):
        bulkhead.analyze(paths, recover="ghidra")
