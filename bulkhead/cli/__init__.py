"""The command line. Exit 0: done. Exit 1: the answer is "no". Exit 2: could not run.

Commands import what they need when they run, so that each starts quickly.
"""

import signal
import sys
from typing import Annotated

import typer

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.text import printable

from . import analyzing, doctor, generating, kernel, output, programs, reading, reviewing, rewriting


def _group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _group("Derive and review least-privilege policies for Linux kernel modules and programs.")
for _command in (
    doctor.doctor,
    analyzing.capture,
    analyzing.analyze,
    reading.check,
    reading.query,
    reading.summary,
    reading.schema,
    reviewing.risks,
    reviewing.why,
    reviewing.diff,
    reviewing.learn,
    generating.report,
    generating.generate,
    rewriting.scan,
    rewriting.rewrite,
    programs.cc,
    programs.run,
    programs.library,
    programs.module,
    kernel.vm,
):
    app.command()(_command)

_kernel = _group("Build Linux for Bulkhead.")
_kernel.command()(kernel.build)
_kernel.command()(kernel.package)
_kernel.command()(kernel.install)
app.add_typer(_kernel, name="kernel")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bulkhead {version('bulkhead-pks')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line."""
    import os

    from bulkhead_toolchain import limits

    output.open_streams()
    output.show_progress()
    # NumPy's BLAS is not used, and ends the process if it cannot have a thread for each CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Unwind as Ctrl-C does, so that drafts are removed and children end. `nohup` is respected.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="bulkhead")
    except SystemExit as ending:
        # Typer's status for a reader that has left is 1, which here is an answer.
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        raise
    except BulkheadError as error:
        message = str(error)
    except Exception as error:
        if not (message := limits.explain_any(error)):
            raise
    print(f"bulkhead: {printable(message)}", file=sys.stderr)
    sys.exit(2)
