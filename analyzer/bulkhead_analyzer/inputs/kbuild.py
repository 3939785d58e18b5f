"""Finds what a Kbuild output folder links into vmlinux and each module. It changes nothing."""

import os
from collections.abc import Iterator
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE
from bulkhead_toolchain import llvm, process

from ..workers import Workers
from .commands import Compilation, Replayer, read_record
from .source import Inputs, Source, module_name

#: Where `bulkhead kernel build --module` puts out-of-tree modules.
_EXTRA = "extra/*/modules.order"


def is_kernel(folder: Path) -> bool:
    """Say whether `folder` is a kernel's output folder or source tree, built or not."""
    return (folder / ".config").is_file() or (folder / "arch/x86/Kconfig").is_file()


def is_output_folder(folder: Path) -> bool:
    """Say whether `folder` is a kernel's or an out-of-tree module's, and not an installed copy."""
    return is_kernel(folder) or (folder / ".modules.order.cmd").is_file()


def _lines(path: Path) -> list[str]:
    return read_record(path).splitlines()


def _unbuilt(path: Path) -> BulkheadError:
    return BulkheadError(
        f"{path}: is missing, so the build is not complete. "
        f"Run `make LLVM=-{llvm.find().major}` there first."
    )


def _core_objects(folder: Path) -> list[Path]:
    # The archives list what is linked now. Objects of earlier configurations may still lie about.
    archives = [folder / "vmlinux.a"]
    if not archives[0].exists():
        patterns = ("*/built-in.a", "arch/x86/built-in.a", "arch/x86/*/built-in.a", "**/lib/lib.a")
        archives = [archive for pattern in patterns for archive in folder.glob(pattern)]
    if not archives or not (folder / "vmlinux").exists():
        raise _unbuilt(folder / "vmlinux")
    ar = llvm.find().tool("llvm-ar")
    listings = (process.output([ar, "t", a.relative_to(folder)], cwd=folder) for a in archives)
    return [folder / name for name in dict.fromkeys("".join(listings).splitlines())]


def _relocate(recorded: str, folder: Path) -> Path:
    """Find a file that Kbuild named by its full path, in a folder that may have moved since."""
    parts = Path(recorded).parts
    if not os.path.isabs(recorded):
        return folder / recorded
    tails = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)))
    return next((tail for tail in tails if tail.exists()), folder / parts[-1])


def _modules(order: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each module in a `modules.order`, with its objects."""
    for entry in _lines(order) if order.exists() else []:
        module = _relocate(entry, order.parent).with_suffix(".ko")
        for needed in (module, module.with_suffix(".mod")):
            if not needed.exists():
                raise _unbuilt(needed)
        listed = " ".join(_lines(module.with_suffix(".mod"))).split()
        objects = [_relocate(name, order.parent) for name in listed if name.endswith(".o")]
        yield module, [*objects, module.with_suffix(".mod.o")]


def read(folder: Path, workers: Workers, kernel: Path | None = None) -> Inputs:
    """Return unoptimised IR for each C file of the build, and the objects that have none.

    For an `M=` folder, `kernel` is the output folder of the kernel that it was built against.
    """
    members = [(CORE, folder, obj) for obj in _core_objects(folder)] if is_kernel(folder) else []
    sources = []
    for order in [folder / "modules.order", *sorted(folder.glob(_EXTRA))]:
        for module, objects in _modules(order):
            name = module_name(module.name)
            label = str(module.relative_to(order.parent))
            sources.append(Source(module, True, name, name, label, str(module)))
            members += [(name, order.parent, obj) for obj in objects]
    if not members:
        raise _unbuilt(folder / "*.ko")
    replayer = Replayer(workers, folder if is_kernel(folder) else kernel)

    def locate(member: tuple[str, Path, Path]) -> Source:
        module, top, obj = member
        if not obj.exists():
            raise _unbuilt(obj)
        made = Compilation.read(obj, top)
        label = str(obj.relative_to(top))
        if made is None or not made.source.endswith(".c"):
            suffix = Path(made.source if made else label).suffix
            return Source(obj, True, module, module, label[:-2] + suffix, str(obj))
        bitcode = made.saved_bitcode() or replayer.bitcode(made)
        return Source(bitcode, False, module, module, label, str(obj), made.roots, module != CORE)

    sources += workers.map("Capturing IR", locate, members)
    release = folder / "include/config/kernel.release"
    return Inputs(sources, release.read_text().strip() if release.exists() else None)
