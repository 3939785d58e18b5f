"""What an x86 program needs to run under a policy."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy
from bulkhead_policy.text import listed

from . import copies, launching, library, linked, plan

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


def available() -> list[str]:
    """Return the back ends that this machine has, the best first."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    has_smap = "smap" in flags and os.access("/dev/kvm", os.R_OK | os.W_OK)
    return [*["pkeys"] * ("ospke" in flags), *["smap"] * has_smap, "mprotect"]


def choose(policy: Policy) -> str:
    """smap tells no two groups apart, and the shadow stack is one."""
    groups = {row.group for row in policy.groups}
    is_built = len(plan.built_in(policy)) == len(policy.groups)
    suits_smap = is_built and len(groups) + bool(policy.returns) == 1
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
    cleaned = {}
    for name, path in (ours | others).items():
        # Under pkeys the runtime disables the C library's own, once the loader has no use for them.
        is_trusted = name in ours or (backend == "pkeys" and name == "lib/libc.so.6")
        if copy := copies.clean(path, _PROFILES[backend], is_trusted):
            cleaned[name] = copy
    if "programs/none" in cleaned:
        raise BulkheadError(f"{others['programs/none']}: has no build ID. Link it with --build-id.")
    # The copy of a program would not find the libraries that lie beside the original.
    needs_all = backend == "smap" or any(name.startswith("programs/") for name in cleaned)
    return ours | (others if needs_all else {}) | cleaned


def _lines(policy: Policy, backend: str) -> list[str]:
    taken = {row.kind: row.group for row in policy.groups if row.kind in library.TAKEOVERS}
    settings = {"BULKHEAD_BACKEND": backend, "LD_BIND_NOW": "1"}
    lines = launching.exports(settings | {_VARIABLES[kind]: name for kind, name in taken.items()})
    lines.append(launching.prepending("LD_LIBRARY_PATH", "$BULKHEAD_FOLDER/lib"))
    if taken:
        preloaded = ":".join([*(library.TAKEOVERS[kind] for kind in taken), library.NAME])
        lines.append(launching.prepending("LD_PRELOAD", preloaded))
    if backend == "smap":
        lines.append(f'export GLIBC_TUNABLES="${{GLIBC_TUNABLES:+$GLIBC_TUNABLES:}}{_NO_FMA}"')
    return lines


def prepare(policy: Policy, backend: str, program: Path, also: Sequence[Path]) -> launching.Folder:
    return launching.Folder(_contents(policy, backend, program, also), _lines(policy, backend))
