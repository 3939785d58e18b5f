"""Runs jobs side by side. Threads suffice: the work is done by child processes, or inside z3."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, process, progress

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    """How many jobs run at once, and where their results are kept."""

    count: int
    store: cache.Store

    def map(
        self, title: str, work: Callable[[_Job], _Result], jobs: Sequence[_Job]
    ) -> list[_Result]:
        """Return the results in order. The first job that fails, in that order, ends the rest."""
        pool = ThreadPoolExecutor(self.count)
        results = []
        try:
            with progress.step(title, len(jobs)) as advance:
                for result in pool.map(work, jobs):
                    results.append(result)
                    advance()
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


@contextmanager
def start(jobs: int | None, use_cache: bool = True) -> Iterator[Workers]:
    """Yield workers. Without the cache, their results last only as long as the block."""
    if jobs is not None and jobs < 1:
        raise BulkheadError(f"{jobs} jobs cannot do the work. Ask for at least 1.")
    count = jobs or process.default_jobs()
    if use_cache:
        yield Workers(count, cache.Store(cache.root() / "analysis"))
    else:
        with tempfile.TemporaryDirectory(prefix="bulkhead-", ignore_cleanup_errors=True) as folder:
            yield Workers(count, cache.Store(Path(folder)))
