"""Runs Kbuild with clang, in a way that depends on nothing of the caller's environment."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, llvm, process, progress

from . import kconfig

# Without these, two builds of the same source would differ.
_IDENTITY = {
    "KBUILD_BUILD_USER": "bulkhead",
    "KBUILD_BUILD_HOST": "bulkhead",
    "KBUILD_BUILD_VERSION": "1",
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
}
_MODULE_PRODUCTS = ("*.o", "*.ko", "*.mod", "*.mod.c", ".*", "modules.order", "Module.symvers")


@dataclass(frozen=True)
class Kbuild:
    tree: Path
    objects: Path
    #: A clang plugin for all files.
    plugin: Path
    #: More variables for make, and more flags for clang.
    variables: Sequence[str] = ()
    flags: Sequence[str] = ()

    def make(self, title: str, *targets: str) -> None:
        command = [
            *("make", "-C", str(self.tree), f"O={self.objects}", "ARCH=x86"),
            f"-j{process.default_jobs()}",
            f"LLVM={llvm.find().tool('clang').parent}/",
            " ".join([f"KCFLAGS=-fpass-plugin={self.plugin}", *self.flags]),
            *self.variables,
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
        sources = (cache.tree_digest(folder), *self.variables)
        return cache.folder("modules", cache.digest(kernel, *sources), fill)
