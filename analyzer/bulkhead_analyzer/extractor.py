"""Runs the C++ fact extractor on each file, side by side, and caches its results by content."""

import dataclasses
import functools
import os
import queue
import resource
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from blake3 import blake3

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, limits, llvm, native, process

from . import knowledge
from .inputs.source import Source
from .workers import Workers, decode_entry

SOURCE = Path(__file__).with_name("native")
PROGRAM = "bulkhead-extract"

# Damaged bitcode can make LLVM ask for any amount of memory. A linked vmlinux needs a quarter.
_MAX_MEMORY = 32 << 30
#: The dynamic loader's exit status.
_CANNOT_LOAD = 127

# The extractor never frees a module, and is replaced once it holds this many bytes.
_MOST_RESIDENT = 192 << 20
# Each file makes and frees millions of small blocks. With these, that takes a sixth less time.
_TUNING = (
    "tcache_count=1000",
    "mxfast=0",
    "hugetlb=1",
    "trim_threshold=268435456",
    "mmap_threshold=33554432",
)
_MALLOC = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _TUNING)}

_T = TypeVar("_T")
_Section = Literal["checks", "facts", "slice"]
_SECTIONS = {"checks": 0, "facts": 1, "slice": 2}


def build() -> Path:
    """Return the extractor, building it first if this LLVM has none yet."""
    return native.build(SOURCE, PROGRAM)


@dataclass(frozen=True)
class Extracted:
    """The extractor's output for one file."""

    source: Source
    path: Path

    @property
    def key(self) -> str:
        """Stands for the content, in the keys of results that are derived from it."""
        return self.path.name

    def raw(self, section: _Section) -> bytes:
        with self.path.open("rb", buffering=1 << 16) as stream:
            for _ in range(_SECTIONS[section]):
                stream.readline()
            return stream.readline()

    def read(self, section: _Section, kind: type[_T]) -> _T:
        return decode_entry(self.path, self.raw(section), kind)

    def facts(self, kind: type[_T]) -> tuple[_T, str]:
        """Return the facts and their digest."""
        raw = self.raw("facts")
        return decode_entry(self.path, raw, kind), blake3(raw).hexdigest(16)


class _Refusal(msgspec.Struct):
    reason: str
    detail: str


def _explain(source: Source, refusal: _Refusal) -> BulkheadError:
    major = llvm.find().major
    compile_ = f"`clang-{major} -g -emit-llvm -c FILE.c`"
    messages = {
        "unreadable": f"cannot read it: {refusal.detail}.",
        "not-ir": f"not LLVM IR, or cut short{refusal.detail and f' ({refusal.detail})'}. "
        f"Make it with {compile_}.",
        "no-debug-info": "has no debug info for its types, so fields cannot be named. Compile it "
        f"again with -g, as in {compile_}, or run `bulkhead capture BUILD_DIR -o DIR`.",
        "newer": f"written by LLVM {refusal.detail}, which is newer than the LLVM {major} that "
        f"Bulkhead uses. Compile it again with {compile_}, "
        f"or the kernel with `make LLVM=-{major}`.",
        "architecture": f"compiled for {refusal.detail or 'no target'}, and Bulkhead reads x86-64 "
        "only. Compile it with `--target=x86_64-linux-gnu`.",
        "crash": f"LLVM stopped while reading it ({refusal.detail}), so it is probably damaged. "
        f"Make it again with {compile_}.",
    }
    return BulkheadError(f"{source.shown}: {messages[refusal.reason]}")


class _Process:
    """One running extractor."""

    def __init__(self, program: Path, known: bytes) -> None:
        with ExitStack() as stack:
            self.errors = os.memfd_create("errors")
            stack.callback(os.close, self.errors)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
            started = process.started([program], env=os.environ | _MALLOC, **pipes)
            self.child = stack.enter_context(started)
            # The user's own limit may be lower, and cannot be raised.
            if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] <= _MAX_MEMORY:
                resource.prlimit(self.child.pid, resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
            self.stop = stack.pop_all().close
        self.pending = known + b"\n"

    def extract(self, source: Source, output: Path) -> None:
        assert self.child.stdin and self.child.stdout
        job = {
            "input": bytes(source.path).hex(),
            "output": bytes(output).hex(),
            "roots": [os.fsencode(root).hex() for root in source.roots],
            "detailed": source.detailed,
            "verify": source.is_loose,
        }
        with suppress(BrokenPipeError):
            os.write(self.child.stdin.fileno(), self.pending + msgspec.json.encode(job) + b"\n")
        self.pending = b""
        if answer := self.child.stdout.readline():
            refusal = msgspec.json.decode(answer, type=_Refusal | None)
        else:
            refusal = self._crash(source)
        if refusal and refusal.reason == "output":
            raise OSError(int(refusal.detail), os.strerror(int(refusal.detail)), output)
        if refusal:
            raise _explain(source, refusal)

    def _crash(self, source: Source) -> _Refusal:
        """The file is blamed only if the machine is not the likelier cause."""
        status = self.child.wait()
        if why := process.killed(status):
            raise BulkheadError(f"{source.shown}: the extractor {why}")
        said = os.pread(self.errors, 4096, 0).decode(errors="replace")
        cause = process.cause(said or f"status {status}")
        if status == _CANNOT_LOAD:
            remedy = limits.advice("vdn") or " Install LLVM again."
            raise BulkheadError(f"{PROGRAM}: cannot start: {cause}.{remedy}")
        if advice := limits.advice("vds"):
            raise BulkheadError(
                f"{source.shown}: LLVM stopped while reading it ({cause}).{advice} "
                "If that does not help, the file is damaged."
            )
        return _Refusal("crash", cause)

    def is_full(self) -> bool:
        pages = Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize() > _MOST_RESIDENT


class _Processes:
    """Running extractors, which are used again since starting one costs as much as a small file."""

    def __init__(self, known: bytes) -> None:
        self._known = known
        self._idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()
        self._started: set[_Process] = set()

    def __reduce__(self) -> tuple[object, ...]:
        return _of_this_worker, (self._known,)

    def extract(self, source: Source, output: Path, path: Path) -> None:
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            self._started.add(child := _Process(build(), self._known))
        try:
            child.extract(dataclasses.replace(source, path=path), output)
        except BaseException:
            self._stop(child)
            raise
        if child.is_full():
            self._stop(child)
        else:
            self._idle.put(child)

    def _stop(self, child: _Process) -> None:
        # A job that is still under way may be stopping it too.
        with suppress(KeyError):
            self._started.remove(child)
            child.stop()

    def stop(self) -> None:
        for child in list(self._started):
            self._stop(child)


@functools.cache
def _of_this_worker(known: bytes) -> _Processes:
    """Return the extractors of a cluster's worker. They end with it, as their input closes."""
    return _Processes(known)


def extract(sources: Sequence[Source], workers: Workers) -> list[Extracted]:
    """Return the facts of each source, in order."""
    if not workers.cluster:
        build()
    known = knowledge.for_extractor()
    version, processes = cache.digest(native.key(SOURCE), known), _Processes(known)

    def one(source: Source) -> Extracted:
        options = (str(source.detailed), *source.roots)
        # With SHA-256, hashing the bitcode would be a third of a run that finds all else cached.
        key = cache.digest(version, blake3().update_mmap(source.path).digest(), *options)
        task = functools.partial(processes.extract, source)
        return Extracted(source, workers.make(key, task, source.path))

    try:
        return workers.map("Extracting facts", one, sources)
    finally:
        processes.stop()
