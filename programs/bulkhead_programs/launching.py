"""Lays out the folder from which a program runs under a policy.

Its script `run` sets the environment and becomes the program, so signals and the exit status need
no passing on. The folder needs neither Python nor LLVM, and can be taken to another machine.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bulkhead_policy import files
from bulkhead_toolchain import cache

_SCRIPT, _STAMP = "run", ".bulkhead-run"
_START = """#!/bin/sh
# Usage: run PROGRAM [ARGUMENT...]
refuse() {
\techo "bulkhead: $1" >&2
\texit 2
}
BULKHEAD_FOLDER=$(CDPATH= cd -- "${0%/*}" && pwd) || exit 2
case $BULKHEAD_FOLDER in
*:* | *';'*) refuse "$BULKHEAD_FOLDER: the loader takes no : or ; in a path." ;;
esac
export BULKHEAD_FOLDER"""
_END = """[ -z "$BULKHEAD_LOG" ] || : >>"$BULKHEAD_LOG" || exit 2
exec "$@"
"""


class Folder(NamedTuple):
    #: The file for each place in it.
    contents: dict[str, Path]
    #: What the script does before it starts the program.
    lines: list[str]


def exports(settings: Mapping[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in settings.items()]


def prepending(name: str, words: str) -> str:
    return f'export {name}="{words}${{{name}:+:${name}}}"'


def lay_out(
    given: Folder, mode: str, audit_log: Path | None, stats: bool, output: Path | None
) -> Path:
    """Return the script, in the folder `output` or else in the cache."""
    log = str(audit_log.absolute()) if audit_log else ""
    common = exports({"BULKHEAD_MODE": mode, "BULKHEAD_LOG": log, "BULKHEAD_STATS": "1" * stats})
    script = "\n".join([_START, *common, *given.lines, _END])

    def fill(folder: Path) -> None:
        for name, path in given.contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)
        (folder / _SCRIPT).write_bytes(os.fsencode(script))
        (folder / _STAMP).touch()
        for name in (*given.contents, _SCRIPT):
            (folder / name).chmod(0o755)

    if output:
        with files.replace_folder(output, _STAMP) as draft:
            fill(draft)
        return output / _SCRIPT
    digests = (f"{name} {cache.file_digest(path)}" for name, path in sorted(given.contents.items()))
    return cache.folder("runs", cache.digest(script, *digests), fill) / _SCRIPT
