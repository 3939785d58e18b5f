"""Commands that explain a policy, and compare two."""

import sys
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bulkhead_policy import query, storage, text
from bulkhead_policy.errors import BulkheadError

from . import output
from .reading import AsJson, PolicyPath


class FailOn(StrEnum):
    any = "any"
    widening = "widening"


def why(
    policy: PolicyPath,
    compartment: Annotated[
        str | None,
        typer.Argument(help="A compartment or one of its modules; or one line of an audit log."),
    ] = None,
    subject: Annotated[str | None, typer.Argument(metavar="[FUNCTION|OBJECT[.FIELD]]")] = None,
    log: Annotated[Path | None, typer.Option(help="Explain each record of this audit log.")] = None,
) -> None:
    """Show why a compartment may call or write something. Exits 1 if the policy does not let it."""
    from bulkhead_policy import audit
    from bulkhead_policy.why import explain, records

    content = storage.load(policy)
    if log and compartment is None:
        explanations = list(records.explain(content, audit.load(content, log)))
    elif not log and compartment is not None and subject is not None:
        explanations = [explain(content, compartment, subject)]
    elif not log and compartment and "{" in compartment:
        explanations = list(records.explain(content, [audit.parse(content, compartment)]))
    else:
        raise BulkheadError(
            "`why` takes a compartment and a function or object, "
            "or one line of an audit log in quotes, or --log FILE."
        )
    lines = [line for explanation in explanations for line in explanation.lines()]
    output.print_lines(lines or ["The log is empty."])
    if any(explanation.verdict != "yes" for explanation in explanations):
        raise typer.Exit(1)


def learn(
    policy: PolicyPath,
    audit_log: Annotated[
        Path, typer.Argument(help="The output of `bulkheadctl log` or `journalctl -k`.")
    ],
) -> None:
    """Print rules that allow the fields and sites in an audit log, with their evidence."""
    from bulkhead_policy import audit
    from bulkhead_policy.learn import learn, writing

    content = storage.load(policy)
    lesson = learn(content, audit.load(content, audit_log))
    output.print_lines(writing.lines(lesson))
    if not sys.stdout.isatty():
        print(writing.totals(lesson), file=sys.stderr)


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
