"""Removes a file's unintended hits, in rounds, until none is left or none more can go."""

import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from bulkhead_policy import files, streams
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.text import counted

from . import container, elf, strays, writer
from .editor import Doubted, Editor, Refused
from .profiles import Profile
from .program import Program
from .proposals import METHODS
from .scan import Hit
from .tables import Tables
from .views import Match

_MOST_ROUNDS = 8


class Finding(msgspec.Struct, frozen=True):
    """What became of an unintended hit."""

    hit: Hit
    #: How it was removed, or else why it stays.
    method: str | None = None
    reason: str | None = None
    may_be_data: bool = False

    @property
    def excuse(self) -> str:
        harmless = f" (harmless: {self.hit.harmless})" if self.hit.harmless else ""
        return f"{self.reason}{harmless}"

    def row(self) -> dict[str, object]:
        """Return a row of `bulkhead rewrite --json`."""
        return msgspec.structs.asdict(self.hit) | {"method": self.method, "reason": self.reason}


@dataclass(frozen=True)
class Outcome:
    data: bytes
    findings: list[Finding]
    #: The bytes of stubs and trampolines, and by how much the executable memory grew.
    added: int = 0
    growth: int = 0
    noun: str = "unintended hit"

    @property
    def left(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.method]

    @property
    def summary(self) -> str:
        counts = Counter(finding.method for finding in self.findings if finding.method)
        total = counted(len(self.findings), self.noun)
        methods = ", ".join(f"{counts[name]:,} by {name}" for name in METHODS if counts[name])
        how = f" ({methods}); the text grew by {counted(self.growth, 'byte')}" if methods else ""
        return f"removed {counts.total():,} of {total}{how}"


def _round(editor: Editor, hits: dict[Match, Hit]) -> Iterator[Finding]:
    program, method = editor.program, None
    for match, hit in hits.items():
        block = program.block(match.address)
        end = block.start + block.area.section.size if block.area else block.end
        try:
            if not program.file.is_linked and match.address + match.pattern.size > end:
                # It runs on into the next section, which an int3 now keeps apart.
                block.end, method = max(block.end, end + 1), "padding"
            elif editor.holds(match) or not method:
                method = editor.remove(match)
            yield Finding(hit, method)
        except Refused as refusal:
            yield Finding(hit, reason=str(refusal), may_be_data=isinstance(refusal, Doubted))


def _check_rewritable(file: elf.Elf) -> None:
    elf.require_sections(file)
    if file.is_stripped and (file.is_kernel or not file.is_linked):
        raise BulkheadError(
            "has no symbols, which are needed to find what refers to its code. Give it unstripped."
        )


def _text_size(program: Program) -> int:
    return sum(area.section.size for area in program.areas)


def rewrite(name: str, data: bytes, profile: Profile, kernel: Program | None = None) -> Outcome:
    """Return an unsigned file without its unintended hits. One with none comes back as it is.

    With the `kernel` that a module is for, the addresses that it imports count as well.
    """
    removed: list[Finding] = []
    added, first_size = 0, None
    for _ in range(_MOST_ROUNDS):
        file = elf.Elf(data)
        _check_rewritable(file)
        program = Program(file, kernel)
        tables, first_size = Tables(program), first_size or _text_size(program)
        # Each round starts from the bytes that would be written, so the last one checks them.
        findings = []
        if hits := strays.find(name, program, tables, profile):
            editor = Editor(program, tables, profile)
            findings = list(_round(editor, hits))
        if not any(finding.method for finding in findings):
            return Outcome(data, removed + findings, added, _text_size(program) - first_size)
        removed += [finding for finding in findings if finding.method]
        added += editor.added
        data = writer.write(program, tables.corrections, editor.orc)
    raise BulkheadError(f"still changed after {_MOST_ROUNDS} rounds of rewriting, the limit.")


def rewrite_file(
    path: Path,
    output: Path,
    profile: Profile,
    drop_signature: bool = False,
    kernel: Program | None = None,
) -> Outcome:
    return replace_file(
        path, output, partial(rewrite, profile=profile, kernel=kernel), drop_signature
    )


def replace_file(
    path: Path, output: Path, change: Callable[[str, bytes], Outcome], drop_signature: bool = False
) -> Outcome:
    """Write the rewritten file, compressed as the name of `output` asks."""
    files.check_writable(output)
    whole = container.read(path)
    data = container.unsigned(whole)
    with container.named(path):
        outcome = change(str(path), data)
    changed = outcome.data != data
    if changed and len(data) < len(whole) and not drop_signature:
        raise BulkheadError(
            f"{path}: is signed, and the signature would not fit the rewritten module. "
            "Give --drop-signature, and sign the result again."
        )
    if changed or output != path:
        files.write_bytes(output, container.pack(outcome.data if changed else whole, output))
        if not streams.is_stream(output):
            runnable = path.stat().st_mode & (stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH)
            output.chmod(stat.S_IMODE(output.stat().st_mode) | runnable)
    return outcome
