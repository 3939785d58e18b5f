"""Gets a file's unoptimised IR by repeating the command that Kbuild recorded for it."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm, process

from ..workers import Workers
from .compiling import Compiling, compiler_version

MAX_RECORD_BYTES = 64 * files.MIB
#: Linux passes no longer one to a shell. The cost of a word to `shlex` is the square of its length.
MAX_COMMAND = 128 << 10

_COMMAND = re.compile(r"^(?:saved)?cmd_(\S+) := (.*)$", re.MULTILINE)
_SOURCE = re.compile(r"^source_\S+ := (.*)$", re.MULTILINE)
_DEPENDENCY = re.compile(r"^  (\S+) \\$", re.MULTILINE)
_KERNEL_HEADER = re.compile(r"-include (\S*)include/linux/kconfig\.h")
_CONFIGURATION = "include/generated/autoconf.h"
# These write files of their own, or optimise.
_DROPPED = re.compile(
    r"-Wp,-M|-M|-flto|-f(no-)?split-lto|-gsplit-dwarf|-g0|-gz|-fpass-plugin|-Werror|-save-temps"
    r"|-fsave-optimization-record|-ftime-trace|-fstack-usage|-ftest-coverage|-fprofile|--coverage"
)
_ADDED = ("-emit-llvm", "-Xclang", "-disable-llvm-passes", "-g", "-w")


def read_record(path: Path) -> str:
    """Return the text of a file that Kbuild wrote."""
    return os.fsdecode(files.read_bytes(path, "a file of Kbuild's", MAX_RECORD_BYTES))


def for_ir(words: Sequence[str]) -> list[str]:
    """Turn a command of Kbuild's into one that writes unoptimised IR, and lacks only its `-o`."""
    output = words.index("-o")
    arguments = [*words[1:output], *words[output + 2 :]]
    return [words[0], *(word for word in arguments if not _DROPPED.match(word)), *_ADDED]


@dataclass(frozen=True)
class Compilation:
    """What a `.NAME.o.cmd` file records."""

    obj: Path
    #: The top of the kernel's or the out-of-tree module's output folder.
    top: Path
    #: The object's path as the command spells it.
    target: str
    command: str
    source: str
    text: str

    @staticmethod
    def read(obj: Path, top: Path) -> "Compilation | None":
        """Return how `obj` was compiled, or None if it was made in some other way."""
        record = obj.with_name(f".{obj.name}.cmd")
        if not record.exists():
            raise BulkheadError(
                f"{record}: is missing, so it is not known how {obj.name} was compiled. "
                "Run `make` there again, and keep the hidden files when copying the folder."
            )
        text = read_record(record)
        command, source = _COMMAND.search(text), _SOURCE.search(text)
        if not command or not source:
            return None
        return Compilation(obj, top, command[1], command[2], source[1], text)

    @property
    def roots(self) -> tuple[str, ...]:
        """The source folders, as the compiler saw them."""
        folders = [match[1] for match in [_KERNEL_HEADER.search(self.command)] if match]
        folders.append(self.target.removesuffix(str(self.obj.relative_to(self.top))))
        return tuple(folder for folder in folders if os.path.isabs(folder))

    def saved_bitcode(self) -> Path | None:
        """Return the IR that `bulkhead kernel build` kept, if that is what made the object."""
        saved = self.obj.with_name(f".{self.obj.name}.bc")
        captured = "bulkhead-capture.so" in self.command and re.search(
            r" -g(dwarf)?\b", self.command
        )
        return saved if captured and saved.exists() else None

    def _damaged(self, cause: str) -> BulkheadError:
        record = self.obj.with_name(f".{self.obj.name}.cmd")
        return BulkheadError(f"{record}: {cause}. Delete it, and run `make` there again.")

    def words(self) -> list[str]:
        """Return the compiler and its arguments, without a wrapper such as ccache before them."""
        if len(self.command) > MAX_COMMAND:
            raise self._damaged(f"its command is longer than {MAX_COMMAND:,} characters")
        text = self.command.replace("$$", "$").replace("$(pound)", "#")
        lexer = shlex.shlex(text, posix=True, punctuation_chars=";")
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = list(takewhile(lambda word: word != ";", lexer))
        except ValueError as error:
            raise self._damaged("its command is cut short") from error
        if "-o" not in words[1:] or words[0].startswith("-"):
            raise self._damaged("its command is no compiler's")
        first_flag = next((i for i, word in enumerate(words) if word.startswith("-")), 1)
        return words[first_flag - 1 :]

    def working_folder(self, kernel: Path | None) -> Path:
        """Return the kernel's output folder, in which Kbuild runs the compiler."""
        if not os.path.isabs(self.target):
            return self.top
        # An `M=` build records no working folder. Its debug info may, its link command may name a
        # linker script there, and its compile commands name the source tree, which may be the same.
        dump = [str(llvm.find().tool("llvm-dwarfdump")), "--debug-info", "--recurse-depth=0"]
        named = re.findall(r'DW_AT_comp_dir\s+\("(/.*)"\)', process.run([*dump, self.obj]).stdout)
        links = "".join(map(read_record, self.top.glob("**/.*.ko.cmd")))
        named += re.findall(r"-T (/\S*)/scripts/module\.lds", links)
        chosen = [str(given) for given in (os.environ.get("KBUILD_OUTPUT"), kernel) if given]
        for folder in [*chosen, *named, *self.roots, *self.top.resolve().parents]:
            if Path(folder, _CONFIGURATION).exists():
                return Path(folder)
        raise BulkheadError(
            f"{self.top}: an M= build does not record which kernel it was built against. "
            "Give that kernel's output folder as an input too, or set KBUILD_OUTPUT to it."
        )


def _usable_compiler(made: Compilation, compiler: str) -> str:
    major = llvm.find().major
    rebuild = f"Build it with `make LLVM=-{major}`, or with `bulkhead kernel build`."
    version = compiler_version(compiler) if shutil.which(compiler) else None
    clang = re.search(r"clang version (\d+)", version or "")
    if "clang" not in compiler and not clang:
        raise BulkheadError(
            f"{made.top}: was built with GCC ({compiler}), and only clang gives LLVM IR. {rebuild}"
        )
    if not version or not clang:
        raise BulkheadError(
            f"{made.top}: was built with {compiler}, which is not installed. Install it. {rebuild}"
        )
    if int(clang[1]) > major:
        raise BulkheadError(
            f"{made.top}: was built with clang {clang[1]}, which is newer than the LLVM {major} "
            f"that Bulkhead uses. {rebuild}"
        )
    return version


class Replayer:
    """Repeats commands, unless the cache has the result for the same sources and headers."""

    def __init__(self, workers: Workers, kernel: Path | None) -> None:
        self._workers = workers
        self._kernel = kernel
        self._digests: dict[tuple[Path, str], str] = {}

    def _digest(self, made: Compilation, folder: Path, name: str) -> str:
        if (folder, name) not in self._digests:
            path = folder / name
            if not path.is_file():
                raise BulkheadError(
                    f"{path}: is missing, and {made.obj} was compiled from it. "
                    "Put the source back where it was built, or build again."
                )
            self._digests[folder, name] = cache.file_digest(path)
        return self._digests[folder, name]

    def bitcode(self, made: Compilation) -> Path:
        """Return the cached IR of one compilation."""
        words = made.words()
        version = _usable_compiler(made, words[0])
        folder = made.working_folder(self._kernel)
        used = [made.source, _CONFIGURATION, *_DEPENDENCY.findall(made.text)]
        digests = [self._digest(made, folder, name) for name in used]
        command = for_ir(words)
        # An external module may be analysed alone, with no other file to name its structs' fields.
        command += ["-fno-eliminate-unused-debug-types"] * os.path.isabs(made.target)

        task = Compiling(command, version, folder, made.source)
        key = cache.digest(version, *command, *digests)
        if self._workers.cluster and not self._workers.store.path(key).exists():
            return self._workers.make(key, task.packed(used))
        return self._workers.make(key, task.run)
