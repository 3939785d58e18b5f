"""Builds a kernel with clang, keeping each file's unoptimised IR for the analyzer.

The build happens in the cache, where it resumes after an interrupt, and is copied out whole.
"""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bulkhead_policy import files, module_list
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, native, progress

from . import kconfig, requirements, signing, source
from .kbuild import Kbuild

CAPTURE_PASS = Path(__file__).with_name("capture_pass")
CAPTURE_PLUGIN = "bulkhead-capture.so"
IMAGE = "arch/x86/boot/bzImage"
STAMP = ".bulkhead-build"


def capture_pass() -> Path:
    """Return the clang plugin that saves each file's IR, building it on first use."""
    return native.build(CAPTURE_PASS, CAPTURE_PLUGIN)


def _check_inputs(origin: Path, output: Path, modules: Sequence[Path]) -> None:
    if origin.is_dir():
        source.check_tree(origin)
    elif not origin.is_file():
        raise BulkheadError(f"{origin}: no such file. Give a Linux source tarball or tree.")
    for folder in modules:
        if not any((folder / name).is_file() for name in ("Kbuild", "Makefile")):
            raise BulkheadError(f"{folder}: has no Kbuild or Makefile. Give a module's folder.")
    if re.search(r"[\s:]", str(cache.root())):
        raise BulkheadError(
            f"{cache.root()}: Kbuild cannot work in a path with spaces or colons. "
            "Set BULKHEAD_CACHE to a folder without them."
        )
    files.check_replaceable(output, STAMP)


@dataclass(frozen=True)
class Recipe:
    """What to build: `tinyconfig` plus `options`, from a tree or a tarball."""

    origin: Path
    options: dict[str, str]
    #: The folders of out-of-tree modules.
    modules: Sequence[Path]
    #: The names of the tree's modules to build, or None for all.
    only: frozenset[str] | None = None

    @cached_property
    def identity(self) -> str:
        """A tree may change between runs, so it is known by its place, and make finds the rest."""
        origin = self.origin
        return str(origin.resolve()) if origin.is_dir() else cache.file_digest(origin)

    def entry(self, options: dict[str, str], plugin: Path, *flags: str) -> Path:
        """Return the folder in the cache that such a build happens in."""
        key = cache.digest(self.identity, kconfig.render(options), str(plugin), *flags)
        return cache.root() / "kernels" / key


@dataclass(frozen=True)
class Built:
    """A finished build in the cache."""

    objects: Path
    #: The out-of-tree modules' folders.
    extras: Sequence[Path]
    #: Changes when the content does.
    version: str

    def publish(
        self, output: Path, added: Mapping[str, Path] = {}, signed: Sequence[str] = ()
    ) -> None:
        """Copy it out, with more files by their names there. `signed` has patterns of names."""
        parts = (*(extra.name for extra in self.extras), *map(cache.file_digest, added.values()))
        stamp = cache.digest(self.version, *parts)
        if (output / STAMP).exists() and (output / STAMP).read_text() == stamp:
            return
        with files.replace_folder(output, STAMP) as draft:
            ignore = shutil.ignore_patterns(".tmp_vmlinux*")
            shutil.copytree(self.objects, draft, symlinks=True, ignore=ignore, dirs_exist_ok=True)
            for number, extra in enumerate(self.extras):
                shutil.copytree(extra, draft / "extra" / str(number))
            for name, path in added.items():
                (draft / name).parent.mkdir(exist_ok=True)
                shutil.copy(path, draft / name)
            signing.sign(draft, (path for pattern in signed for path in list(draft.rglob(pattern))))
            (draft / STAMP).write_text(stamp)


def read_recipe(
    origin: Path,
    output: Path,
    fragments: Sequence[Path] = (),
    modules: Sequence[Path] = (),
    only: Path | None = None,
) -> Recipe:
    """Refuse what cannot work before any work is done."""
    _check_inputs(origin, output, modules)
    chosen = frozenset(module_list.load(only)) if only else None
    return Recipe(origin, kconfig.read(fragments), modules, chosen)


def _configure(recipe: Recipe, entry: Path) -> Kbuild:
    """Configure the kernel without a monitor. The caller holds the entry's lock."""
    (entry / "objects").mkdir(parents=True, exist_ok=True)
    if recipe.origin.is_dir():
        tree = source.overlay(recipe.origin, entry / "linux")
    else:
        tree = source.unpack(recipe.origin, recipe.identity)
    return Kbuild(tree, entry / "objects", capture_pass()).configure(recipe.options, recipe.only)


@contextmanager
def plain_kernel(
    recipe: Recipe, check: Callable[[Kbuild], object] = lambda _: None
) -> Iterator[Built]:
    """Yield the kernel without a monitor. No other process changes it meanwhile.

    `check` sees it once it is configured, and before any of it is compiled.
    """
    entry = recipe.entry(recipe.options, capture_pass())
    finished = entry / "finished"
    with cache.lock(entry):
        kbuild = _configure(recipe, entry)
        check(kbuild)
        choice = "" if kbuild.only is None else cache.digest(*kbuild.only, *kbuild.variables)
        is_built = finished.exists() and finished.read_text().partition(" ")[2] == choice
        if recipe.origin.is_dir() or not is_built:
            progress.log.info("Building Linux; a first build takes 10 to 40 minutes on two cores")
            finished.unlink(missing_ok=True)
            kbuild.make_with_modules("Compiling Linux", "bzImage")
            content = cache.digest(str(entry), cache.tree_digest(kbuild.objects, "*.o"))
            finished.write_text(f"{content} {choice}")
        yield Built(kbuild.objects, list(map(kbuild.module, recipe.modules)), finished.read_text())


def build_kernel(recipe: Recipe, output: Path) -> None:
    """Build into the Kbuild folder `output`. Out-of-tree modules land below `extra/`."""
    with plain_kernel(recipe, requirements.warn) as built:
        built.publish(output)
