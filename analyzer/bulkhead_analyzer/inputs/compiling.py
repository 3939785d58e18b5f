"""Compiles one C file to IR: in its tree, or on a machine that is sent the files that it needs."""

import functools
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import limits, process

_ABSOLUTE = re.compile(r"(|-I|-include|-iquote|-f[\w-]+=)(/.*)")
#: Such as the seed of randomised layouts, which is not among a file's recorded dependencies.
_FILE_OPTION = re.compile(r"-f[\w-]+=(.+)")


@functools.cache
def compiler_version(compiler: str) -> str:
    """Return the first line that a compiler says of itself."""
    return process.output([compiler, "--version"]).partition("\n")[0]


def _moved(before: str, word: str, root: str) -> str:
    # System headers are the compiler's own, which every machine has.
    match = before != "-isystem" and _ABSOLUTE.fullmatch(word)
    return f"{match[1]}{root}{match[2]}" if match else word


@dataclass(frozen=True)
class Compiling:
    """A command that lacks only its `-o`."""

    command: Sequence[str]
    version: str
    #: Where it runs.
    folder: Path
    source: str

    def _run(self, command: Sequence[str], folder: Path, output: Path) -> None:
        result = process.run([*command, "-o", output], cwd=folder)
        if result.returncode:
            remedy = limits.advice() or " Check that `make` still works there."
            raise BulkheadError(
                f"{self.folder / self.source}: cannot compile it to IR: "
                f"{process.cause(result.stderr)}.{remedy}"
            )

    def run(self, output: Path) -> None:
        """Write the IR."""
        self._run(self.command, self.folder, output)

    def packed(self, used: Iterable[str]) -> Callable[[Path], None]:
        """Return a task that does what `run` does, given the names of the files that it reads."""
        folder = self.folder.resolve()
        named = (match[1] for match in map(_FILE_OPTION.fullmatch, self.command) if match)
        paths = (os.path.join(folder, name) for name in (*used, *named))
        contents = {path: Path(path).read_bytes() for path in paths if os.path.isfile(path)}
        return functools.partial(self._run_in_copy, folder, contents)

    def _run_in_copy(self, folder: Path, contents: Mapping[str, bytes], output: Path) -> None:
        compiler = self.command[0]
        if (found := compiler_version(compiler)) != self.version:
            raise BulkheadError(
                f"{compiler}: a worker has {found}, not {self.version}. "
                "Install the same on every machine."
            )
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            # Deep enough that no name climbs out of the scratch folder.
            climbs = max(path.split("/").count("..") for path in contents)
            root = os.path.realpath(scratch) + "/up" * climbs
            for path, content in contents.items():
                Path(root + path).parent.mkdir(parents=True, exist_ok=True)
                Path(root + path).write_bytes(content)
            moved = (_moved(*pair, root) for pair in itertools.pairwise(self.command))
            # The IR names each file as it is called in the real tree. The command's own maps win.
            command = [compiler, f"-ffile-prefix-map={root}=", *moved]
            self._run(command, Path(f"{root}{folder}"), output)
