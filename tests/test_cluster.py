"""`analyze --scheduler`, on a scheduler and workers that the tests start on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import bulkhead
from bulkhead_analyzer import cluster as cluster_module
from bulkhead_analyzer import pipeline, workers
from loopback_cluster import Loopback, until

pytestmark = pytest.mark.slow

HEADER = "struct dev { long n; int slots[8]; void (*run)(struct dev *); }; int attach(void *, int);"
CORE = """
struct dev *all[4];
int attach(void *d, int n) { if (n < 0 || n > 3) return -22; all[n] = d; return 0; }
void poll(void) { all[0]->run(all[0]); }
"""
MODULE = """
void *kmalloc(unsigned long, int);
static void run(struct dev *d) { d->slots[d->n & 7] = N; }
int start(unsigned n) {
    if (n > N) return -22;
    struct dev *d = kmalloc(sizeof(*d), 0);
    d->run = run;
    return attach(d, 1);
}
"""


@pytest.fixture
def cluster(tmp_path):
    with Loopback(tmp_path) as made:
        yield made


def compile_(folder, modules):
    sources = {"core": CORE} | {f"m{n}": MODULE.replace("N", str(n + 1)) for n in range(modules)}
    for name, text in sources.items():
        (folder / f"{name}.c").write_text(HEADER + text)
    names = [f"{name}.c" for name in sources]
    flags = ["-O2", "-Xclang", "-disable-llvm-passes", "-g", "-emit-llvm", "-c"]
    subprocess.run(["clang-19", *flags, *names], cwd=folder, check=True)
    return folder


def test_the_bytes_are_the_local_ones_also_when_a_worker_is_killed(cli, cluster, tmp_path):
    folder, (local, whole, broken) = compile_(cluster.private, 6), map(tmp_path.joinpath, "abc")
    analyze = ("analyze", folder, "--no-cache", "-o")
    cli.ok(*analyze, local)
    assert bulkhead.load(local).query("checks")
    assert "points-to" not in {row["kind"] for row in bulkhead.load(local).query("blind-spots")}
    victim, _ = cluster.add_workers(2)
    env = os.environ | {"TMPDIR": str(cluster.private)}
    cli.ok(*analyze, whole, "--scheduler", cluster.address, env=env)
    assert whole.read_bytes() == local.read_bytes()
    counts = cluster.done().values()
    # Facts for each file, and pointers for each module.
    assert (sum(counts), all(counts)) == (7 + 6, True)

    def tasks_of_the_first_worker(dask_scheduler):
        return len(dask_scheduler.workers[dask_scheduler.aliases["w0"]].processing)

    # A stopped worker keeps the tasks that it is given, so it surely dies with some.
    victim.send_signal(signal.SIGSTOP)
    command = [sys.executable, "-m", "bulkhead", *analyze, broken, "--scheduler", cluster.address]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as child:
        ask = cluster.client.run_on_scheduler
        until(lambda: ask(tasks_of_the_first_worker))
        victim.kill()
    assert child.returncode == 0
    assert broken.read_bytes() == local.read_bytes()
    assert len(cluster.done()) == 1


def test_results_arrive_however_often_the_wait_for_them_is_broken_off(cluster, monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_BETWEEN_LOOKS", 0.002)
    cluster.add_workers(1)
    (source := cluster.folder / "source").write_bytes(os.urandom(1 << 18))
    with workers.start(8, False, cluster.address) as pool, pipeline._without_collection():
        made = pool.map(
            "", lambda key: pool.make(key, Path.symlink_to, source), [*map(str, range(100, 164))]
        )
        assert {path.read_bytes() for path in made} == {source.read_bytes()}
        # An analysis runs without the collector, and finished tasks still have to be let go.
        until(lambda: not cluster.tasks())


def test_binary_modules_are_read_on_the_workers(cluster):
    folder = compile_(cluster.private, 3)
    for path in folder.glob("m*.bc"):
        subprocess.run(["clang-19", "-c", path, "-o", path.with_suffix(".ko")], check=True)
        path.unlink()
    cluster.add_workers(1)
    policy = bulkhead.analyze(folder, scheduler=cluster.address, cache=False)
    assert policy == bulkhead.analyze(folder, cache=False)
    assert sum(cluster.done().values()) >= 3 + 1


def test_a_bad_input_gets_the_same_message(cluster):
    (path := cluster.private / "cut.bc").write_bytes(b"BC\xc0\xde")
    cluster.add_workers(1)
    messages = []
    for scheduler in (None, cluster.address):
        with pytest.raises(bulkhead.BulkheadError) as raised:
            bulkhead.analyze(path, scheduler=scheduler)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    assert messages[0].startswith(f"{path}: not LLVM IR")
    assert bulkhead.analyze(compile_(cluster.folder, 0) / "core.bc", scheduler=cluster.address)


def test_each_failure_of_the_cluster_is_named(cluster, monkeypatch):
    folder = compile_(cluster.private, 0)

    def refused(cause):
        with pytest.raises(bulkhead.BulkheadError, match=cause):
            bulkhead.analyze(folder, scheduler=cluster.address, cache=False)

    monkeypatch.setattr(cluster_module, "SECONDS_WITHOUT_WORKERS", 0)
    refused("no worker")
    cluster.add_workers(1, "import sys\nsys.modules['bulkhead_analyzer'] = None")
    refused("a worker cannot load Bulkhead")
    cluster.client.run(exec, "import sys; del sys.modules['bulkhead_analyzer']")
    other = cluster_module._installation() | {"LLVM": "20.1.0"}
    monkeypatch.setattr(cluster_module, "_installation", lambda: other)
    refused(r"The worker tcp://127.0.0.1:\d+: has LLVM 19.*, not 20.1.0")


@pytest.mark.parametrize("is_lost", [True, False], ids=["lost scheduler", "interrupt"])
def test_a_waiting_run_ends_cleanly(cluster, tmp_path, is_lost):
    analyze = ["analyze", compile_(cluster.private, 0), "--no-cache", "-o", tmp_path / "policy"]
    command = [sys.executable, "-m", "bulkhead", *analyze, "--scheduler", cluster.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        until(cluster.tasks)
        cluster.client.close()
        (cluster.scheduler if is_lost else child).send_signal(
            signal.SIGKILL if is_lost else signal.SIGINT
        )
        said = child.stderr.read()
    assert child.returncode == (2 if is_lost else 130)
    assert "Traceback" not in said
    assert ("lost the scheduler" in said) == is_lost
    assert not (tmp_path / "policy").exists()


def test_an_address_without_a_scheduler_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        for address in (f"tcp://127.0.0.1:{port}", f"nonsense://127.0.0.1:{port}", "127.0.0.1:x"):
            with pytest.raises(bulkhead.BulkheadError, match="cannot reach a scheduler"):
                bulkhead.analyze(tmp_path, scheduler=address)
    assert "empty" in cli.refuses("analyze", tmp_path, "--scheduler", " ", "-o", tmp_path / "p")
