"""Turns what the user names on the command line into files for the extractor."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from bulkhead_policy import files, names
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE

from ..workers import Workers
from . import capture_folder, kbuild
from .source import Inputs, Source

#: Five times the bitcode of a distribution's whole vmlinux.
MAX_FILE_BYTES = 8192 * files.MIB

_KINDS = "Give a Kbuild output folder, a capture folder, or a .bc, .ll or .ko file."
_IR_SUFFIXES = (".bc", ".ll")


def _split(given: files.StrPath) -> tuple[str | None, Path]:
    text = os.fspath(given)
    name, equals, path = text.partition("=")
    if not isinstance(given, str) or not equals or "/" in name or os.path.exists(text):
        name, path = "", text
    elif not name.strip():
        raise BulkheadError(f"{text}: no name before the `=`. Write NAME=PATH, or only the path.")
    if not path:
        raise BulkheadError(f"{text!r}: no path. {_KINDS}")
    return names.module_name(_text(name)) or None, Path(path).expanduser()


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _loose(path: Path) -> Source:
    if not path.is_file():
        cause = "not a regular file" if path.exists() else "no such file or folder"
        raise BulkheadError(f"{path}: {cause}. {_KINDS}")
    size = path.stat().st_size
    if not size:
        raise BulkheadError(f"{path}: the file is empty. {_KINDS}")
    if size > MAX_FILE_BYTES:
        raise BulkheadError(
            f"{path}: larger than {MAX_FILE_BYTES // files.MIB} MiB, the limit for one input. "
            "Give the files that it was linked from."
        )
    with path.open("rb") as stream:
        magic = stream.read(4)
    is_object = path.suffix.lower() == ".ko"
    # The objects of an LTO build are bitcode, whatever they are called.
    if not is_object and path.suffix.lower() not in _IR_SUFFIXES and magic != b"BC\xc0\xde":
        raise BulkheadError(f"{path}: not a kind of file that Bulkhead reads. {_KINDS}")
    stem = re.sub(r"(?i)(\.mod)?(\.(k?o|c))?(\.(bc|ll))?$", "", _text(path.name).lstrip("."))
    module = CORE if stem == "vmlinux" else names.module_name(stem) or "unnamed"
    return Source(path, is_object, module, module, f"{module}.ko", str(path), is_loose=True)


def _read(path: Path, workers: Workers, kernel: Path | None) -> Inputs:
    if not path.is_dir():
        return Inputs([_loose(path)])
    if (path / capture_folder.MANIFEST).exists():
        return capture_folder.read(path)
    if kbuild.is_output_folder(path):
        return kbuild.read(path, workers, kernel)
    found = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (*_IR_SUFFIXES, ".ko") and not file.is_dir()
    )
    if not found:
        raise BulkheadError(f"{path}: holds no kernel build and no .bc, .ll or .ko file. {_KINDS}")
    return Inputs([_loose(file) for file in found])


def resolve(given: Sequence[files.StrPath], workers: Workers) -> Inputs:
    """Return the files behind each `[NAME=]INPUT`. A file that is named twice counts once."""
    if not given:
        raise BulkheadError(f"There is no input. {_KINDS}")
    sources: dict[tuple[str, str, str], Source] = {}
    releases: dict[str, Path] = {}
    named = [_split(text) for text in given]
    kernel = next((path for _, path in named if kbuild.is_kernel(path)), None)
    for name, path in named:
        found = _read(path, workers, kernel)
        if found.release:
            releases[found.release] = path
        for source in found.sources:
            source = dataclasses.replace(source, compartment=name or source.compartment)
            key = (os.path.realpath(source.path), source.module, source.label)
            if sources.setdefault(key, source).compartment != source.compartment:
                raise BulkheadError(
                    f"{source.shown}: is given for both {sources[key].compartment!r} and "
                    f"{source.compartment!r}. Name it once."
                )
    if len(releases) > 1:
        (first, one), (second, other), *_ = releases.items()
        raise BulkheadError(
            f"{other}: is Linux {second}, but {one} is Linux {first}. Give one kernel at a time."
        )
    return Inputs(list(sources.values()), next(iter(releases), None))
