"""Lays out the folder from which a program runs under a policy.

Its script `run` sets the environment and becomes the program, so signals and the exit status need
no passing on. The folder needs neither Python nor LLVM, and can be taken to another machine.
"""

import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy
from bulkhead_policy.text import listed
from bulkhead_toolchain import cache

from . import copies, library, linked, plan

SCRIPT = "run"
#: What holds under each back end.
PROMISES = {
    "pkeys": "each thread opens each group for itself",
    "smap": "a thread that opens one group opens all, and system calls are slow",
    "mprotect": "a group that one thread opens is open to all threads",
}
_PROFILES = {"pkeys": "pku", "smap": "smap"}
_VARIABLES = {"keys": "BULKHEAD_KEYS", "code": "BULKHEAD_CODE"}
#: One opcode of FMA is that of `popf`, so those routines of libm cannot be rewritten.
_NO_FMA = "glibc.cpu.hwcaps=-FMA,-FMA4"


@dataclass(frozen=True)
class Choices:
    backend: str
    mode: str = "enforce"
    audit_log: Path | None = None
    stats: bool = False


def available() -> list[str]:
    """Return the back ends that this machine has, the best first."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    has_smap = "smap" in flags and os.access("/dev/kvm", os.R_OK | os.W_OK)
    return [*["pkeys"] * ("ospke" in flags), *["smap"] * has_smap, "mprotect"]


def choose(policy: Policy) -> str:
    """smap tells no two groups apart, and the shadow stack is one."""
    built_in = {row.group for row in plan.built_in(policy)}
    suits_smap = len(built_in) + bool(policy.returns) == 1 and len(plan.built_in(policy)) == len(
        policy.groups
    )
    return next(name for name in available() if name != "smap" or suits_smap)


def find_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    raise BulkheadError(f"{name}: is no program, or is not on the PATH.")


def _check_built(policy: Policy, program: Path, found: Sequence[linked.File]) -> None:
    notes, wanted = (
        {line for file in found for line in file.notes},
        f"policy {plan.lower(policy)['digest']}",
    )
    if any(line.startswith("policy ") and line != wanted for line in notes):
        raise BulkheadError(f"{program}: was built with another policy. Build all of it again.")
    if wanted not in notes and (plan.built_in(policy) or policy.returns):
        raise BulkheadError(
            f"{program}: was not built with this policy, so nothing would be protected. "
            "Build it with `bulkhead cc --policy`, "
            "or if it only starts the program, give that to --also."
        )
    if not policy.groups and not any(file.uses_library for file in found):
        raise BulkheadError(f"{program}: makes no group, and the policy has none. Add a [[group]].")
    if missing := [note for note in map(plan.note, plan.built_in(policy)) if note not in notes]:
        raise BulkheadError(f"{program}: has no {listed(missing)}. Derive the policy again.")


def _check_takeovers(kinds: set[str], backend: str, program: Path, needed: dict[str, Path]) -> None:
    if kinds and backend == "smap":
        raise BulkheadError("smap is for programs from `bulkhead cc`. Choose another --backend.")
    if "keys" in kinds and "libcrypto.so.3" not in needed:
        raise BulkheadError(
            f"{program}: does not use libcrypto.so.3, so no key would be protected. "
            "If it loads or starts what does, give that to --also."
        )
    if kinds and (not needed or program.stat().st_mode & 0o6000):
        raise BulkheadError(f"{program}: is static or set-user-ID, and would not load the library.")


def _contents(policy: Policy, backend: str, program: Path, also: Sequence[Path]) -> dict[str, Path]:
    """Return the file for each place in the folder."""
    given = [file for file in map(linked.read, (program, *also)) if file]
    needed = {name: place for file in given for name, place in linked.libraries(file.path).items()}
    needed |= {file.path.name: file.path for file in given if not file.loader}
    _check_built(policy, program, [*given, *filter(None, map(linked.read, needed.values()))])
    kinds = {str(row.kind) for row in policy.groups} & library.TAKEOVERS.keys()
    _check_takeovers(kinds, backend, program, needed)
    built = library.build()
    ours = {
        f"lib/{name}": built / name
        for name in (library.NAME, *map(library.TAKEOVERS.__getitem__, kinds))
    }
    if backend == "mprotect":
        return ours
    others = {f"lib/{name}": place for name, place in needed.items()}
    for file in given:
        if not file.loader:
            continue
        if backend == "smap" and file.is_fixed:
            raise BulkheadError(f"{file.path}: smap needs a program that is linked with -pie.")
        others[f"programs/{file.build_id or 'none'}"] = file.path
        others |= {"lib/loader": Path(file.loader)} if backend == "smap" else {}
    contents = {}
    for name, path in (ours | others).items():
        # Under pkeys the runtime disables the C library's own, once the loader has no use for them.
        is_trusted = name in ours or (backend == "pkeys" and name == "lib/libc.so.6")
        copy = copies.clean(path, _PROFILES[backend], is_trusted)
        if copy and name == "programs/none":
            raise BulkheadError(f"{path}: has no build ID. Link it with --build-id.")
        if copy or name in ours or backend == "smap":
            contents[name] = copy or path
    return contents


def _script(policy: Policy, choices: Choices) -> str:
    taken = {row.kind: row.group for row in policy.groups if row.kind in library.TAKEOVERS}
    settings = {
        "BULKHEAD_BACKEND": choices.backend,
        "BULKHEAD_MODE": choices.mode,
        "BULKHEAD_LOG": str(choices.audit_log.absolute()) if choices.audit_log else "",
        "BULKHEAD_STATS": "1" * choices.stats,
        "LD_BIND_NOW": "1",
    } | {_VARIABLES[kind]: group for kind, group in taken.items()}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in settings.items()]
    lines += [
        'BULKHEAD_FOLDER=$(CDPATH= cd -- "${0%/*}" && pwd) || exit 2',
        "case $BULKHEAD_FOLDER in *:* | *';'*)",
        '\techo "bulkhead: $BULKHEAD_FOLDER: the loader takes no : or ; in a path." >&2 && exit 2',
        "esac",
        "export BULKHEAD_FOLDER",
        'export LD_LIBRARY_PATH="$BULKHEAD_FOLDER/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"',
        '[ -z "$BULKHEAD_LOG" ] || : >>"$BULKHEAD_LOG" || exit 2',
    ]
    if taken:
        preloaded = ":".join([*(library.TAKEOVERS[kind] for kind in taken), library.NAME])
        lines.append(f'export LD_PRELOAD="{preloaded}${{LD_PRELOAD:+:$LD_PRELOAD}}"')
    if choices.backend == "smap":
        lines.append(f'export GLIBC_TUNABLES="${{GLIBC_TUNABLES:+$GLIBC_TUNABLES:}}{_NO_FMA}"')
    return "\n".join(["#!/bin/sh", "# Usage: run PROGRAM [ARGUMENT...]", *lines, 'exec "$@"\n'])


def lay_out(
    policy: Policy, choices: Choices, program: Path, also: Sequence[Path], output: Path | None
) -> Path:
    """Return the script, in the folder `output` or else in the cache."""
    if output:
        files.check_replaceable(output, f"lib/{library.NAME}")
    contents, script = _contents(policy, choices.backend, program, also), _script(policy, choices)

    def fill(folder: Path) -> None:
        for name, path in contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)
        (folder / SCRIPT).write_bytes(os.fsencode(script))
        for name in (*contents, SCRIPT):
            (folder / name).chmod(0o755)

    if output:
        with files.replace_folder(output, f"lib/{library.NAME}") as draft:
            fill(draft)
        return output / SCRIPT
    digests = (f"{name} {cache.file_digest(path)}" for name, path in sorted(contents.items()))
    return cache.folder("runs", cache.digest(script, *digests), fill) / SCRIPT
