"""Commands that explain a policy, and compare two."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bulkhead_policy import query, storage, text

from . import output
from .reading import AsJson, PolicyPath


class FailOn(StrEnum):
    any = "any"
    widening = "widening"


def why(
    policy: PolicyPath,
    compartment: Annotated[str, typer.Argument(help="A compartment, or one of its modules.")],
    subject: Annotated[str, typer.Argument(metavar="FUNCTION|OBJECT[.FIELD]")],
) -> None:
    """Show why a compartment may call or write something. Exits 1 if the policy does not let it."""
    from bulkhead_policy.why import explain

    explanation = explain(storage.load(policy), compartment, subject)
    output.print_lines(explanation.lines())
    if explanation.verdict != "yes":
        raise typer.Exit(1)


def diff(
    old: Annotated[Path, typer.Argument(help="The earlier policy.")],
    new: Annotated[Path, typer.Argument(help="The later policy.")],
    fail_on: Annotated[
        FailOn,
        typer.Option(help="Exit 1 on any change, or only on new privilege and lost coverage."),
    ] = FailOn.any,
    as_json: AsJson = False,
) -> None:
    """List what changed in meaning between two policies. Exits 1 if anything did."""
    from bulkhead_policy.diff import compare

    changes = compare(storage.load(old), storage.load(new))
    rows = [query.as_row(change) for change in changes]
    widening = Counter(change.kind for change in changes if change.widening)
    if as_json:
        output.print_json(rows)
    elif changes:
        columns = list(rows[0])
        cells = [[text.cell(column, row[column]) for column in columns] for row in rows]
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in widening.items())
        total = f"{text.counted(len(changes), 'change')}, {widening.total():,} widening"
        output.print_lines([*output.table(columns, cells), total + (kinds and f" ({kinds})")])
    else:
        output.print_lines(["No change in meaning."])
    if widening or (changes and fail_on is FailOn.any):
        raise typer.Exit(1)
