"""Copies of a program's files that have no stray way to change rights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import bulkhead_rewriter
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.text import counted
from bulkhead_toolchain import cache, limits, progress

if TYPE_CHECKING:
    from bulkhead_rewriter.profiles import Profile

_HLT = b"\xf4"
#: It is no instruction. runtime/smap/serve.c does a `popf` for it that leaves SMAP on.
_POPF = b"\xd6"


def _rewritten(path: Path, data: bytes, profile: "Profile") -> bytes:
    from bulkhead_rewriter import elf, rewrite, scan

    if all(hit.intended for hit in scan.scan(str(path), elf.Elf(data), profile)):
        return data
    progress.log.info("Rewriting %s (once)", path)
    outcome = rewrite.rewrite(str(path), data, profile)
    for finding in outcome.left:
        if not (hit := finding.hit).harmless and (finding.may_be_data or hit.field == "data"):
            raise BulkheadError(
                f"what may be data at {hit.section}+{hit.offset:#x} can run as {hit.instruction}. "
                "Choose another --backend."
            )
    return outcome.data


def _cleaned(path: Path, profile_name: str, is_trusted: bool) -> bytes:
    """An instruction that stays is overwritten with one that ends the program."""
    limits.check_room_for_numpy()
    from bulkhead_rewriter import areas, container, elf, profiles, scan

    profile, original = profiles.load(profile_name), container.read(path)
    with container.named(path):
        data = _rewritten(path, original, profile)
    edited, disabled = bytearray(data), 0
    for area in areas.find(elf.Elf(data)):
        for offset, _, hit in scan.scan_area(str(path), area, profile):
            if hit.harmless or (hit.intended and is_trusted):
                continue
            (holder,) = scan.holders(area, [offset])
            assert holder
            is_popf = hit.intended and hit.instruction == "popf" and holder.len == 1
            start = area.section.offset + holder.ip
            edited[start : start + holder.len] = _POPF if is_popf else _HLT * holder.len
            disabled += not is_popf
    if disabled:
        progress.log.warning(
            "%s: disabled %s that could change rights. The program ends if it reaches one.",
            path,
            counted(disabled, "instruction"),
        )
    return b"" if edited == original else bytes(edited)


@functools.cache
def _rewriter() -> str:
    sources = Path(bulkhead_rewriter.__file__).parent
    return "".join(cache.tree_digest(sources, pattern) for pattern in ("*.py", "*.toml"))


def kept(write: Callable[[Path], None], *key: str | bytes) -> Path | None:
    """Return what the rewriter has made for a key. `write` leaves it empty if no copy is needed."""
    copy = cache.Store(cache.root() / "copies").make(cache.digest(*key, _rewriter()), write)
    return copy if copy.stat().st_size else None


def clean(path: Path, profile: str, is_trusted: bool = False) -> Path | None:
    """Return a copy, unless none is needed. A trusted file keeps its intended instructions."""

    def write(draft: Path) -> None:
        draft.write_bytes(_cleaned(path, profile, is_trusted))

    return kept(
        write, cache.file_digest(path), profile, str(is_trusted), Path(__file__).read_bytes()
    )
