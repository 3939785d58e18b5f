"""Reads what `bulkheadctl` prints: one JSON object to a line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from . import files
from .errors import BulkheadError

MAX_BYTES = 64 * files.MIB
MAX_LINE = 64 << 10

_T = TypeVar("_T")


@dataclass(frozen=True)
class Format:
    """The output of one command."""

    #: What a file of it is, such as "a profile".
    what: str
    command: str

    def error(self, place: str, cause: str) -> BulkheadError:
        return BulkheadError(
            f"{place}: {cause}. Save the output of `{self.command}`, and nothing else."
        )

    def lines(self, path: files.StrPath) -> Iterator[tuple[str, str]]:
        """Yield each line that is not blank, after its file and number."""
        text = files.read_text(path, self.what, MAX_BYTES)
        for number, raw in enumerate(text.split("\n"), 1):
            # Files that were joined may each have brought a BOM.
            if line := raw.lstrip("\ufeff").strip():
                yield f"{path}:{number}", line

    def decode(self, place: str, line: str, shape: type[_T]) -> _T:
        """Return one line as a `shape`."""
        if len(line) > MAX_LINE:
            raise self.error(place, f"longer than {MAX_LINE:,} characters")
        try:
            return msgspec.json.decode(line, type=shape)
        except RecursionError as error:
            raise self.error(place, "nested too deeply") from error
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.error(place, f"not a line of {self.what}: {error}") from error
