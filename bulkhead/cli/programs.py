"""Commands that build and run a program under a policy."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer

from bulkhead_policy import files, storage
from bulkhead_policy.errors import BulkheadError

from . import output
from .reading import PolicyPath


def _become(command: Sequence[str]) -> NoReturn:
    sys.stderr.flush()
    # Python ignores these for itself, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # `os.environ` has what Python and `main` have added since.
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment = dict(each.split(b"=", 1) for each in given if b"=" in each[1:])
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        raise BulkheadError(f"{command[0]}: cannot run: {error.strerror}.") from error


def cc(
    command: Annotated[list[str], typer.Argument(metavar="-- CLANG ARGUMENT...")],
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Without it, the program carries its IR for `analyze`."),
    ] = None,
) -> None:
    """Compile or link with a policy built in. It can be a build's CC."""
    from bulkhead_programs import compiling

    _become(compiling.command_for(storage.load_for("program", policy) if policy else None, command))


def run(
    policy: PolicyPath,
    command: Annotated[list[str], typer.Argument(metavar="-- PROGRAM ARGUMENT...")],
    backend: Literal["auto", "pkeys", "smap", "mprotect"] = "auto",
    mode: Annotated[
        Literal["enforce", "audit"], typer.Option(help="An audit logs, and stops nothing.")
    ] = "enforce",
    audit_log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the records to this file.")
    ] = None,
    also: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A library that it loads, or a program that it starts."),
    ] = None,
    signer: Annotated[
        Literal["trap", "core"],
        typer.Option(help="For arm64. A service core is the weaker choice."),
    ] = "trap",
    stats: Annotated[bool, typer.Option("--stats", help="Print counts at the end.")] = False,
    pack: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Run nothing, and write a folder whose `run` does."),
    ] = None,
) -> None:
    """Run a program under its policy."""
    from bulkhead_programs import launching, running, signing

    content, program = storage.load_for("program", policy), running.find_program(command[0])
    if audit_log and not pack:
        files.check_writable(audit_log)
        files.check_distinct(audit_log, [policy, program])
    if signing.is_for_arm(program):
        if backend != "auto":
            raise BulkheadError(f"{program}: is for arm64, and --backend for x86. Leave it out.")
        chosen, promise = f"the signer {signer}", signing.PROMISES[signer]
        folder = signing.prepare(content, signer, program)
    else:
        if signer != "trap":
            raise BulkheadError(f"{program}: is for x86, and --signer for arm64. Leave it out.")
        chosen = running.choose(content) if backend == "auto" else backend
        if not pack and chosen not in running.available():
            has = " or ".join(running.available())
            raise BulkheadError(f"This machine cannot run {chosen}. Give --backend {has}.")
        promise = running.PROMISES[chosen]
        folder = running.prepare(content, chosen, program, also or ())
    if backend == "auto":
        print(f"bulkhead: using {chosen}: {promise}", file=sys.stderr)
    script = launching.lay_out(folder, mode, audit_log, stats, pack)
    if not pack:
        _become([str(script), *command])
    output.print_lines([f"{script}: runs {program} under {chosen}"])


def module(
    name: Annotated[Literal["pac", "sync"], typer.Argument(metavar="pac|sync")],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.deb")],
) -> None:
    """Package a kernel module for DKMS: arm64's signer, or libbulkhead's optional one."""
    from bulkhead_programs import dkms

    output.make_way(destination)
    dkms.package(name, destination)
    output.print_lines([f"{destination}: builds bulkhead_{name} when it is installed"])


def library(
    prefix: Annotated[Path, typer.Option(metavar="DIR", help="Such as /usr/local.")],
) -> None:
    """Install libbulkhead, its header and its pkg-config file."""
    from bulkhead_programs.library import install

    install(prefix)
    output.print_lines([f"{prefix}: has lib/pkgconfig/bulkhead.pc"])
