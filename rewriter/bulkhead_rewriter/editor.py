"""Tries edits on a program, and keeps each one that removes a hit, adds none, and is proved."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from . import liveness, orc, prover, views
from .assembly import JUMP_SIZE
from .flow import Flow, Pin
from .profiles import Profile
from .program import INT3, Patch, Program
from .proposals import Edit, Proposer
from .tables import Site, Tables
from .views import Match

#: A hit is given up after this many failed proofs.
_MOST_PROOFS = 24
_EDITED = Pin("the instruction was just rewritten")


class Refused(Exception):
    """A hit stays, for the reason in the message."""


class Doubted(Refused):
    """The bytes may be data."""


class Editor:
    """What it has edited is pinned, since its knowledge of the code is from before."""

    def __init__(self, program: Program, tables: Tables, profile: Profile) -> None:
        self.program, self.tables, self.orc = program, tables, orc.Orc(program)
        self._flow = Flow(program, tables)
        self._views = views.Views(program, tables, profile)
        self._proposer = Proposer(program, tables, self._flow, self.orc, self._views)
        self._space, self._live = self._proposer.space, self._proposer.live
        #: The bytes of all stubs and trampolines.
        self.added = 0

    def holds(self, hit: Match) -> bool:
        """Return whether a hit is still there. One edit may remove several."""
        return hit in self._views.near(hit.address, hit.address + hit.pattern.size)

    def remove(self, hit: Match) -> str:
        """Remove a hit, and return the method."""
        if self._drop_placeholders(hit):
            return "target"
        if doubt := self._flow.doubt(hit.address):
            raise Doubted(doubt)
        try:
            return self._edit(hit)
        except Refused:
            if not self._make_room(hit):
                raise
        return self._edit(hit)

    def _make_room(self, hit: Match) -> bool:
        """Move some instructions out of line, so that a stub can have their place."""
        for edit in islice(self._proposer.clearings(hit.address), _MOST_PROOFS):
            rows, site = self._changed_rows(edit), edit.site.patch
            if rows is not None and self._helps(edit, rows, None) and not self._objection(edit):
                self._commit(edit, rows)
                self._space.give(range(site.address + JUMP_SIZE, site.end))
                return True
        return False

    def _edit(self, hit: Match) -> str:
        #: By the instructions, since the same ones in another place fare no better.
        objections: dict[tuple[str, ...], str] = {}
        for edit in self._proposer.edits(hit.address, hit.address + hit.pattern.size):
            rows = self._changed_rows(edit)
            if rows is None or not self._helps(edit, rows, hit):
                continue
            text = tuple(str(op.instruction) for op, _ in (edit.outside or edit.site).places)
            if text in objections:
                continue
            if not (objection := self._objection(edit)):
                self._commit(edit, rows)
                return edit.method
            objections[text] = objection
            if len(objections) == _MOST_PROOFS:
                break
        first = next(iter(objections.values()), None)
        raise Refused(f"not proved: {first}" if first else self._why_none(hit))

    def _is_clean(self, start: int, end: int) -> bool:
        hits = self._views.near(start, end)
        return not any(start - hit.pattern.size < hit.address < end for hit in hits)

    def _drop_placeholders(self, hit: Match) -> bool:
        """All placeholders call the same function, so a row may as well name a clean one."""
        overlapped = self.tables.replaced_from(hit.address, hit.address + hit.pattern.size)
        rows = [site for site in overlapped if site.is_placeholder]
        places = (s.target for s in self.tables.alternatives if s.is_placeholder and s.target)
        clean = (place for place in places if self._is_clean(place, place + JUMP_SIZE))
        spare = next(clean, None) if rows and self.program.file.is_linked else None
        for site in rows if spare else ():
            assert site.target
            self.program.write(Patch(site.target, INT3 * JUMP_SIZE, {}))
            self.tables.change(site, replace(site, target=spare))
        return bool(spare)

    def _why_none(self, hit: Match) -> str:
        op = self._proposer.holder(hit.address)
        if not op:
            return "the instruction cannot be decoded with its relocations"
        return self._proposer.obstacle(op) or "no other form that fits there is free of hits"

    def _changed_rows(self, edit: Edit) -> list[tuple[Site, Site]] | None:
        """Return the rows that must follow their instructions, or None if one cannot."""
        rows = [edit.label] if edit.label else list(edit.handed_on)
        for part in filter(None, (edit.site, edit.outside)):
            for op, place in part.places:
                for site in self.tables.at(op.origin):
                    if site.rule not in ("movable", "free") or not op.is_main:
                        continue
                    first = part.patch.code[place.start - part.patch.address]
                    if first != self.program.read(op.origin, op.origin + 1).code[0]:
                        return None
                    rows.append((site, replace(site, address=place.start, length=len(place))))
        return rows

    def _patches(self, edit: Edit) -> Iterator[Patch]:
        site = edit.site.patch
        # A jump label that is off stays a NOP.
        if not edit.label or self.program.read(site.address, site.end).code[0] == site.code[0]:
            yield site
        if edit.outside:
            yield edit.outside.patch

    def _helps(self, edit: Edit, rows: list[tuple[Site, Site]], hit: Match | None) -> bool:
        """Return whether an edit adds no hit, and removes this one."""
        parts = [part.patch for part in (edit.site, edit.outside) if part]
        extents = [(part.address, part.end) for part in parts]

        def hits() -> set[Match]:
            return set().union(*(self._views.near(*extent) for extent in extents))

        before = hits()
        undoing = [self.program.write(patch) for patch in self._patches(edit)]
        for old, new in rows:
            self.tables.change(old, new)
        helps = hits() <= before - {hit} and not (hit and self.holds(hit))
        for old, new in rows:
            self.tables.change(new, old)
        for patch in undoing:
            self.program.write(patch)
        return helps

    def _objection(self, edit: Edit) -> str | None:
        """Prove the bytes themselves. With relocations, do so for two unrelated placements."""
        program, site = self.program, edit.site.patch
        through = [program.read(edit.through.start, edit.through.stop)] if edit.through else []
        original = program.read(site.address, site.end)
        if edit.label:
            original = Patch(site.address, views.jump(edit.label[0]), {})
        old = [original, *through]
        new = [site, *through, *([edit.outside.patch] if edit.outside else [])]
        # What follows a pinned instruction in the file need not follow it at run time.
        is_pinned = self._flow.pin_at(site.address, site.end)
        for elsewhere in (False, True)[: 1 + any(patch.relocations for patch in old + new)]:
            slide = elsewhere * program.other_slide

            def live(address: int, slide: int = slide) -> int:
                return liveness.EVERYTHING if is_pinned else self._live.at(address - slide)

            before, after = (
                {patch.address + slide: program.resolve(patch, elsewhere) for patch in patches}
                for patches in (old, new)
            )
            start, red_zone = site.address + slide, self._proposer.red_zone
            if objection := prover.objection(before, after, start, live, red_zone):
                return objection
        return None

    def _commit(self, edit: Edit, rows: list[tuple[Site, Site]]) -> None:
        for patch in self._patches(edit):
            self.program.write(patch)
            self._flow.pin(patch.address, len(patch.code), _EDITED)
        for old, new in rows:
            self.tables.change(old, new)
        for part in filter(None, (edit.site, edit.outside)):
            self._flow.entries.update(op.instruction.near_branch_target for op, _ in part.places)
        if outside := edit.outside:
            self._space.take(outside.patch.address, outside.patch.end)
            self.added += len(outside.patch.code)
            for op, place in outside.places:
                state = orc.pushed(self.orc.state(op.origin), op.depth)
                self.orc.cover(place.start, place.stop, state)
        self._live.forget()
