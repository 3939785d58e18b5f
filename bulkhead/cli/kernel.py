"""Commands that build a kernel and run it."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from . import output

Enforcing = Annotated[Path, typer.Argument(metavar="DIR", help="A kernel built with --policy.")]
LaterPolicy = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A later policy for the same kernel.")
]


def build(
    source: Annotated[Path, typer.Option(metavar="TREE|TARBALL", help="Linux. It is not changed.")],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")],
    config: Annotated[
        list[Path] | None, typer.Option(metavar="FRAGMENT", help="Options to add to tinyconfig.")
    ] = None,
    module: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="An out-of-tree module to build too.")
    ] = None,
    only: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Build only these modules, as `lsmod` lists them."),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the monitor and this policy's gates.")
    ] = None,
) -> None:
    """Build a kernel with clang: a plain one for `analyze`, or one that enforces a policy."""
    from bulkhead_kernel.build import build_kernel, read_recipe

    recipe = read_recipe(source, destination, config or (), module or (), only)
    if policy is None:
        build_kernel(recipe, destination)
    else:
        from bulkhead_analyzer.pipeline import fingerprint
        from bulkhead_kernel.monitor_build import build_monitored

        build_monitored(recipe, policy, destination, fingerprint)
    output.print_lines([f"{destination}: built"])


def install(
    build_dir: Enforcing,
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")],
    policy: LaterPolicy = None,
) -> None:
    """Lay out a kernel, its modules and its policy, to be copied onto a machine."""
    from bulkhead_kernel import installing

    release = installing.install(build_dir, destination, policy)
    output.print_lines([f"{destination}: has boot and usr for Linux {release}"])


def package(
    build_dir: Enforcing,
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")],
    policy: LaterPolicy = None,
) -> None:
    """Make Debian packages of a kernel, its modules, its policy and bulkheadctl."""
    from bulkhead_kernel import packaging

    output.print_lines(map(str, packaging.package(build_dir, destination, policy)))


def vm(
    build_dir: Annotated[
        Path, typer.Argument(metavar="DIR", help="A built kernel, or an unpacked package of one.")
    ],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    cpus: Annotated[int, typer.Option(min=1, max=255, metavar="N")] = 1,
    cpu: Annotated[
        str, typer.Option(metavar="MODEL", help="QEMU's CPU, such as max,-pks or EPYC-Milan.")
    ] = "max",
    add: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A file, program or folder to put at the same path."),
    ] = None,
    timeout: Annotated[int, typer.Option(min=1, max=10**9, metavar="SECONDS")] = 300,
    console: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the kernel's log.")
    ] = None,
    mode: Annotated[
        str | None,
        typer.Option(
            metavar="audit|enforce|off",
            help="How to load the policy of a kernel built with one. The default is enforce.",
        ),
    ] = None,
    audit_log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the monitor's log.")
    ] = None,
    append: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="A word for the kernel's command line.")
    ] = None,
    module: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A module of that package to add.")
    ] = None,
    arch: Literal["x86-64", "arm64"] = "x86-64",
    root: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Unpacked packages, to lie at the root."),
    ] = None,
) -> None:
    """Run a command in a kernel under QEMU, and pass on its output and exit status."""
    from bulkhead_kernel.vm import Guest, run

    guest = Guest(
        build_dir,
        cpus,
        add or (),
        timeout,
        console,
        append or (),
        mode=mode,
        audit_log=audit_log,
        cpu=cpu,
        arch=arch,
        roots=root or (),
        modules=module or (),
    )
    out, err = (partial(output.write_bytes, stream) for stream in (sys.stdout, sys.stderr))
    raise typer.Exit(run(guest, command, out, err))
