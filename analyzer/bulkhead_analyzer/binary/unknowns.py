"""The rows that say what is not known of code without IR, so that none of it reads as "none"."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bulkhead_policy.model import CORE, UNKNOWN, BlindSpot, Compartment, Placement, Write

from ..program import Binary, Program


def _of_module(binary: Binary, program: Program, present: set[str]) -> Iterator[BlindSpot]:
    facts, name, at = binary.facts, binary.compartment, binary.evidence
    what = "its writes are unknown"
    if facts.calls_pointers or binary.source.is_image:
        what = "its writes and its indirect calls are unknown"
    untyped = facts.why_untyped and f". Its types were not read: {facts.why_untyped}"
    yield BlindSpot("binary-only", name, binary.module, f"it has no IR, so {what}{untyped}", at)
    if unnamed := [row.name for row in facts.symbols if not row.is_named]:
        detail = "it was stripped, so some entry points are known only by their offsets"
        yield BlindSpot("binary-only", name, unnamed[0], detail, at, len(unnamed))
    if facts.why_unrecovered:
        detail = f"{facts.why_unrecovered}, so only symbols and relocations show its entry points"
        yield BlindSpot("binary-only", name, binary.module, detail, at)
    if facts.release and facts.release != program.release:
        detail = f"it is for Linux {facts.release}, so its imports may mean something else here"
        yield BlindSpot("undefined", name, binary.module, detail, at)
    for needed in facts.depends:
        if needed not in present:
            detail = "it needs this module, which is no input, so those imports count as the core's"
            yield BlindSpot("left-out", name, needed, detail, at)


def blind_spots(program: Program, rows: Sequence[Compartment]) -> Iterator[BlindSpot]:
    """Yield the modules without IR, and those that were left out."""
    present = {name for row in rows for name in (row.name, *row.modules)}
    for binary in program.binaries:
        if binary.is_opaque:
            yield from _of_module(binary, program, present)
    for file, cause in program.skipped:
        yield BlindSpot("left-out", rows[0].name, file, f"it is damaged: {cause}")


def add_writes(
    program: Program, objects: Sequence[Placement], writes: Sequence[Write]
) -> tuple[list[Placement], list[Write]]:
    """Give each module without IR a write to `unknown`, which the monitor takes as no right."""
    modules = (b for b in reversed(program.binaries) if b.is_opaque and b.compartment != CORE)
    writers = {binary.compartment: binary.evidence for binary in modules}
    if not writers:
        return list(objects), list(writes)
    others = [row for row in objects if row.kind != "unknown"]
    placed = next((row for row in objects if row.kind == "unknown"), None) or Placement(
        UNKNOWN, None, "unknown", None, "mediate", min(writers), (), ""
    )
    placed = replace(
        placed,
        mode="mediate",
        members=tuple(sorted({*placed.members, *writers})),
        reason="code without IR may write anything",
    )
    listed = {row.compartment for row in writes if row.object == UNKNOWN}
    added = (
        Write(name, UNKNOWN, None, None, 0, None, None, "mediate", False, at)
        for name, at in writers.items()
        if name not in listed
    )
    return (
        sorted([*others, placed], key=lambda row: (row.object, row.file or "")),
        sorted([*writes, *added], key=lambda row: (row.compartment, row.object)),
    )
