"""A Dask scheduler and workers as processes of their own, which listen on loopback only."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed

# Before any task, a worker forbids itself to open the client's files.
UNSHARED = """
import os, sys
def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(os.environ["CLIENT"]):
        raise PermissionError(f"{arguments[0]} is on another machine")
sys.addaudithook(refuse)
"""


def until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Loopback(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.private = folder, folder / "client"
        self.private.mkdir()
        record = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={record}")
        until(lambda: record.exists() and record.read_text().endswith("}"))
        self.address = json.loads(record.read_text())["address"]
        self.client = self.enter_context(distributed.Client(self.address, set_as_default=False))

    def _start(self, role, *arguments):
        command = [sys.executable, "-m", "dask", role, "--host=127.0.0.1", "--no-dashboard"]
        child = subprocess.Popen(
            [*command, "--dashboard-address=127.0.0.1:0", *arguments],
            cwd=self.folder,
            env=os.environ | {"CLIENT": str(self.private)},
            stderr=subprocess.DEVNULL,
        )
        self.callback(child.wait)
        self.callback(child.kill)
        return child

    def add_workers(self, count, preload=UNSHARED):
        options = ("--no-nanny", "--nthreads=1", f"--local-directory={self.folder}")
        workers = [
            self._start("worker", self.address, *options, f"--name=w{n}", "--preload", preload)
            for n in range(count)
        ]
        self.client.wait_for_workers(count, timeout=300)
        return workers

    def done(self):
        """Return how many tasks each living worker has finished."""
        return self.client.run(lambda dask_worker: dask_worker.state.executed_count)

    def tasks(self):
        """Return how many tasks the scheduler holds."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
