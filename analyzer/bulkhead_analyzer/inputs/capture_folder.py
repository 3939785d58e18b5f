"""A capture folder: a build's IR and objects, with a manifest, usable without the kernel tree."""

import shutil
from pathlib import Path, PurePosixPath

import msgspec

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, Name

from .. import workers
from . import kbuild
from .source import Inputs, Source

MANIFEST = "capture.json"
VERSION = 1
MAX_MANIFEST_BYTES = 256 * files.MIB


class _Entry(msgspec.Struct, omit_defaults=True):
    file: str
    module: Name
    label: str
    roots: tuple[str, ...] = ()


class _Manifest(msgspec.Struct):
    version: int
    release: str | None
    files: list[_Entry]


def capture(build: Path, output: Path, jobs: int | None = None) -> int:
    """Write the capture folder of a Kbuild output folder, and return its number of files."""
    if not kbuild.is_output_folder(build):
        cause = "not a Kbuild output folder" if build.exists() else "no such folder"
        raise BulkheadError(f"{build}: {cause}. Give the folder in which `make` put vmlinux.")
    files.check_replaceable(output, MANIFEST)
    with workers.start(jobs) as pool:
        found = kbuild.read(build, pool)
    write(found, output)
    return len(found.sources)


def write(found: Inputs, output: Path) -> None:
    """Copy some files into a capture folder."""
    entries = []
    with files.replace_folder(output, MANIFEST) as draft:
        for source in found.sources:
            name = PurePosixPath(source.module, source.label)
            name = name.with_suffix(source.path.suffix if source.is_object else ".bc")
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.path, draft / name)
            entries.append(_Entry(str(name), source.module, source.label, source.roots))
        manifest = msgspec.json.encode(_Manifest(VERSION, found.release, entries))
        (draft / MANIFEST).write_bytes(msgspec.json.format(manifest, indent=1) + b"\n")


def read(folder: Path) -> Inputs:
    """Return the files that a capture folder lists."""
    path, remedy = folder / MANIFEST, "Run `bulkhead capture` again."
    text = files.read_text(path, "a capture manifest", MAX_MANIFEST_BYTES)
    try:
        manifest = msgspec.json.decode(text, type=_Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BulkheadError(f"{path}: damaged: {error}. {remedy}") from error
    if manifest.version > VERSION:
        raise BulkheadError(f"{path}: written by a newer Bulkhead. Upgrade this one.")
    if not manifest.files:
        raise BulkheadError(f"{path}: lists no files. {remedy}")
    sources = []
    for entry in manifest.files:
        file, module = folder / entry.file, entry.module
        if not file.is_file():
            raise BulkheadError(f"{file}: is missing from the capture. {remedy}")
        is_object = file.suffix != ".bc"
        detailed = is_object or module != CORE
        sources.append(
            Source(file, is_object, module, module, entry.label, str(file), entry.roots, detailed)
        )
    return Inputs(sources, manifest.release)
