"""Commands that turn a policy into another file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bulkhead_generators import formats
from bulkhead_policy import files, model, storage
from bulkhead_policy.errors import BulkheadError

from . import output
from .reading import PolicyPath


def _convert(
    policy: Path,
    load: Callable[[Path], model.Policy],
    render: Callable[[model.Policy], bytes],
    destination: Path,
) -> None:
    files.check_writable(destination)
    files.check_distinct(destination, [policy])
    output.make_way(destination)
    content = load(policy)
    try:
        data = render(content)
    except BulkheadError as error:
        raise BulkheadError(f"{policy}: {error}") from error
    files.write_bytes(destination, data)


def generate(
    policy: PolicyPath,
    kind: Annotated[str, typer.Option("--format", metavar="|".join(formats.FORMATS))],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="PATH")],
) -> None:
    """Write a policy in another format, such as the monitor's tables."""
    _convert(policy, partial(storage.load_for, "kernel"), formats.renderer(kind), destination)


def report(
    policy: PolicyPath,
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.html")],
) -> None:
    """Write one offline HTML page: what needs attention, and the compartment graph."""
    from bulkhead_generators.report import render

    _convert(policy, storage.load, render, destination)
