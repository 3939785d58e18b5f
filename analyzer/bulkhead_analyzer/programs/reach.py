"""Has native/ read a program's IR, and say what reaches some objects."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from msgspec import Struct

from bulkhead_policy import allocators, files
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Evidence
from bulkhead_toolchain import native, process, scratch

SOURCE, PROGRAM = Path(__file__).with_name("native"), "bulkhead-reach"
MAX_BYTES = 2048 * files.MIB
#: A kernel lies in the upper half.
_KERNEL = 1 << 63
_DAMAGE = (OSError, ELFError, ValueError, OverflowError, MemoryError)


class Place(Struct, frozen=True):
    """A line in a function, or that of a variable."""

    name: str
    file: str
    line: int
    is_static: bool

    @property
    def identity(self) -> tuple[str, str | None]:
        """Builds reach one file by different paths, so only its own name counts."""
        return self.name, Path(self.file).name if self.is_static else None

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.file, self.line, self.name)


class Object(Struct):
    #: Its index in the question.
    wanted: int
    at: Place
    is_per_thread: bool


class Access(Struct):
    wanted: int
    at: Place
    writes: bool
    #: The library's function that is handed the pointer, and whether it may keep that.
    via: str
    is_kept: bool


class Function(Struct):
    at: Place
    libraries: list[str]
    is_callback: bool


class Answer(Struct):
    objects: list[Object] = []
    accesses: list[Access] = []
    functions: list[Function] = []
    globals: list[str] = []


def is_program(path: Path) -> bool:
    """Say whether a file is a linked program or library, and so no kernel or module."""
    try:
        with path.open("rb") as stream:
            elf = ELFFile(stream)
            loads = (segment["p_vaddr"] for segment in elf.iter_segments("PT_LOAD"))
            return elf["e_type"] in ("ET_DYN", "ET_EXEC") and max(loads, default=_KERNEL) < _KERNEL
    except _DAMAGE:
        return False


def makes_groups(path: Path) -> bool:
    return b"bh_group" in files.read_bytes(path, "IR or a program", MAX_BYTES)


def _ir(path: Path) -> bytes:
    if not is_program(path):
        return files.read_bytes(path, "IR or a program", MAX_BYTES).removeprefix(b"\xef\xbb\xbf")
    with path.open("rb") as stream, suppress(*_DAMAGE):
        if section := ELFFile(stream).get_section_by_name(".bulkhead.ir"):
            return bytes(section.data())
    raise BulkheadError(f"{path}: carries no IR. Build it with `bulkhead cc -- clang-19`.")


def expand(given: Sequence[Path]) -> list[Path]:
    """Replace each folder with the IR below it."""
    found: list[Path] = []
    for path in given:
        below = sorted(p for p in path.rglob("*") if p.suffix in (".bc", ".ll") and p.is_file())
        if path.is_dir() and not below:
            raise BulkheadError(f"{path}: holds no .bc or .ll file. Give the program itself.")
        if not path.exists():
            raise BulkheadError(f"{path}: no such file or folder. Give a program, or its IR.")
        found += below or [path]
    return list({path.resolve(): path for path in found}.values())


def ask(paths: Sequence[Path], wanted: Sequence[tuple[str, str]]) -> Answer:
    """Each of `wanted` is a kind, `global` or `allocation`, and a name."""
    with scratch.folder() as work:
        for index, path in enumerate(paths):
            if not (work / str(index)).write_bytes(_ir(path)):
                raise BulkheadError(f"{path}: the file is empty. Give a program, or its IR.")
        job = {
            "inputs": [
                {"path": str(work / str(n)), "shown": ascii(str(p))[1:-1]}
                for n, p in enumerate(paths)
            ],
            "wanted": [{"kind": kind, "name": name} for kind, name in wanted],
            "allocators": list(allocators.ROUTINES),
        }
        (work / "job").write_bytes(msgspec.json.encode(job))
        result = process.run([native.build(SOURCE, PROGRAM), work / "job"])
    if result.returncode:
        said = result.stderr.strip().splitlines() or [f"{paths[0]}: the IR is damaged"]
        raise BulkheadError(f"{said[-1].rstrip('.')}. Compile it again with clang 19.")
    return msgspec.json.decode(result.stdout, type=Answer)
