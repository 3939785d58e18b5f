"""Commands that read a kernel."""

import gc
from pathlib import Path
from typing import Annotated, Literal

import typer

from bulkhead_policy import files, storage

from . import output
from .reading import print_summary

Jobs = Annotated[
    int | None,
    typer.Option("-j", "--jobs", min=1, max=1024, metavar="N", help="Default: one for each CPU."),
]


def capture(
    build_dir: Annotated[Path, typer.Argument(help="A Kbuild output folder, built with clang.")],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")],
    jobs: Jobs = None,
) -> None:
    """Save a built kernel's unoptimised IR into a folder that needs no kernel tree."""
    from bulkhead_analyzer.inputs import capture_folder

    count = capture_folder.capture(build_dir, destination, jobs)
    output.print_lines([f"{destination}: captured {count:,} files"])


def analyze(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]INPUT...",
            help="Kbuild output folders, capture folders, folders of modules, .bc, .ll and .ko "
            "files, vmlinuz, Module.symvers or modules.dep; or a program and its libraries. "
            "NAME= puts an input into that compartment.",
        ),
    ],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="POLICY")],
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="A rules file.")] = None,
    base: Annotated[
        Path | None,
        typer.Option(metavar="POLICY", help="Add the inputs to this policy, keeping its numbers."),
    ] = None,
    like: Annotated[
        Path | None,
        typer.Option(
            metavar="POLICY", help="Keep this policy's keys, to replace it with no reboot."
        ),
    ] = None,
    crossings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The output of `bulkheadctl stats`, to say what is hot."),
    ] = None,
    loaded: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The output of `lsmod`, to say what the machine loads."),
    ] = None,
    jobs: Jobs = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Do the work on this Dask scheduler's cluster."),
    ] = None,
    no_svf: Annotated[
        bool, typer.Option("--no-svf", help="Skip points-to analysis: quicker, less precise.")
    ] = False,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither use nor keep cached results.")
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on without modules that cannot be read.")
    ] = False,
    recover: Annotated[
        Literal["angr", "ghidra"] | None,
        typer.Option(help="Recover the control flow of modules without IR with this tool: slow."),
    ] = None,
    backend: Annotated[
        Literal["pks", "pku"] | None,
        typer.Option(help="Enforce with supervisor keys (pks, the default) or user keys (pku)."),
    ] = None,
    user_keys: Annotated[
        int | None,
        typer.Option(metavar="N", help="Under pku, leave processes N keys. Default: only key 0."),
    ] = None,
    program: Annotated[
        bool, typer.Option("--program", help="The IR is a program's, as a [[group]] implies.")
    ] = False,
) -> None:
    """Derive a policy from a kernel's IR, its modules, or both; or from a program."""
    from bulkhead_analyzer import pipeline

    files.check_writable(destination)
    files.check_distinct(
        destination,
        [*inputs, *(text.partition("=")[2] for text in inputs), rules, crossings, loaded],
    )
    output.make_way(destination)
    # The process ends soon, and collecting the analysis would be a fifth of a cached run.
    gc.disable()
    policy = pipeline.analyze(
        inputs,
        rules,
        base_path=base,
        like_path=like,
        crossings=crossings,
        loaded=loaded,
        jobs=jobs,
        scheduler=scheduler,
        use_svf=not no_svf,
        use_cache=not no_cache,
        skip_damaged=skip_damaged,
        recover=recover,
        backend=backend,
        user_keys=user_keys,
        program=program,
    )
    gc.freeze()
    storage.save(policy, destination)
    print_summary(policy, destination)
