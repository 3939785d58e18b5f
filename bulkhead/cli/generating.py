"""The command that turns a policy into files for other programs."""

from pathlib import Path
from typing import Annotated

import typer

from bulkhead_generators import formats
from bulkhead_policy import files, storage
from bulkhead_policy.errors import BulkheadError

from .reading import PolicyPath


def generate(
    policy: PolicyPath,
    kind: Annotated[str, typer.Option("--format", metavar="|".join(formats.FORMATS))],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="PATH")],
) -> None:
    """Write a policy in another format, such as the monitor's tables."""
    render = formats.renderer(kind)
    files.check_writable(destination)
    files.check_distinct(destination, [policy])
    content = storage.load(policy)
    try:
        data = render(content)
    except BulkheadError as error:
        raise BulkheadError(f"{policy}: {error}") from error
    files.write_bytes(destination, data)
