"""Runs tasks on a Dask cluster. Their files travel with them, and their output comes back."""

import errno
import functools
import logging
import pickle
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import distributed
from distributed.utils import silence_logging_cmgr

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, limits, llvm

_SECONDS_TO_CONNECT = 10
#: How long tasks wait for a worker to join a cluster that has none.
SECONDS_WITHOUT_WORKERS = 120
_SECONDS_BETWEEN_LOOKS = 2

_SETTINGS = {
    # A task is large because it carries its input, which is the intention.
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


@functools.cache
def _installation() -> dict[str, str]:
    """Return what a task's output depends on, beside the task."""
    package = Path(__file__).parent
    patterns = ("*.py", "*.toml", "*.cpp", "*.h")
    return {
        "Python": "{}.{}".format(*sys.version_info),
        "Bulkhead": cache.digest(*(cache.tree_digest(package, p) for p in patterns))[:12],
        "LLVM": llvm.find().version,
    }


def _perform(expected: dict[str, str], packed: bytes) -> bytes:
    """Run one task on a worker, and return its output, compressed."""
    worker = distributed.get_worker()
    try:
        for name, own in _installation().items():
            if own != expected.get(name):
                raise BulkheadError(
                    f"has {name} {own}, not {expected.get(name)}, so its results could differ. "
                    "Install the same on every machine."
                )
        task, contents = pickle.loads(zlib.decompress(packed))
        # Dask clears its folder even after a worker was killed.
        with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
            output, *files = (Path(scratch, str(n)).absolute() for n in range(len(contents) + 1))
            for file, content in zip(files, contents, strict=True):
                file.write_bytes(content)
            try:
                task(output, *files)
            except BulkheadError as error:
                # It is about the input, and has to reach the caller as it would without a cluster.
                raise _Passed(error) from None
            return zlib.compress(output.read_bytes(), 1)
    except BulkheadError as error:
        cause = str(error)
    except MemoryError:
        cause = limits.out_of_memory()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            error = OSError(error.errno, error.strerror, worker.local_directory)
        cause = limits.explain(error)
    raise BulkheadError(f"The worker {worker.address}: {cause}")


class _Passed(Exception):
    """Carries a task's own error past the handler for the worker's."""


@dataclass(frozen=True)
class _Call:
    """Runs when it is unpickled. So the scheduler sees only bytes, and needs no Bulkhead."""

    arguments: tuple[dict[str, str], bytes]

    def __reduce__(self) -> tuple[Any, ...]:
        return _perform, self.arguments


class Cluster:
    """A connection to a scheduler. Any number of threads may use it at once."""

    def __init__(self, address: str, client: Any) -> None:
        self._address, self._client = address, client
        # On Dask's own futures, a wait that times out cancels the fetches of other threads too.
        self._executor = client.get_executor(pure=False)

    def threads(self) -> int:
        """Return how many tasks the cluster runs at once."""
        return sum(self._client.nthreads().values())

    def _wait(self, future: Future[bytes]) -> bytes:
        last_seen = time.monotonic()
        while wait([future], _SECONDS_BETWEEN_LOOKS).not_done:
            if self.threads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > SECONDS_WITHOUT_WORKERS:
                raise self._error(
                    f"has had no worker for {SECONDS_WITHOUT_WORKERS} seconds. "
                    f"Start some with `dask worker {self._address}`."
                )
        return future.result()

    def _error(self, message: str) -> BulkheadError:
        return BulkheadError(f"{self._address}: {message}")

    def run(self, task: Callable[..., object], output: Path, *files: Path) -> None:
        """Do what `task(output, *files)` does, on a worker, or on another if that one dies."""
        packed = zlib.compress(pickle.dumps((task, [file.read_bytes() for file in files])), 1)
        call = pickle.dumps(_Call((_installation(), packed)))
        try:
            result = self._wait(self._executor.submit(pickle.loads, call))
        except _Passed as passed:
            raise passed.args[0] from None
        except ImportError as error:
            raise self._error(
                f"a worker cannot load Bulkhead ({error}). Install the same one on every worker."
            ) from error
        except distributed.KilledWorker as error:
            raise self._error(
                "one task ended every worker that tried it, perhaps for lack of memory. "
                "Give the workers more, or fewer threads."
            ) from error
        except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
            raise self._error(
                "lost the scheduler. Start it, and run this again: what was done is cached."
            ) from error
        output.write_bytes(zlib.decompress(result))


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Yield the cluster whose scheduler is at `address`."""
    remedy = "Give the address that `dask scheduler` printed, such as tcp://HOST:8786."
    # Given no address, Dask would start a cluster of its own.
    if not (address := address.strip()):
        raise BulkheadError(f"The scheduler's address is empty. {remedy}")
    # Dask would log a traceback for each failure that is explained here.
    with dask.config.set(_SETTINGS), silence_logging_cmgr(logging.CRITICAL):
        try:
            client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise BulkheadError(
                f"{address}: cannot reach a scheduler: {cause}. {remedy}"
            ) from error
        try:
            yield Cluster(address, client)
        finally:
            client.close()
