"""From kernel inputs to a policy."""

import os
from collections.abc import Iterable
from typing import Literal

from bulkhead_policy.files import StrPath

from .policy import Policy


def analyze(
    inputs: StrPath | Iterable[StrPath],
    *,
    rules: StrPath | None = None,
    base: StrPath | None = None,
    like: StrPath | None = None,
    crossings: StrPath | None = None,
    loaded: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    svf: bool = True,
    cache: bool = True,
    skip_damaged: bool = False,
    recover: Literal["angr", "ghidra"] | None = None,
    backend: Literal["pks", "pku"] | None = None,
    user_keys: int | None = None,
    program: bool = False,
) -> Policy:
    """Derive a policy, as `bulkhead analyze` does. Raises `BulkheadError` on bad input.

    Each input is a Kbuild output folder, a capture folder, a folder of modules, a `.bc`, `.ll` or
    `.ko` file, `vmlinuz`, `Module.symvers` or `modules.dep`.
    A string of the form `NAME=PATH` puts it into the compartment `NAME`.
    `crossings` is a file with the output of `bulkheadctl stats`, and `loaded` one with that of
    `lsmod`, or with the modules' names. `scheduler` is the address of a Dask scheduler.
    `base` is a policy file to add the inputs to, and `recover` a tool for modules without IR.
    `like` is a policy file whose keys and spaces stay, so that no reboot is needed.
    `backend` is the kind of key, and `user_keys` how many processes keep under `pku`.
    `program` says that IR is a program's, which a `[[group]]` in the rules does too.
    Set the `bulkhead` logger to INFO to see progress.
    """
    # Imported late, since reading a policy should not wait for z3 and networkx to load.
    from bulkhead_analyzer import pipeline

    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    return Policy(
        pipeline.analyze(
            given,
            rules,
            base_path=base,
            like_path=like,
            crossings=crossings,
            loaded=loaded,
            jobs=jobs,
            scheduler=scheduler,
            use_svf=svf,
            use_cache=cache,
            skip_damaged=skip_damaged,
            recover=recover,
            backend=backend,
            user_keys=user_keys,
            program=program,
        )
    )
