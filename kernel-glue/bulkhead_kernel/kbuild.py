"""Runs Kbuild with clang, in a way that depends on nothing of the caller's environment."""

import os
import shutil
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm, process, progress

from . import kconfig, module_choice, symbol_versions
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
    #: The modules of the tree to build, as paths, or None for all.
    only: Sequence[str] | None = None

    def _command(self, *arguments: str) -> list[str]:
        return [
            *("make", "-C", str(self.tree), f"O={self.objects}", "ARCH=x86"),
            f"LLVM={llvm.find().tool('clang').parent}/",
            " ".join([f"KCFLAGS=-fpass-plugin={self.plugin}", *self.flags]),
            # The rewriter needs vmlinux's relocations, which 6.12 would strip.
            "cmd_strip_relocs=",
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

    def make_with_modules(self, title: str, target: str) -> None:
        """Make `vmlinux` or `bzImage`, and then the modules."""
        if self.only is None:
            has_modules = kconfig.read([self.objects / ".config"]).get("CONFIG_MODULES") == "y"
            self.make(title, target, *["modules"] * has_modules)
        else:
            self.make(title, target)
            if self.only:
                self.make("Compiling modules", *self.only)
            order = "".join(f"{Path(name).with_suffix('.o')}\n" for name in self.only)
            (self.objects / "modules.order").write_text(order)
        # An earlier build may have had others.
        for path in {*self.objects.rglob("*.ko")}.difference(self.built_modules()):
            path.unlink()

    def built_modules(self) -> list[Path]:
        order = self.objects / "modules.order"
        names = order.read_text().split() if order.exists() else []
        return [(self.objects / name).with_suffix(".ko") for name in names]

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

    def configure(self, options: Mapping[str, str], only: Set[str] | None = None) -> "Kbuild":
        """Return what builds that configuration, with `only` some of its modules."""
        configured = self.objects.with_name("configured")
        if not configured.exists():
            self.make("Configuring Linux", "tinyconfig")
            config = self.objects / ".config"
            # Where a choice has two members set, Kconfig takes the later one.
            base = {k: v for k, v in kconfig.read([config]).items() if k not in options}
            config.write_text(kconfig.render(base | dict(options)))
            self.make("Configuring Linux", "olddefconfig")
            configured.touch()
        actual = kconfig.read([self.objects / ".config"])
        chosen = {k: v for k, v in options.items() if not symbol_versions.OF_THE_TOOLS.match(k)}
        if dropped := kconfig.dropped(chosen, self.objects / ".config"):
            progress.log.warning(
                "Kconfig did not take %s: each is misspelt or lacks a dependency",
                ", ".join(dropped),
            )
        return replace(
            self,
            variables=(*self.variables, *symbol_versions.variables(options, actual)),
            only=None if only is None else module_choice.paths(self.tree, actual, only),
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
