"""Reads ELF files side by side, and caches their facts by content."""

import functools
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE
from bulkhead_toolchain import cache, progress

from .. import knowledge
from ..facts import ObjectFacts
from ..inputs.source import Source
from ..program import Binary
from ..workers import Workers, decode_entry
from . import btf, compression, image, module, recovery
from .errors import Unreadable
from .recovered import Failed, Tool


@dataclass(frozen=True)
class Choices:
    """What the user asked for."""

    skip_damaged: bool = False
    tool: Tool | None = None


@dataclass
class Objects:
    binaries: list[Binary] = field(default_factory=list)
    #: The modules that were left out, each with the cause.
    skipped: list[tuple[Source, str]] = field(default_factory=list)


def _analyse(version: str, options: module.Options | None, output: Path, path: Path) -> None:
    """Write the facts of a module, or of the kernel's image if there are no options, as JSON.

    For a file that cannot be read, the JSON is a string with the cause.
    """
    if options and version != _version(options.tool):
        raise BulkheadError(f"A worker has another {options.tool}. Install the same on each.")
    data = path.read_bytes()
    found: ObjectFacts | str
    try:
        found = module.read(data, options) if options else image.read(data)
    except Unreadable as error:
        found = str(error)
    output.write_bytes(msgspec.json.encode(found))


@functools.cache
def _version(tool: Tool | None) -> str:
    here = Path(__file__).parent
    return cache.digest(
        cache.tree_digest(here, "*.py"),
        cache.tree_digest(here.with_name("facts"), "*.py"),
        knowledge.for_binaries(),
        recovery.version(tool) if tool else "",
    )


def _read(source: Source, options: module.Options | None, workers: Workers) -> Binary | str:
    try:
        status = source.path.stat()
        if not stat.S_ISREG(status.st_mode):
            return "it is not a regular file"
        if status.st_size > compression.MAX_BYTES:
            return compression.TOO_LARGE
        content = blake3().update_mmap(source.path).digest()
    except OSError as error:
        return error.strerror or str(error)
    version = _version(options.tool if options else None)
    key = cache.digest(version, content, msgspec.json.encode(options))
    path = workers.make(key, functools.partial(_analyse, version, options), source.path)
    raw = path.read_bytes()
    if raw.startswith(b'"'):
        return decode_entry(path, raw, str)
    facts = decode_entry(path, raw, ObjectFacts)
    # A module is called what it calls itself, whatever its file was renamed to.
    name = (source.is_module and facts.name) or source.module
    compartment = name if source.compartment == source.module else source.compartment
    return Binary(source, facts, blake3(raw).hexdigest(16), name, compartment)


def _read_image(source: Source, workers: Workers) -> tuple[Binary, btf.Types | None]:
    with progress.step("Reading the kernel's image"):
        found = _read(source, None, workers)
    if isinstance(found, str):
        raise BulkheadError(
            f"{source.shown}: not a kernel image that Bulkhead reads ({found}). Give an x86-64 "
            "vmlinuz, or the vmlinux that Linux's scripts/extract-vmlinux makes of it."
        )
    return found, btf.Types(found.facts.btf) if found.facts.btf else None


def _complete_types(
    binaries: Sequence[Binary], kernel: btf.Types | None, of_kernel: frozenset[str]
) -> None:
    """Finish the spellings that refer to the kernel's types, and drop those that stay unsure."""

    @functools.cache
    def complete(spelling: str) -> str:
        try:
            whole = kernel.complete(spelling) if kernel else spelling
        except Unreadable:
            return ""
        return whole if btf.is_sure(whole) else ""

    for binary in binaries:
        for row in binary.facts.symbols:
            row.spelling = row.spelling and complete(row.spelling)
        if not binary.facts.why_untyped:
            binary.pointed_to = frozenset(map(complete, binary.facts.pointed_to))
            binary.shared_pointed_to = of_kernel


def _refuse(damaged: Sequence[tuple[Source, str]]) -> BulkheadError:
    source, cause = damaged[0]
    others = [other.shown for other, _ in damaged[1:]]
    more = f" So are {len(others):,} more, such as {others[0]}." if others else ""
    skip = ", or use --skip-damaged to go on without it" if source.is_loose else ""
    return BulkheadError(
        f"{source.shown}: not a kernel module, or damaged ({cause}).{more} "
        f"Give a built .ko file{skip}."
    )


def read(
    sources: Sequence[Source], with_ir: Collection[str], choices: Choices, workers: Workers
) -> Objects:
    """Return the facts of each object. `with_ir` names the modules that have IR, and the core."""
    objects, kernel, failures = Objects(), None, list[str]()
    of_kernel: frozenset[str] = frozenset()
    if choices.tool:
        recovery.version(choices.tool)
    for source in (source for source in sources if source.is_image):
        core, kernel = _read_image(source, workers)
        of_kernel = frozenset(core.facts.pointed_to)
        objects.binaries += [core] * (CORE not in with_ir)

    def one(source: Source) -> Binary | str:
        is_alone = source.is_module and source.module not in with_ir
        options = module.Options(is_alone, kernel.extent if kernel and is_alone else None)
        try:
            return _read(source, replace(options, tool=choices.tool if is_alone else None), workers)
        except Failed as failure:
            progress.log.warning("%s: %s failed: %s", source.shown, choices.tool, failure)
            failures.append(f"{source.shown}: {choices.tool} failed: {failure}.")
        if not isinstance(found := _read(source, options, workers), str):
            found.facts.why_unrecovered = f"{choices.tool} failed on it"
        return found

    others = [source for source in sources if not source.is_image]
    results = workers.map("Reading objects", one, others) if others else []
    for source, found in zip(others, results, strict=True):
        if isinstance(found, str):
            objects.skipped.append((source, found))
        else:
            objects.binaries.append(found)
    if failures and not any(binary.facts.recovered_by for binary in objects.binaries):
        raise BulkheadError(
            f"{min(failures)} It read no module. Repair it, or leave --recover out."
        )
    needed = [(s, why) for s, why in objects.skipped if not (choices.skip_damaged and s.is_loose)]
    if needed:
        raise _refuse(needed)
    if objects.skipped and not objects.binaries and not with_ir:
        source, cause = objects.skipped[0]
        raise BulkheadError(f"{source.shown}: damaged ({cause}), and no other input can be read.")
    for source, cause in objects.skipped:
        progress.log.warning("Going on without %s: %s.", source.shown, cause)
    _complete_types(objects.binaries, kernel, of_kernel)
    return objects
