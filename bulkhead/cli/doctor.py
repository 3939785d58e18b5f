"""The command that says what this machine lacks, and installs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bulkhead_policy.errors import BulkheadError

from . import output

if TYPE_CHECKING:
    from bulkhead_toolchain.cache import State

_PURPOSES = {
    "analyze": "Tools for analyze",
    "kernel": "Tools for kernel build",
    "vm": "Tools for vm",
}
_FIX = "`bulkhead doctor --fix`"


@dataclass(frozen=True)
class _Need:
    name: str
    #: What is `pending` gets made on first use, and what is `absent` is not needed here.
    state: Literal["ok", "pending", "absent", "missing"]
    detail: str = ""
    fix: Callable[[], object] | None = None


def _llvm() -> _Need:
    from bulkhead_toolchain import debian, llvm

    try:
        found = llvm.find()
        for tool in ("clang", "clang++", "ld.lld", "llvm-ar", "llvm-nm"):
            found.tool(tool)
    except BulkheadError as error:
        return _Need("LLVM", "missing", str(error), partial(debian.install, ["llvm"]))
    return _Need("LLVM", "ok", f"{found.version} in {found.bindir}")


def _tools(purpose: str) -> _Need:
    from bulkhead_toolchain import debian

    if not (missing := debian.missing(purpose)):
        return _Need(_PURPOSES[purpose], "ok")
    signs, names = ", ".join(p.sign or p.name for p in missing), " ".join(p.name for p in missing)
    detail = f"No {signs}. Run {_FIX}, or `apt-get install {names}`."
    return _Need(_PURPOSES[purpose], "missing", detail, partial(debian.install, [purpose]))


def _cache() -> _Need:
    from bulkhead_policy import files
    from bulkhead_toolchain import cache

    try:
        files.check_writable(cache.root() / "entry")
    except BulkheadError:
        detail = f"Cannot write in {cache.root()}. Set BULKHEAD_CACHE to another folder."
        return _Need("Cache", "missing", detail)
    return _Need("Cache", "ok", str(cache.root()))


def _keys() -> _Need:
    from bulkhead_kernel import ctl_program

    if _llvm().state != "ok" or ctl_program.state() != "ready":
        return _Need("Protection keys", "pending", f"Asking the CPU takes bulkheadctl. Run {_FIX}.")
    has_keys, said = ctl_program.ask_cpu()
    if has_keys:
        return _Need("Protection keys", "ok", said)
    return _Need("Protection keys", "absent", f"{said} `vm` emulates them.")


def _programs() -> _Need:
    from bulkhead_programs import running

    return _Need("Back ends for programs", "ok", ", ".join(running.available()))


def _on_first_use(name: str, state: "State", make: Callable[[], object]) -> _Need:
    if state == "ready":
        return _Need(name, "ok")
    start = "Damaged in the cache. Set up again" if state == "damaged" else "Set up"
    return _Need(name, "pending", f"{start} on first use, or now by {_FIX}.", make)


def _needs() -> Iterator[_Need]:
    """Look at each need only after the one before is dealt with, as later ones rest on it."""
    from bulkhead_analyzer import extractor
    from bulkhead_analyzer.points_to import runtime
    from bulkhead_analyzer.programs import reach
    from bulkhead_kernel import build, ctl_program, monitor_build, returns
    from bulkhead_programs import compiling, library
    from bulkhead_toolchain import native

    yield _cache()
    yield _llvm()
    yield from map(_tools, _PURPOSES)
    if _llvm().state == "ok":
        for name, source, product in (
            ("Fact extractor", extractor.SOURCE, extractor.PROGRAM),
            ("Capture pass", build.CAPTURE_PASS, build.CAPTURE_PLUGIN),
            ("Monitor's passes", monitor_build.PASSES, monitor_build.PLUGIN),
            ("Returns' pass", returns.PLUGIN_SOURCES, returns.PLUGIN),
            ("Programs' analysis", reach.SOURCE, reach.PROGRAM),
            ("Groups' pass", compiling.PLUGIN_SOURCES, compiling.PLUGIN),
        ):
            make = partial(native.build, source, product)
            yield _on_first_use(name, native.state(source, product), make)
        yield _on_first_use("bulkheadctl", ctl_program.state(), ctl_program.build)
        yield _on_first_use("libbulkhead", library.state(), library.build)
    yield _on_first_use("SVF's runtime", runtime.state(), runtime.command)
    yield _programs()
    yield _keys()


def doctor(
    fix: Annotated[
        bool, typer.Option("--fix", help="Install Debian packages, and set up the rest.")
    ] = False,
) -> None:
    """Say what this machine lacks. Exits 1 if something needed is missing."""
    if fix:
        for need in _needs():
            if need.fix:
                need.fix()
    needs = list(_needs())
    rows = [(need.name, need.state, need.detail) for need in needs]
    output.print_lines(output.table(("need", "state", "detail"), rows))
    if any(need.state == "missing" for need in needs):
        raise typer.Exit(1)
