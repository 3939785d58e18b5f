"""Commands that explain a policy, and compare two."""

import sys
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bulkhead_policy import query, storage, text
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.risks import Risk

from . import output
from .reading import AsJson, PolicyPath

_FIRST_RISKS = 20


class FailOn(StrEnum):
    any = "any"
    widening = "widening"
    risk = "risk"


def _risk_lines(rank: int, risk: Risk) -> Iterator[str]:
    yield f"{rank}. {risk.compartment}: {risk.object} ({risk.kind}, {risk.score})"
    yield f"   {risk.reason[0].upper()}{risk.reason[1:]}."
    if risk.evidence:
        yield f"   {risk.evidence}"
    yield from (f"     {line}" for line in (risk.rule or "").splitlines())
    yield ""


def risks(
    policy: PolicyPath,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those of this module.")
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The first N: by default 20, or all with --json."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rank the routes from a module to root, each with the rule that would close it."""
    found = [r for r in query.select(storage.load(policy), "risks", source) if isinstance(r, Risk)]
    if as_json:
        output.print_json([query.as_row(risk) for risk in found[:top]])
        return
    shown = found[: _FIRST_RISKS if top is None else top]
    lines = [line for rank, risk in enumerate(shown, 1) for line in _risk_lines(rank, risk)]
    total = text.counted(len(found), "risk")
    if len(shown) < len(found):
        total = f"The first {len(shown):,} of {total}; `--top {len(found)}` shows all"
    output.print_lines([*lines, f"{total}."])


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
        typer.Option(
            help="Exit 1 on any change, on new privilege or lost coverage, or a new risk."
        ),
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
    if {"any": changes, "widening": widening, "risk": widening["risk"]}[fail_on]:
        raise typer.Exit(1)
