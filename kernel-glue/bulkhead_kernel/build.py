"""Builds a kernel with clang, keeping each file's unoptimised IR for the analyzer.

The build happens in the cache, where it resumes after an interrupt, and is copied out whole.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm, native, process, progress

from . import kconfig, source

CAPTURE_PASS = Path(__file__).with_name("capture_pass")
IMAGE = "arch/x86/boot/bzImage"
STAMP = ".bulkhead-build"

# Without these, two builds of the same source would differ.
_IDENTITY = {
    "KBUILD_BUILD_USER": "bulkhead",
    "KBUILD_BUILD_HOST": "bulkhead",
    "KBUILD_BUILD_VERSION": "1",
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
}
_MODULE_PRODUCTS = ("*.o", "*.ko", "*.mod", "*.mod.c", ".*", "modules.order", "Module.symvers")


@dataclass(frozen=True)
class _Kbuild:
    tree: Path
    objects: Path
    plugin: Path

    def make(self, title: str, *targets: str) -> None:
        command = [
            *("make", "-C", str(self.tree), f"O={self.objects}", "ARCH=x86"),
            f"-j{process.default_jobs()}",
            f"LLVM={llvm.find().tool('clang').parent}/",
            f"KCFLAGS=-fpass-plugin={self.plugin}",
            *targets,
        ]
        # The build is cached by its inputs, so the caller's KCFLAGS and the like must not reach it.
        env = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
        with progress.step(title) as advance:
            process.logged(
                command,
                self.objects.with_name("build.log"),
                title,
                env=env | _IDENTITY,
                on_line=lambda line: advance() if line.startswith("  CC") else None,
            )

    def configure(self, options: Mapping[str, str]) -> None:
        configured = self.objects.with_name("configured")
        if not configured.exists():
            self.make("Configuring Linux", "tinyconfig")
            config = self.objects / ".config"
            # Where a choice has two members set, Kconfig takes the later one.
            base = {k: v for k, v in kconfig.read([config]).items() if k not in options}
            config.write_text(kconfig.render(base | dict(options)))
            self.make("Configuring Linux", "olddefconfig")
            configured.touch()
        if dropped := kconfig.dropped(options, self.objects / ".config"):
            progress.log.warning(
                "Kconfig did not take %s: each is misspelt or lacks a dependency",
                ", ".join(dropped),
            )

    def module(self, folder: Path) -> Path:
        def fill(entry: Path) -> None:
            ignore = shutil.ignore_patterns(*_MODULE_PRODUCTS)
            shutil.copytree(folder, entry, ignore=ignore, dirs_exist_ok=True)
            self.make(f"Building {folder}", f"M={entry}", "modules")
            if not any(entry.rglob("*.ko")):
                raise BulkheadError(f"{folder}: built no module. Name one with `obj-m` in Kbuild.")

        kernel = cache.file_digest(self.objects / "vmlinux")
        return cache.folder("modules", cache.digest(kernel, cache.tree_digest(folder)), fill)


def capture_pass() -> Path:
    """Return the clang plugin that saves each file's IR, building it on first use."""
    return native.build(CAPTURE_PASS, "bulkhead-capture.so")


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


def build_kernel(
    origin: Path, output: Path, fragments: Sequence[Path] = (), modules: Sequence[Path] = ()
) -> None:
    """Build `tinyconfig` plus `fragments` from a tree or tarball, into the Kbuild folder `output`.

    Each of `modules` is the folder of an out-of-tree module, and lands below `extra/`.
    """
    _check_inputs(origin, output, modules)
    options = kconfig.read(fragments)
    plugin = capture_pass()
    # A tree may change between runs, so it is known by its place, and make finds what changed.
    identity = str(origin.resolve()) if origin.is_dir() else cache.file_digest(origin)
    entry = cache.root() / "kernels" / cache.digest(identity, kconfig.render(options), str(plugin))
    objects, finished = entry / "objects", entry / "finished"
    with cache.lock(entry):
        objects.mkdir(parents=True, exist_ok=True)
        if origin.is_dir():
            tree = source.overlay(origin, entry / "linux")
        else:
            tree = source.unpack(origin, identity)
        kbuild = _Kbuild(tree, objects, plugin)
        kbuild.configure(options)
        if origin.is_dir() or not finished.exists():
            progress.log.info("Building Linux; a first build takes 20 minutes on two cores")
            kbuild.make("Compiling Linux", "all")
            finished.write_text(cache.digest(str(entry), cache.tree_digest(objects, "*.o")))
        extras = [kbuild.module(folder) for folder in modules]
        _publish(objects, extras, output, finished.read_text())


def _publish(objects: Path, extras: Sequence[Path], output: Path, version: str) -> None:
    stamp = cache.digest(version, *(extra.name for extra in extras))
    if (output / STAMP).exists() and (output / STAMP).read_text() == stamp:
        return
    with files.replace_folder(output, STAMP) as draft:
        ignore = shutil.ignore_patterns(".tmp_vmlinux*")
        shutil.copytree(objects, draft, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        for number, extra in enumerate(extras):
            shutil.copytree(extra, draft / "extra" / str(number))
        (draft / STAMP).write_text(stamp)
