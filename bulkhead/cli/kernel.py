"""Commands that build a kernel."""

from pathlib import Path
from typing import Annotated

import typer

from . import output


def build(
    source: Annotated[Path, typer.Option(metavar="TREE|TARBALL", help="Linux. It is not changed.")],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")],
    config: Annotated[
        list[Path] | None, typer.Option(metavar="FRAGMENT", help="Options to add to tinyconfig.")
    ] = None,
    module: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="An out-of-tree module to build too.")
    ] = None,
) -> None:
    """Build a plain kernel with clang, ready for `analyze`."""
    from bulkhead_kernel.build import build_kernel

    build_kernel(source, destination, config or (), module or ())
    output.print_lines([f"{destination}: built"])
