"""Turns what the user names on the command line into files for the extractor."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bulkhead_policy import files, names
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE

from ..binary import image
from ..workers import Workers
from . import capture_folder, kbuild, listings
from .source import IMAGE, Inputs, Source

#: Five times the bitcode of a distribution's whole vmlinux.
MAX_FILE_BYTES = 8192 * files.MIB

_KINDS = (
    "Give a Kbuild output folder, a capture folder, a folder of modules, a .bc, .ll or .ko file, "
    "vmlinuz, Module.symvers or modules.dep."
)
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


def _module(path: Path) -> Source:
    """Whether it can be read shows later, when the user may have chosen to go on without it."""
    name = listings.module_of(_text(path.name).lstrip(".")) or "unnamed"
    return Source(
        path, True, name, name, f"{name.removesuffix('.ko')}.ko", str(path), is_loose=True
    )


def _loose(path: Path) -> Source:
    if not path.is_file():
        cause = "not a regular file" if path.exists() else "no such file or folder"
        raise BulkheadError(f"{path}: {cause}. {_KINDS}")
    if listings.MODULE_SUFFIX.search(path.name):
        return _module(path)
    size = path.stat().st_size
    if not size:
        raise BulkheadError(f"{path}: the file is empty. {_KINDS}")
    if size > MAX_FILE_BYTES:
        raise BulkheadError(
            f"{path}: larger than {MAX_FILE_BYTES // files.MIB} MiB, the limit for one input. "
            "Give the files that it was linked from."
        )
    with path.open("rb") as stream:
        start = stream.read(image.HEADER_BYTES)
    if image.is_image(start):
        return Source(path, True, CORE, CORE, IMAGE, str(path), is_loose=True)
    # The objects of an LTO build are bitcode, whatever they are called.
    if path.suffix.lower() not in _IR_SUFFIXES and not start.startswith(b"BC\xc0\xde"):
        raise BulkheadError(f"{path}: not a kind of file that Bulkhead reads. {_KINDS}")
    stem = re.sub(r"(?i)(\.mod)?(\.(k?o|c))?(\.(bc|ll))?$", "", _text(path.name).lstrip("."))
    module = CORE if stem == "vmlinux" else names.module_name(stem) or "unnamed"
    return Source(path, False, module, module, f"{module}.ko", str(path), is_loose=True)


def _listed(path: Path) -> Inputs:
    listed = listings.dependencies(path)
    sources = [_module(file) for file in listed]
    return Inputs(sources, depends={s.module: listed[s.path] for s in sources})


def _folder(path: Path) -> Inputs:
    sources = []
    for parent, _, entries in os.walk(path):
        for name in entries:
            if listings.MODULE_SUFFIX.search(name):
                sources.append(_module(Path(parent, name)))
            elif name.lower().endswith(_IR_SUFFIXES):
                sources.append(_loose(Path(parent, name)))
    if not sources:
        raise BulkheadError(f"{path}: holds no kernel build and no .bc, .ll or .ko file. {_KINDS}")
    sources.sort(key=lambda source: source.shown)
    if not (path / listings.DEPENDENCIES).is_file():
        return Inputs(sources)
    # Of several files for one module, such as a driver and its update, `modprobe` loads that one.
    listed, present = _listed(path / listings.DEPENDENCIES), {source.path for source in sources}
    chosen = {source.module: source.path for source in listed.sources if source.path in present}
    sources = [s for s in sources if not s.is_module or chosen.get(s.module, s.path) == s.path]
    return Inputs(sources, depends=listed.depends)


def _read(path: Path, workers: Workers, kernel: Path | None) -> Inputs:
    if path.is_file() and path.name.lower().endswith(".symvers"):
        return Inputs([], exporters=listings.exporters(path))
    if _is_dependencies(path):
        return _listed(path)
    if not path.is_dir():
        return Inputs([_loose(path)])
    if (path / capture_folder.MANIFEST).exists():
        return capture_folder.read(path)
    if kbuild.is_output_folder(path):
        return kbuild.read(path, workers, kernel)
    return _folder(path)


def _is_dependencies(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".dep"


def _only_image(sources: Iterable[Source]) -> None:
    images = [source for source in sources if source.is_image]
    if images[1:]:
        raise BulkheadError(
            f"{images[1].shown}: is a kernel's image, as is {images[0].shown}. Give only one."
        )
    if images and images[0].compartment != CORE:
        raise BulkheadError(f"{images[0].shown}: is the core, and takes no name. Leave NAME= out.")


def resolve(given: Sequence[files.StrPath], workers: Workers) -> Inputs:
    """Return the files behind each `[NAME=]INPUT`. A file that is named twice counts once."""
    if not given:
        raise BulkheadError(f"There is no input. {_KINDS}")
    sources: dict[tuple[str, str, str], Source] = {}
    releases: dict[str, Path] = {}
    named = [_split(text) for text in given]
    kernel = next((path for _, path in named if kbuild.is_kernel(path)), None)
    exporters: dict[str, str] = {}
    depends: dict[str, list[str]] = {}
    # A `modules.dep` stands for the modules that it lists only if no other input gives any.
    for name, path in sorted(named, key=lambda pair: _is_dependencies(pair[1])):
        found = _read(path, workers, kernel)
        depends |= found.depends
        for symbol, module in found.exporters.items():
            exporters[symbol] = min(module, exporters.get(symbol, module))
        if _is_dependencies(path) and any(source.is_module for source in sources.values()):
            continue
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
    if not sources:
        raise BulkheadError(f"{named[0][1]}: holds no code. Give the modules as inputs too.")
    _only_image(sources.values())
    return Inputs(list(sources.values()), next(iter(releases), None), exporters, depends)
