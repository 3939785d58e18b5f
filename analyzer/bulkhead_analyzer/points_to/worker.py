"""The worker process: `worker SCRATCH OUTPUT SECONDS BYTES`, with a job on its standard input.

SVF has global state, its own copy of z3 and its own licence, and may crash. So it stays out of
the analyzer's process.
"""

import errno
import gc
import resource
import sys
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from ..facts import NONE
from . import job, svf
from .escape import Escapes
from .graph import Graph

_T = TypeVar("_T", bound=Hashable)


def _file_answer(graph: Graph, escapes: Escapes, index: int) -> job.FileAnswer:
    own, part = graph.numbers[index], graph.slices[index]

    # Inlining gives one line several pointers, and all of them have to be private.
    def private(uses: Iterable[tuple[_T, int]]) -> set[_T]:
        verdicts = {(key, escapes.is_private(own[value])) for key, value in uses}
        return {key for key, _ in verdicts if (key, False) not in verdicts}

    def staying(kind: str) -> set[int]:
        made = (target for target in graph.addresses if isinstance(target, tuple))
        return {t[2] for t in made if t[:2] == (kind, index) and escapes.stays(t)}

    return job.FileAnswer(
        writes=private(part.writes),
        passes=private(
            ((call.number, position), value)
            for call in part.calls
            for position, value in enumerate(call.arguments)
        ),
        allocations=staying("allocation"),
        locals=staying("local"),
        sites={
            call.site: sorted(target for target in targets if isinstance(target, int))
            for call in part.calls
            if call.site != NONE and (targets := escapes.targets(own[call.pointer]))
        },
    )


def answer(work: job.Job, scratch: Path) -> job.Answer:
    """Analyse one compartment."""
    graph = Graph(work)
    escapes = Escapes(graph, svf.solve(graph, scratch))
    return job.Answer(
        [_file_answer(graph, escapes, index) for index in range(len(work.files))],
        {t for t in graph.addresses if isinstance(t, int) and escapes.stays(t)},
    )


def _limit(kind: int, wanted: int) -> None:
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (wanted if hard < 0 else min(wanted, hard), hard))


def main(scratch: str, output: str, seconds: str, memory: str) -> None:
    gc.disable()
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_CPU, int(seconds))
    _limit(resource.RLIMIT_DATA, int(memory))
    work = msgspec.json.decode(sys.stdin.buffer.read(), type=job.Job)
    try:
        Path(output).write_bytes(msgspec.json.encode(answer(work, Path(scratch))))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        sys.exit(job.DISK_FULL)


if __name__ == "__main__":
    main(*sys.argv[1:])
