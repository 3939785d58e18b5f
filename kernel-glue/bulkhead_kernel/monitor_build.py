"""Builds a kernel with the monitor, and with gates in its modules.

A new policy compiles at most the modules again, and the few files of the core that it places in.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from bulkhead_generators import blob, gate_plan
from bulkhead_policy import files, storage
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import CORE, Policy
from bulkhead_toolchain import cache, native, progress

from . import (
    ctl_program,
    initramfs,
    kconfig,
    monitor_tree,
    requirements,
    returns,
    rewriting,
    source,
)
from .build import Built, Recipe, plain_kernel
from .kbuild import Kbuild

PASSES = Path(__file__).with_name("passes")
PLUGIN = "bulkhead-passes.so"
#: Some locals are found from the stack pointer, so arguments must not be pushed.
_STEADY_STACK = ("-mllvm", "-no-x86-call-frame-opt")
_PLACEMENTS = "placements"


def _require_whole_modules(policy: Policy, path: Path) -> None:
    seen: set[str] = set()
    for row in policy.compartments:
        if split := seen.intersection(row.modules):
            cause = f"it splits the module {min(split)}"
        elif row.name != CORE and not row.modules:
            cause = f"its compartment {row.name} is a part of the core"
        else:
            seen.update(row.modules)
            continue
        raise BulkheadError(
            f"{path}: {cause}, and the monitor confines only whole modules. "
            "Take the source paths out of [compartments] in the rules."
        )


def _placement(policy: Policy) -> bytes:
    return msgspec.json.encode(gate_plan.by_file(policy), order="sorted")


def _guard_flags(policy: Policy, for_core: bool) -> list[str]:
    """The core's flags reach the modules too."""
    guarded = policy.returns
    return returns.flags(guarded) if guarded and guarded.core == for_core else []


def kbuild_of(policy: Policy, known: gate_plan.Knowledge, mirror: Path, objects: Path) -> Kbuild:
    """Return the Kbuild that compiles by a policy, in a tree that has the monitor already."""
    plan = cache.stored(gate_plan.render(policy))
    # Kbuild compiles a file again when its command changes, and the plan's name is its digest.
    gating = f"CFLAGS_MODULE=-fplugin={passes()} -mllvm -bulkhead-module-plan={plan}"
    variables = (
        " ".join([gating, *_guard_flags(policy, for_core=False)]),
        f"BULKHEAD_PLACEMENT={cache.stored(_placement(policy))}",
        f"BULKHEAD_KNOWLEDGE={cache.stored(msgspec.json.encode(known))}",
    )
    return Kbuild(
        mirror, objects, passes(), variables, (*_STEADY_STACK, *_guard_flags(policy, True))
    )


def _replanned(entry: Path, policy: Policy) -> set[str]:
    """Return the source files that the entry may have compiled by another plan than the policy's.

    Each plan is noted before it is used, and the others are dropped once a build has finished.
    """
    folder, placement = entry / _PLACEMENTS, _placement(policy)
    folder.mkdir(exist_ok=True)
    (folder / cache.digest(placement)).write_bytes(placement)
    new = msgspec.json.decode(placement)
    olds = (msgspec.json.decode(path.read_bytes()) for path in folder.iterdir())
    return {file for old in olds for file in {*old, *new} if old.get(file) != new.get(file)}


def _forget_other_placements(entry: Path, policy: Policy) -> None:
    for path in (entry / _PLACEMENTS).iterdir():
        if path.name != cache.digest(_placement(policy)):
            path.unlink()


def _drop_outdated_objects(entry: Path, new: gate_plan.Knowledge) -> None:
    """Have make compile again each object that names a changed allocator or shared struct.

    An inlined lock leaves no name, so other locks mean all objects.
    """
    noted = entry / "knowledge.json"
    if noted.exists():
        old = msgspec.json.decode(noted.read_bytes(), type=gate_plan.Knowledge)
        changed = {name.encode() for name, _ in old.allocators.items() ^ new.allocators.items()}
        changed |= {name.encode() for name in set(old.exposed) ^ set(new.exposed)}
        for path in (entry / "objects").rglob("*.o") if old != new else ():
            content = path.read_bytes()
            if old.locks != new.locks or any(name + b"\0" in content for name in changed):
                path.unlink()
    files.write_bytes(noted, msgspec.json.encode(new))


def _kbuild_for(recipe: Recipe, policy: Policy, known: gate_plan.Knowledge, entry: Path) -> Kbuild:
    """Bring the sources in a cache entry up to date, and configure them."""
    origin, mirror, objects = recipe.origin, entry / "linux", entry / "objects"
    tree = origin if origin.is_dir() else source.unpack(origin, recipe.identity)
    if origin.is_dir() or not (entry / "configured").exists():
        source.overlay(tree, mirror)
    monitor_tree.install(tree, mirror, policy, known)
    kbuild = kbuild_of(policy, known, mirror, objects)
    monitor_tree.touch(mirror, _replanned(entry, policy))
    objects.mkdir(exist_ok=True)
    _drop_outdated_objects(entry, known)
    return kbuild.configure(recipe.options | monitor_tree.options(policy.backend), recipe.only)


def passes() -> Path:
    """Return the clang plugin that adds the gates, building it on first use."""
    return native.build(PASSES, PLUGIN)


def build_monitored(
    recipe: Recipe, policy_path: Path, output: Path, fingerprint: Callable[[Sequence[Path]], str]
) -> None:
    """Build into the Kbuild folder `output`. `fingerprint` gives that of some plain builds."""
    policy = storage.load_for("kernel", policy_path)
    _require_whole_modules(policy, policy_path)
    check = partial(requirements.require, backend=policy.backend, guarded=policy.returns)
    with plain_kernel(recipe, check) as plain:
        # `analyze --base` keeps the fingerprint from before the later modules were added.
        counts = range(len(plain.extras), -1, -1)
        builds = ([plain.objects, *plain.extras[:count]] for count in counts)
        if policy.fingerprint not in map(fingerprint, builds):
            raise BulkheadError(
                f"{policy_path}: was made for another build, whose structs differ. Run this "
                "command without --policy, and `bulkhead analyze` on what it builds."
            )
        known = gate_plan.known(policy, kconfig.read([plain.objects / ".config"]))
    options = recipe.options | monitor_tree.options(policy.backend)
    entry = recipe.entry(options, passes(), *_guard_flags(policy, for_core=True))
    with cache.lock(entry):
        entry.mkdir(exist_ok=True)
        kbuild, finished = _kbuild_for(recipe, policy, known, entry), entry / "finished"
        parts = (
            str(entry),
            monitor_tree.digest(),
            rewriting.digest(),
            policy.fingerprint,
            str(policy.user_keys),
            *kbuild.variables,
            *kbuild.flags,
            str(kbuild.only),
        )
        version = cache.digest(*parts)
        if recipe.origin.is_dir() or not finished.exists() or finished.read_text() != version:
            progress.log.info("Building Linux with the monitor; a first build takes as long again")
            finished.unlink(missing_ok=True)
            rewriting.make_all(kbuild, policy.backend)
            _forget_other_placements(entry, policy)
            finished.write_text(version)
        if recipe.origin.is_dir():
            version = cache.digest(version, cache.tree_digest(kbuild.objects, "*.o"))
        added = {
            initramfs.BLOB: cache.stored(blob.render(policy)),
            initramfs.CTL: ctl_program.build(),
        }
        built = Built(
            kbuild.objects, rewriting.modules(kbuild, policy.backend, recipe.modules), version
        )
        built.publish(output, added, signed=("*.ko", initramfs.BLOB))
