"""Runs the points-to worker on each compartment but the core, and caches its answers."""

import os
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import msgspec

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import BlindSpot
from bulkhead_toolchain import cache, limits, process, progress

from .. import knowledge
from ..callgraph import CallGraph
from ..interface import Interface
from ..program import Symbol, Unit
from ..summaries import OPENED, WRITTEN, Summaries
from ..workers import Workers, decode_entry
from . import job, runtime

_LIMITS = {"BULKHEAD_SVF_SECONDS": 600, "BULKHEAD_SVF_MEGABYTES": 2048}


@dataclass
class PointsTo:
    """What stays within its compartment. Whatever is not listed may leave."""

    files: dict[Unit, job.FileAnswer] = field(default_factory=dict)
    variables: set[Symbol] = field(default_factory=set)
    #: The targets that remain to each indirect call that loses one, by file and site index.
    targets: dict[tuple[Unit, int], frozenset[Symbol]] = field(default_factory=dict)
    blind_spots: list[BlindSpot] = field(default_factory=list)


class _Failure(Exception):
    """The worker gave no answer. The arguments are why, and any warning for the user."""


def _limits() -> tuple[int, int]:
    found = []
    for name, default in _LIMITS.items():
        text = os.environ.get(name, "").strip() or str(default)
        if not text.isdecimal() or len(text) > 9 or not int(text):
            raise BulkheadError(f"{name} is {text!r}. Set it to a whole number from 1 to 10^9 - 1.")
        found.append(int(text))
    return found[0], found[1] << 20


class _Runner:
    def __init__(self) -> None:
        self._limits = _limits()

    @cached_property
    def command(self) -> list[str] | BulkheadError:
        """The words that start the worker, or why there are none."""
        try:
            return runtime.command()
        except BulkheadError as error:
            return error

    def _run(self, request: bytes, output: Path) -> None:
        if isinstance(self.command, BulkheadError):
            warning = f"Going on without points-to analysis: {self.command}"
            raise _Failure("SVF's runtime could not be installed", warning)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with process.started([*self.command, *map(str, self._limits)], **pipes) as worker:
            answer, said = worker.communicate(request)
        if worker.returncode == -signal.SIGXCPU:
            raise _Failure("SVF ran out of time (BULKHEAD_SVF_SECONDS)")
        if worker.returncode:
            cause = process.cause(said[-400:].decode(errors="replace")).rstrip(".")
            why = process.killed(worker.returncode) or f"failed: {cause}.{limits.advice()}"
            warning = f"SVF's worker {why}"
            raise _Failure("SVF crashed, or ran out of memory (BULKHEAD_SVF_MEGABYTES)", warning)
        output.write_bytes(answer)

    def answer(
        self, workers: Workers, work: job.Job, units: Sequence[Unit]
    ) -> job.Answer | _Failure:
        """Return the answer, or why there is none. A failure is not cached."""
        request = msgspec.json.encode(work) + b"\n"
        key = cache.digest(runtime.version(), request, *(unit.extracted.key for unit in units))
        if not (path := workers.store.path(key)).exists():
            slices = b"".join(unit.extracted.raw("slice") for unit in units)
            try:
                workers.make(key, partial(self._run, request + slices))
            except _Failure as failure:
                return failure
        return decode_entry(path, path.read_bytes(), job.Answer)


def _describe(
    compartment: str, symbol: Symbol, summaries: Summaries, interface: Interface
) -> job.Function | job.Import | job.Variable:
    is_own = symbol.compartment == compartment
    if not symbol.is_function:
        if not is_own or not symbol.data:
            return job.Variable("foreign", 0)
        effect = job.ESCAPES * (symbol in interface.handed) | job.SHOWN * (
            symbol in interface.shown
        )
        return job.Variable("constant" if symbol.data.constant else "own", effect)
    if is_own and symbol.code and not knowledge.is_modelled(symbol.name):
        return job.Function(len(symbol.code.parameters), symbol in interface.entries)
    effects = []
    for position in range(len(symbol.code.parameters) + 1 if symbol.code else 3):
        flags = summaries.flags(symbol, position)
        effects.append(
            job.ESCAPES * summaries.escapes(compartment, symbol, position)
            | job.SHOWN * bool(flags & OPENED)
            | job.FILLED * bool(flags & WRITTEN)
        )
    return job.Import(effects, symbol.name in knowledge.DUPLICATORS)


def _job(
    compartment: str, graph: CallGraph, summaries: Summaries, interface: Interface
) -> tuple[job.Job, list[Symbol]]:
    numbers: dict[Symbol, int] = {}

    def number(symbol: Symbol) -> int:
        return numbers.setdefault(symbol, len(numbers))

    def order(symbol: Symbol) -> tuple[str, str, str]:
        return symbol.name, symbol.compartment, symbol.unit.digest if symbol.unit else ""

    files = [
        job.File(
            [number(symbol) for symbol in unit.symbols],
            [[number(t) for t in sorted(site.targets, key=order)] for site in graph.sites[unit]],
        )
        for unit in interface.units[compartment]
    ]
    symbols = [_describe(compartment, symbol, summaries, interface) for symbol in numbers]
    return job.Job(files, symbols), list(numbers)


def analyze(
    graph: CallGraph, summaries: Summaries, interface: Interface, workers: Workers
) -> PointsTo:
    """Find what stays private, and take from indirect calls the targets that cannot reach them."""
    runner, result = _Runner(), PointsTo()
    # The largest go first, so that no core is left idle at the end.
    names = sorted(interface.units, key=lambda name: -len(interface.units[name]))
    jobs = [_job(name, graph, summaries, interface) for name in names]
    if jobs and not workers.cluster and runtime.state() != "ready":
        _ = runner.command
    answers = workers.map(
        "Analysing pointers",
        lambda asked: runner.answer(workers, *asked),
        [(work, interface.units[name]) for name, (work, _) in zip(names, jobs, strict=True)],
    )
    failures = (answer for answer in answers if isinstance(answer, _Failure))
    for warning in dict.fromkeys(text for failure in failures for text in failure.args[1:]):
        progress.log.warning("%s", warning)
    for name, (_, symbols), answer in zip(names, jobs, answers, strict=True):
        if isinstance(answer, _Failure):
            detail = f"{answer.args[0]}, so only types tell what is private"
            result.blind_spots.append(BlindSpot("points-to", name, name, detail))
            continue
        result.variables.update(symbols[index] for index in answer.variables)
        for unit, found in zip(interface.units[name], answer.files, strict=True):
            result.files[unit] = found
            for index, held in found.sites.items():
                site, possible = graph.sites[unit][index], {symbols[n] for n in held}
                dropped = site.targets.keys() - possible
                if dropped:
                    result.targets[unit, index] = frozenset(site.targets.keys() - dropped)
    return result
