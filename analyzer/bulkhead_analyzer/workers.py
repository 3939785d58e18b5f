"""Runs jobs side by side. Threads suffice: the work is done by child processes or a cluster.

A job runs here: it works out a cache key, and asks `Workers.make` for that entry. What fills a
missing entry is a task, which may run on another machine.
"""

import contextvars
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, limits, process, progress, scratch

if TYPE_CHECKING:
    from .cluster import Cluster

# Tasks on a cluster, which may grow after the start. Each takes a thread here, and holds its input.
_FEWEST_UNDER_WAY, _MOST_UNDER_WAY = 16, 512

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    """How many jobs run at once, and where their results are kept."""

    count: int
    store: cache.Store
    #: Where tasks run; None for this machine.
    cluster: "Cluster | None" = None

    def make(self, key: str, task: Callable[..., object], *files: Path) -> Path:
        """Return the entry for `key`. If it is missing, `task(output, *files)` writes it.

        The task has to be picklable, and to read no input but `files`, under whatever names.
        """
        run = self.cluster.run if self.cluster else operator.call
        return self.store.make(key, lambda output: run(task, output, *files))

    def map(
        self, title: str, work: Callable[[_Job], _Result], jobs: Sequence[_Job]
    ) -> list[_Result]:
        """Return the results in order. The first job that fails, in that order, ends the rest."""
        pool = ThreadPoolExecutor(self.count)
        results, context = [], contextvars.copy_context()
        try:
            with progress.step(title, len(jobs)) as advance:
                for result in pool.map(lambda job: context.copy().run(work, job), jobs):
                    results.append(result)
                    advance()
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            # The signal may have reached only this process, whose exit would wait for them.
            process.kill_all()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return results


def decode_entry(path: Path, content: bytes, kind: type[_Result]) -> _Result:
    """Decode what was read from an entry in the store."""
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise BulkheadError(
            f"{path}: damaged cache entry ({error}). Delete it, or use --no-cache."
        ) from error


def _connect(address: str) -> "AbstractContextManager[Cluster]":
    try:
        from . import cluster
    except ImportError as error:
        raise BulkheadError(
            f"--scheduler needs Dask ({error}). Run `pip install 'bulkhead-pks[cluster]'`."
        ) from error
    return cluster.connect(address)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BulkheadError(limits.explain(error)) from error


@contextmanager
def start(
    jobs: int | None, use_cache: bool = True, scheduler: str | None = None
) -> Iterator[Workers]:
    """Yield workers. Without the cache, their results last only as long as the block."""
    if jobs is not None and jobs < 1:
        raise BulkheadError(f"{jobs} jobs cannot do the work. Ask for at least 1.")
    with _explained(), ExitStack() as stack:
        folder = cache.root() / "analysis"
        if not use_cache:
            folder = stack.enter_context(scratch.folder())
        count, remote = process.default_jobs(), None
        if scheduler is not None:
            remote = stack.enter_context(_connect(scheduler))
            # While one task runs, the next is on its way.
            count = min(max(2 * remote.threads(), _FEWEST_UNDER_WAY), _MOST_UNDER_WAY)
        yield Workers(jobs or count, cache.Store(folder), remote)
