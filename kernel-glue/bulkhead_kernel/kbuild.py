"""Runs Kbuild with clang, in a way that depends on nothing of the caller's environment."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm, process, progress

from . import kconfig
from .compiled_files import PLANNED, CompiledFiles

# Without these, two builds of the same source would differ.
_IDENTITY = {
    "KBUILD_BUILD_USER": "bulkhead",
    "KBUILD_BUILD_HOST": "bulkhead",
    "KBUILD_BUILD_VERSION": "1",
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
}
_DRY_RUN = (
    "--dry-run",
    # The build itself has made the headers and tools.
    *("--old-file=prepare", "MAKE=make --old-file=prepare"),
    # A dry run takes what a folder generates for new, though it mostly comes out the same.
    "newer-prereqs=$(filter-out $(PHONY) $(addsuffix /%,$(filter-out /%,$(obj))),$?)",
)
_MODULE_PRODUCTS = ("*.o", "*.ko", "*.mod", "*.mod.c", ".*", "modules.order", "Module.symvers")


def _module_folder(targets: Sequence[str]) -> str | None:
    return next((word[2:] for word in targets if word.startswith("M=")), None)


def _environment() -> dict[str, str]:
    """The build is cached by its inputs, so the caller's KCFLAGS and the like must not reach it."""
    return {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ} | _IDENTITY


@dataclass(frozen=True)
class Kbuild:
    tree: Path
    objects: Path
    #: A clang plugin for all files.
    plugin: Path
    #: More variables for make, and more flags for clang.
    variables: Sequence[str] = ()
    flags: Sequence[str] = ()

    def _command(self, *arguments: str) -> list[str]:
        return [
            *("make", "-C", str(self.tree), f"O={self.objects}", "ARCH=x86"),
            f"LLVM={llvm.find().tool('clang').parent}/",
            " ".join([f"KCFLAGS=-fpass-plugin={self.plugin}", *self.flags]),
            *self.variables,
            *arguments,
        ]

    def make(self, title: str, *targets: str) -> None:
        """Run make with some targets and `NAME=value`s, and show how far it is."""
        with progress.step(title) as step:
            compiled = CompiledFiles(step, str(self.objects), lambda: self.uncompiled(*targets))
            if _module_folder(targets):
                compiled.plan()
            process.logged(
                self._command(f"-j{process.default_jobs()}", *targets),
                self.objects.with_name("build.log"),
                title,
                env=_environment(),
                on_line=compiled.on_line,
            )

    def uncompiled(self, *targets: str) -> set[str] | None:
        """Return the objects that `make` has yet to compile, or None if a dry run does not tell.

        The goal is the top folder and never the targets, since even a dry run of those links.
        """
        settings = [word for word in targets if "=" in word]
        if not {"all", "modules"}.isdisjoint(targets):
            settings.append("KBUILD_MODULES=1")
        found: set[str] = set()
        try:
            process.logged(
                self._command(*_DRY_RUN, *settings, _module_folder(targets) or "."),
                Path(os.devnull),
                "A dry run",
                env=_environment(),
                on_line=lambda line: found.update(PLANNED.findall(line)),
            )
        except BulkheadError:
            return None
        return found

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
        sources = (cache.tree_digest(folder), *self.variables)
        return cache.folder("modules", cache.digest(kernel, *sources), fill)
