"""Commands that find and remove privileged instruction bytes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bulkhead_policy.text import counted
from bulkhead_toolchain import limits

from . import output

if TYPE_CHECKING:
    from bulkhead_rewriter.scan import Hit

ProfileName = Annotated[
    str,
    typer.Option(
        "--profile", metavar="pks|pku|pku-kernel|smap|pac", help="The instructions to look for."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON array.")]
_PLACE = ("FILE", "PLACE", "SYMBOL", "INSTRUCTION", "FIELD")


def _place(hit: "Hit") -> tuple[str, ...]:
    place = f"{hit.section}+{hit.offset:#x}"
    return hit.file, place, hit.symbol or "-", hit.instruction, hit.field


def _kind(hit: "Hit") -> str:
    if hit.intended:
        return "intended"
    return "latent" if hit.latent else "harmless" if hit.harmless else "unintended"


def scan(
    paths: Annotated[
        list[Path], typer.Argument(metavar="ELF...", help="Files, or folders of modules.")
    ],
    profile: ProfileName = "pks",
    unintended: Annotated[
        bool, typer.Option("--unintended", help="Leave out the intended instructions.")
    ] = False,
    latent: Annotated[
        bool, typer.Option("--latent", help="Add those that KASLR or Linux's patching can make.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the privileged instructions at every byte offset. Exit 1 if there are any."""
    limits.check_room_for_numpy()
    from bulkhead_rewriter import container, pac, profiles
    from bulkhead_rewriter.scan import kernel_files, scan_file
    from bulkhead_rewriter.scan import scan as as_stored
    from bulkhead_rewriter.strays import with_latent

    patterns = None if profile == pac.PROFILE else profiles.load(profile)
    files = [file for path in paths for file in (kernel_files(path) if path.is_dir() else [path])]
    hits = []
    for file in files:
        if patterns:
            hits += scan_file(file, patterns, with_latent if latent else as_stored)
            continue
        data = container.read(file)
        with container.named(file):
            hits += pac.scan(str(file), data)
    strays = [hit for hit in hits if not hit.intended]
    shown = strays if unintended else hits
    if as_json:
        output.print_json(shown)
    else:
        rows = [
            (
                *_place(hit),
                _kind(hit),
                (hit.within or "-") + (f"; {hit.harmless}" if hit.harmless else ""),
            )
            for hit in shown
        ]
        total = (
            f"{counted(len(files), 'file')}: "
            f"{len(hits) - len(strays):,} intended, {len(strays):,} unintended"
        )
        output.print_lines(
            [*(output.table((*_PLACE, "KIND", "WITHIN"), rows) if rows else ()), total]
        )
    raise typer.Exit(any(patterns or hit.intended for hit in shown))


def rewrite(
    path: Annotated[Path, typer.Argument(metavar="ELF", help="It is not changed.")],
    destination: Annotated[Path, typer.Option("-o", "--output", metavar="OUT")],
    profile: ProfileName = "pks",
    drop_signature: Annotated[
        bool, typer.Option("--drop-signature", help="Rewrite a signed module, and unsign it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Remove the unintended privileged instructions, with proofs. Exit 1 if any stay."""
    limits.check_room_for_numpy()
    from bulkhead_policy import files
    from bulkhead_rewriter import pac, profiles
    from bulkhead_rewriter.rewrite import replace_file, rewrite_file

    files.check_distinct(destination, [path])
    output.make_way(destination)
    if profile == pac.PROFILE:
        outcome = replace_file(path, destination, pac.rewrite, drop_signature)
    else:
        outcome = rewrite_file(path, destination, profiles.load(profile), drop_signature)
    if as_json:
        output.print_json([finding.row() for finding in outcome.findings])
    else:
        rows = [(*_place(finding.hit), finding.excuse) for finding in outcome.left]
        lines = output.table((*_PLACE, "STAYS BECAUSE"), rows) if rows else []
        output.print_lines([*lines, f"{destination}: {outcome.summary}"])
    raise typer.Exit(any(not finding.hit.harmless for finding in outcome.left))
