"""What `run` has to know of a program's file."""

from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import ldd

from . import library, plan


class File(NamedTuple):
    path: Path
    #: The loader that a program names. A library has none.
    loader: str | None
    build_id: str | None
    is_fixed: bool
    uses_library: bool
    #: The lines that `bulkhead cc` has left.
    notes: frozenset[str]


def read(path: Path) -> File | None:
    """Return None for what is no dynamic ELF file, such as a script."""
    try:
        with path.open("rb") as stream:
            elf: Any = ELFFile(stream)
            if not (dynamic := next(elf.iter_segments("PT_DYNAMIC"), None)):
                return None
            uses_library = library.NAME in (tag.needed for tag in dynamic.iter_tags("DT_NEEDED"))
            loader = next((each.get_interp_name() for each in elf.iter_segments("PT_INTERP")), None)
            notes = (note for each in elf.iter_segments("PT_NOTE") for note in each.iter_notes())
            build_id = next((n["n_desc"] for n in notes if n["n_type"] == "NT_GNU_BUILD_ID"), None)
            section = elf.get_section_by_name(plan.NOTES)
            lines = section.data().decode(errors="replace").splitlines() if section else ()
            return File(
                path, loader, build_id, elf["e_type"] == "ET_EXEC", uses_library, frozenset(lines)
            )
    except (ELFError, ValueError, OverflowError, MemoryError):
        return None
    except OSError as error:
        raise BulkheadError(f"{path}: cannot be read: {error.strerror}.") from error


def libraries(path: Path) -> dict[str, Path]:
    """Return those that a file needs, but for ours and the loader."""
    found = ldd.libraries(path, [library.NAME]).items()
    return {
        name: place
        for name, place in found
        if name != library.NAME and "/ld-linux" not in str(place)
    }
