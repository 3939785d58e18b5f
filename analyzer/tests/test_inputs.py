"""Good and bad inputs, through the real command."""

import os
import queue
import re
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

import bulkhead
from bulkhead_analyzer import workers
from bulkhead_analyzer.inputs.commands import Compilation
from bulkhead_toolchain import process

SOURCES = {
    "shared": "struct dev { long n; void (*run)(struct dev *); }; int attach(struct dev *, int);",
    "core": """
    struct dev *all[4];
    int attach(struct dev *d, int n) { if (n < 0 || n > 3) return -22; all[n] = d; return 0; }
    void poll(void) { all[0]->run(all[0]); }
    """,
    "a": """
    static void run(struct dev *d) { d->n++; }
    int f(void) { struct dev *d = kmalloc(sizeof(*d), 0); d->run = run; return attach(d, 1); }
    """,
    "b": "int g(struct dev *d, int n) { d->n = 0; return attach(d, n); }",
}
EARLIER = b"an earlier policy"


@pytest.fixture
def files(analyse):
    return analyse.compile(**SOURCES)


@pytest.fixture
def output(tmp_path):
    """An output path with a file at it, in a folder of its own. Both must stay as they are."""
    (tmp_path / "out").mkdir()
    path = tmp_path / "out/policy.json"
    path.write_bytes(EARLIER)
    yield path
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], EARLIER)


@pytest.mark.slow
def test_the_bytes_depend_on_no_path_order_job_count_seed_or_cache(cli, analyse, files, tmp_path):
    elsewhere = tmp_path / "another földer, far away"
    elsewhere.mkdir()
    moved = type(analyse)(elsewhere).compile(**SOURCES)
    results = set()
    for seed, arguments in enumerate(
        [[*files, "-j1"], [*files[::-1], "-j8"], [*moved, "--no-cache"], [elsewhere], files * 2]
    ):
        env = os.environ | {"PYTHONHASHSEED": str(seed)}
        cli.ok("analyze", *arguments, "-o", tmp_path / "policy.json", env=env)
        results.add((tmp_path / "policy.json").read_bytes())
    (only,) = results
    assert b'"function":"attach"' in only
    assert os.fsencode(tmp_path) not in only


def test_the_fingerprint_follows_the_layouts_and_not_the_code(analyse):
    def fingerprint(members, body):
        return analyse(a=f"struct s {{ {members} }}; void f(struct s *p) {{ {body} }}").fingerprint

    first = fingerprint("int a, b;", "p->a = 1;")
    assert first == fingerprint("int a, b;", "p->b = 2;")
    assert len({first, fingerprint("int b, a;", ""), fingerprint("int a; long b;", "")}) == 3


def test_a_name_puts_inputs_into_one_compartment(files):
    core, a, b = files
    policy = bulkhead.analyze([core, f"my-driver={a}", f"my_driver={b}"], svf=False)
    assert [(row["name"], row["files"]) for row in policy.query("compartments")] == [
        ("core", ["core.c"]),
        ("my_driver", ["a.c", "b.c"]),
    ]


def test_without_the_core_it_is_unknown_and_may_call_what_it_is_handed(files):
    policy = bulkhead.analyze(files[1], svf=False)
    assert [
        (row["name"], row["from"], row["confined"]) for row in policy.query("compartments")
    ] == [
        ("core", "binary", []),
        ("a", "ir", ["calls", "writes", "values"]),
    ]
    assert [(g["function"], g["exact"]) for g in policy.query("gates", source="core")] == [
        ("run", False)
    ]


def test_a_module_without_ir_has_its_imports_and_unknown_writes(files, tmp_path):
    subprocess.run(["clang-19", "-c", files[2], "-o", tmp_path / "b.ko"], check=True)
    policy = bulkhead.analyze([files[0], tmp_path / "b.ko"], svf=False)
    assert [gate["function"] for gate in policy.query("gates", source="b")] == ["attach"]
    (row,) = policy.query("compartments", source="b")
    assert (row["from"], row["confined"]) == ("binary", ["calls"])
    assert [spot["kind"] for spot in policy.query("blind-spots", source="b")] == ["binary-only"]


def test_text_ir_may_have_a_bom_and_crlf(analyse):
    analyse.flavour = "text"
    paths = analyse.compile(**SOURCES)
    clean = bulkhead.analyze(paths, svf=False)
    paths[1].write_bytes(b"\xef\xbb\xbf" + paths[1].read_bytes().replace(b"\n", b"\r\n"))
    assert bulkhead.analyze(paths, svf=False) == clean


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.bc", None, "no such file"),
        ("x.bc", b"", "the file is empty"),
        ("x.bc", slice(0, 900), "not LLVM IR, or cut short"),
        ("x.bc", b"int main(void) {}", "not LLVM IR"),
        ("x.ll", b"; only a comment\n", "not LLVM IR"),
        ("x.ko", slice(None), "not a kernel module"),
        ("x.c", b"int n;", "not a kind of file that Bulkhead reads"),
    ],
)
def test_a_bad_file_is_named(cli, files, output, tmp_path, name, content, cause):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(files[1].read_bytes()[content] if isinstance(content, slice) else content)
    message = cli.refuses("analyze", *files, path, "-o", output)
    assert message.startswith(f"bulkhead: {path}: ")
    assert cause in message


@pytest.mark.slow
def test_damaged_bitcode_is_read_or_refused_but_never_a_traceback(files, tmp_path):
    data, refused = files[1].read_bytes(), 0
    for position in range(40, len(data), len(data) // 60):
        (tmp_path / "x.bc").write_bytes(data[:position] + b"\xff\x55" + data[position + 2 :])
        try:
            bulkhead.analyze(tmp_path / "x.bc", svf=False, cache=False)
        except bulkhead.BulkheadError as error:
            assert str(error).startswith(f"{tmp_path}/x.bc: ")
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ((), "again with -g"),
        (("-gline-tables-only",), "again with -g"),
        (("-g", "--target=i386-linux-gnu"), "--target=x86_64-linux-gnu"),
    ],
)
def test_unusable_bitcode_gets_the_command_that_fixes_it(analyse, flags, remedy):
    with pytest.raises(bulkhead.BulkheadError, match=f"a.bc: .*{remedy}"):
        bulkhead.analyze(analyse.compile(flags=flags, a="int f(int *p) { return *p; }"))


def test_debug_info_that_contradicts_itself_is_refused(analyse):
    analyse.flavour = "text"
    (path,) = analyse.compile(
        a="struct dev { long a, b; }; void g(void *); void f(struct dev *d) { d->b = 1, g(d); }"
    )
    text, count = re.subn(r'(name: "dev".*size:) 128', r"\1 96", path.read_text())
    path.write_text(text)
    with pytest.raises(bulkhead.BulkheadError, match=r"a\.ll: the types there contradict the code"):
        bulkhead.analyze(path, svf=False)
    assert count == 1


def test_ir_from_a_newer_llvm_is_refused(analyse):
    analyse.flavour = "text"
    (path,) = analyse.compile(a="int n;")
    path.write_text(path.read_text().replace("clang version 19", "clang version 99"))
    with pytest.raises(bulkhead.BulkheadError, match=r"LLVM 99, which is newer.*make LLVM=-19"):
        bulkhead.analyze(path)


def test_folders_that_hold_no_build(tmp_path):
    with pytest.raises(bulkhead.BulkheadError, match="holds no kernel build"):
        bulkhead.analyze(tmp_path)
    (tmp_path / ".config").touch()
    with pytest.raises(bulkhead.BulkheadError, match=r"vmlinux: is missing.*make LLVM=-19"):
        bulkhead.analyze(tmp_path)


@pytest.mark.parametrize(
    ("command", "cause"),
    [("x" * 10**7, "longer than"), ("clang -D'a", "cut short"), ("clang a.c", "no compiler's")],
    ids=["long", "open quote", "no output"],
)
def test_a_damaged_record_of_a_command_is_named(tmp_path, command, cause):
    (tmp_path / ".a.o.cmd").write_text(f"savedcmd_a.o := {command}\nsource_a.o := a.c\n")
    with pytest.raises(bulkhead.BulkheadError, match=rf"\.a\.o\.cmd: .*{cause}"):
        Compilation.read(tmp_path / "a.o", tmp_path).words()


def test_an_interrupt_ends_the_programs_of_other_jobs():
    children = queue.SimpleQueue()

    def job(is_first):
        if is_first:
            children.put(children.get())
            raise KeyboardInterrupt
        with process.started(["sleep", "600"]) as child:
            children.put(child)
            child.wait()

    with pytest.raises(KeyboardInterrupt), workers.start(2) as pool:
        pool.map("Work", job, [True, False])
    assert children.get().wait() == -signal.SIGKILL


def test_a_mistyped_rule_is_named_with_its_line(cli, files, output, tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('\n[[deny]]\nsorce = "a"\n')
    assert f"{rules}:3: " in cli.refuses("analyze", *files, "--rules", rules, "-o", output)


@pytest.mark.parametrize("cached", [True, False])
def test_a_full_disk_is_named(cli, files, output, tmp_path, cached):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    bulkhead.analyze(files, svf=False)
    options = ["--no-svf", *([] if cached else ["--no-cache"])]
    message = cli.refuses("analyze", *files, *options, "-o", output, preexec_fn=fill_the_disk)
    assert "File too large" in message
    assert (str(output) in message) == cached


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_earlier_policy_and_no_process(files, output, tmp_path, number):
    many = [shutil.copy(files[2], tmp_path / f"m{n}.bc") for n in range(200)]
    for n, path in enumerate(many):
        path.write_bytes(path.read_bytes() + bytes(4 * n))
    command = [sys.executable, "-m", "bulkhead", "analyze", *many, "--no-cache", "-o", output]
    (scratch := tmp_path / "scratch").mkdir()
    env = os.environ | {"TMPDIR": str(scratch)}
    child = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, process_group=0)
    while not any(scratch.glob("*/*")):
        assert child.poll() is None
        time.sleep(0.01)
    os.killpg(child.pid, number)
    assert b"Traceback" not in child.communicate()[1]
    assert child.returncode == 130
