"""Commands that answer questions about a policy."""

import json
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from bulkhead_policy import model, storage, streams, text
from bulkhead_policy import query as queries

from . import output

PolicyPath = Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON array of objects.")]


def check(policy: PolicyPath) -> None:
    """Say whether a policy is valid. Exits 1, listing the problems, if it is not."""
    try:
        storage.load(policy)
    except storage.InvalidPolicyError as error:
        output.print_lines(f"{policy}: {problem}" for problem in error.problems)
        raise typer.Exit(1) from error
    output.print_lines([f"{policy}: valid"])


def query(
    policy: PolicyPath,
    kind: Annotated[str, typer.Argument(help=f"One of {', '.join(queries.TABLES)}.")],
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="The compartment that calls or writes.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The compartment that is called or owns.")
    ] = None,
    subject: Annotated[
        str | None,
        typer.Option(
            "--object", metavar="NAME", help="An object; for gates and checks, a function."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the rows of one of a policy's tables."""
    columns = queries.find_table(kind).columns.split()
    records = queries.select(storage.load(policy), kind, source, target, subject)
    rows = [queries.as_row(record) for record in records]
    if as_json:
        output.print_json(rows)
    else:
        cells = [[text.cell(column, row[column]) for column in columns] for row in rows]
        output.print_lines(output.table(columns, cells))


def _tally(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return f"{counts.total():>7,}" + (f"  ({parts})" if parts else "")


def _print_program(content: model.Policy, path: Path) -> None:
    lines, file = [f"{path}: a policy for a program"], shlex.quote(str(path))
    for group, count in Counter(row.group for row in content.groups).items():
        openers = {(row.function, row.file) for row in content.openings if row.group == group}
        objects, functions = text.counted(count, "object"), text.counted(len(openers), "function")
        lines.append(f"  group {group}: {objects}" + f", reached by {functions}" * bool(openers))
    lines += ["  no group, but those that it makes with libbulkhead"] * (not content.groups)
    lines += [f"  returns: scope {content.returns.scope}"] if content.returns else []
    lines += [f"  {text.counted(len(content.blind_spots), 'blind spot')}", "Try next:"]
    if content.openings or content.returns:
        lines.append(f"  bulkhead query {file} openings")
        lines.append(f"  make CC={shlex.quote(f'bulkhead cc --policy {file} -- clang-19')}")
    output.print_lines([*lines, f"  bulkhead run {file} --mode audit -- PROGRAM"])


def print_summary(content: model.Policy, path: Path) -> None:
    """Print a policy's size, and commands that show more of it."""
    if content.subject == "program":
        _print_program(content, path)
        return
    kernel = f" for Linux {content.made_by.kernel}" if content.made_by.kernel else ""
    tallies: dict[str, Counter[str]] = {
        "compartments": Counter(f"from {row.origin}" for row in content.compartments),
        "gates": Counter(row.kind if row.switch else "without a switch" for row in content.gates),
        "writes": Counter(row.mode for row in content.writes if row.via is None),
        "checks": Counter(row.origin for row in content.checks),
        "findings": Counter(row.kind for row in content.findings),
        "blind spots": Counter(row.kind for row in content.blind_spots),
    }
    lines = [f"{path}: a policy{kernel}"]
    lines += [f"  {name:<14}{_tally(counts)}" for name, counts in tallies.items()]
    lines.append(f"  {'address spaces':<14}{len({row.space for row in content.spaces}):>7,}")
    busiest = Counter(gate.source for gate in content.gates if gate.source != model.CORE)
    example = shlex.quote(
        max(busiest, key=busiest.__getitem__, default=content.compartments[0].name)
    )
    file = shlex.quote(str(path))
    commands = [
        "Try next:",
        f"  bulkhead risks {file}",
        f"  bulkhead query {file} gates --source {example}",
        f"  bulkhead query {file} writes --source {example}",
        f"  bulkhead query {file} checks --target {example}",
        f"  bulkhead report {file} -o report.html",
    ]
    # What went through a stream cannot be read from it again.
    output.print_lines(lines if streams.is_stream(path) else lines + commands)


def summary(policy: PolicyPath) -> None:
    """Print a policy's size, and what to try next."""
    print_summary(storage.load(policy), policy)


def schema() -> None:
    """Print the JSON Schema of policy files."""
    output.print_lines(json.dumps(storage.json_schema(), indent=1).split("\n"))
