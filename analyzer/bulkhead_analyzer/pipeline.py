"""Runs the stages in order: facts, boundary, shared data, constraints, grouping."""

import dataclasses
import gc
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, get_args

from bulkhead_policy import keys, module_list, names, validate
from bulkhead_policy import profile as profile_file
from bulkhead_policy import rules as rules_file
from bulkhead_policy.errors import BulkheadError, closest
from bulkhead_policy.files import StrPath
from bulkhead_policy.model import CORE, Allocator, Backend, BlindSpot, Policy, Provenance, Returns
from bulkhead_policy.profile import Profile
from bulkhead_policy.rules import Rules
from bulkhead_policy.text import listed
from bulkhead_toolchain import progress

from . import (
    call_rules,
    callgraph,
    compartments,
    constraints,
    grouping,
    inputs,
    knowledge,
    lending,
    linking,
    programs,
    workers,
)
from .base import merging
from .base.context import Base
from .binary import unknowns
from .binary.callers import Callers
from .binary.reading import Choices
from .binary.recovered import Tool
from .boundary import Boundary
from .callgraph import CallGraph, Outside
from .crossings import Crossings
from .data_path import DataPath
from .failures import Failures
from .grouping import ends, pins, traffic
from .interface import Interface
from .like import Like
from .points_to import stage as points_to_stage
from .program import Program
from .programs import reach
from .sharing import stage as sharing_stage
from .summaries import Summaries
from .workers import Workers


@contextmanager
def _without_collection() -> Iterator[None]:
    """Millions of objects are made and few are dropped, so collecting would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _protected_structs(program: Program, rules: Rules) -> set[str]:
    chosen = (names.find_object(rule.object, program.layouts.by_name) for rule in rules.protect)
    return {*knowledge.PROTECTED, *filter(None, chosen)}


def _allocators(rules: Rules, base: Base | None) -> tuple[Allocator, ...]:
    earlier = base.policy.made_by.allocators if base else ()
    rows = {row.function: row for row in (*earlier, *(rule.row for rule in rules.allocators))}
    return tuple(rows[name] for name in sorted(rows))


def _spot_order(spot: BlindSpot) -> tuple[str, ...]:
    return spot.kind, spot.compartment, spot.subject, spot.detail, str(spot.evidence)


class _Calls(NamedTuple):
    """A call graph, and all that follows from it."""

    graph: CallGraph
    summaries: Summaries
    boundary: Boundary
    interface: Interface


def _follow(
    program: Program, graph: CallGraph, rules: Rules, base: Base | None, binaries: Callers
) -> _Calls:
    protected, borrowers = _protected_structs(program, rules), call_rules.borrowers(program, rules)
    path = DataPath(program, protected, base.shared() if base else ())
    summaries = Summaries(program, graph, protected, borrowers, path)
    without_ir = itertools.chain(
        base.callbacks(program, graph) if base else (), binaries.callbacks(graph)
    )
    crossings = Crossings(program, graph, summaries, without_ir, binaries.handlers)
    boundary = Boundary(program, summaries, crossings, rules)
    return _Calls(graph, summaries, boundary, Interface(program, graph, boundary))


def _find_calls(
    program: Program, rules: Rules, base: Base | None, pool: Workers, use_svf: bool
) -> tuple[_Calls, points_to_stage.PointsTo]:
    with progress.step("Finding gates"):
        binaries = Callers(program)
        outside = Outside(
            stored=base.targets(program) if base else {},
            held=binaries.held_by_type(),
            allowed=list(call_rules.allowed_callbacks(program, rules)),
        )
        calls = _follow(program, callgraph.resolve(program, outside), rules, base, binaries)
    if not use_svf:
        return calls, points_to_stage.PointsTo()
    points_to = points_to_stage.analyze(calls.graph, calls.summaries, calls.interface, pool)
    if points_to.targets:
        calls = _follow(program, calls.graph.narrowed(points_to.targets), rules, base, binaries)
    return calls, points_to


def _read_profile(crossings: StrPath | None, loaded: StrPath | None) -> Profile:
    profile = Profile() if crossings is None else profile_file.load(crossings)
    return profile if loaded is None else profile.with_loaded(module_list.load(loaded))


def _resolve(profile: Profile, known: Mapping[str, str]) -> Profile:
    resolved = profile.resolve(known)
    if strangers := profile.strangers(known):
        progress.log.warning(
            "The inputs lack loaded modules, which get no place: %s.%s",
            listed(strangers),
            closest(strangers[0], known),
        )
    return resolved


def _user_keys(backend: Backend | None, asked: int | None, earlier: Policy | None) -> int:
    """Return how many keys processes keep of the kernel's, which is none under `pks`."""
    chosen = backend or (earlier.backend if earlier else "pks")
    if chosen not in get_args(Backend):
        raise BulkheadError(f"{chosen!r} is not a back end. Give --backend pks or pku.")
    if asked is not None and chosen != "pku":
        raise BulkheadError("--user-keys is for --backend pku. Under pks, processes keep all 16.")
    if asked is not None and not 1 <= asked <= keys.MOST_USER_KEYS:
        raise BulkheadError(f"--user-keys takes 1 to {keys.MOST_USER_KEYS}, and not {asked}.")
    if not earlier:
        return asked or int(chosen == "pku")
    if chosen != earlier.backend or asked not in (None, earlier.user_keys):
        raise BulkheadError(
            "--base and --like keep the policy's back end and keys. "
            "Leave out --backend and --user-keys."
        )
    return earlier.user_keys


def _returns(rules: Rules, earlier: Policy | None) -> Returns | None:
    """They are compiled into the kernel, so a later policy for that kernel cannot change them."""
    for rule in rules.returns:
        if earlier and rule.row != earlier.returns:
            raise rules.error(
                rule, "--base and --like keep the policy's [returns]. Another needs a new kernel."
            )
        return rule.row
    return earlier.returns if earlier else None


def _derive(
    program: Program,
    calls: _Calls,
    points_to: points_to_stage.PointsTo,
    rules: Rules,
    profile: Profile,
    base: Base | None,
    like: Like | None,
    use_svf: bool,
    user_keys: int,
    returns: Returns | None,
) -> Policy:
    graph, summaries, boundary, interface = calls
    known = boundary.compartments
    if like:
        like.require_same(program.fingerprint(), known)
    meant = compartments.by_name(program, known)
    profile = _resolve(profile, names.compartments(base.policy) | meant if base else meant)
    with progress.step("Placing shared data"):
        sharing = sharing_stage.analyze(
            program,
            graph,
            summaries,
            interface,
            points_to,
            rules,
            known,
            profile.faults,
            user_keys,
            like,
        )
    values = constraints.derive(program, boundary, rules)
    gates = boundary.gates(Failures(program, graph, summaries))
    usable = keys.for_modules(len(sharing.classes), user_keys)
    path_ends = ends.find(boundary.crossings.values(), summaries.path)
    weights = traffic.weigh(traffic.imports(program), gates, profile.crossings, path_ends)
    # With a base, the pins hold for the merged policy.
    pinned = None if base else pins.resolve(rules, meant, usable)
    spaces = like.policy.spaces if like else grouping.group(known - {CORE}, weights, usable, pinned)
    rows = compartments.describe(program, graph, boundary, sharing, known)
    blind_spots = [
        *boundary.blind_spots(),
        *compartments.blind_spots(program, graph, rows),
        *points_to.blind_spots,
        *sharing.blind_spots,
        *values.blind_spots,
    ]
    objects, writes = unknowns.add_writes(program, sharing.objects, sharing.writes)
    tool = f"bulkhead {version('bulkhead-pks')}"
    digests = rules.digest(), profile.digest()
    return Policy(
        made_by=Provenance(tool, program.release, use_svf, *digests, _allocators(rules, base)),
        fingerprint=program.fingerprint(),
        backend="pku" if user_keys else "pks",
        user_keys=user_keys,
        returns=returns,
        compartments=tuple(rows),
        spaces=tuple(spaces),
        classes=tuple(sharing.classes),
        gates=tuple(gates),
        lent=tuple(lending.rows(summaries, (f for fs in boundary.lent.values() for f in fs))),
        objects=tuple(objects),
        writes=tuple(writes),
        grants=tuple(sharing.grants),
        reads=tuple(sharing.reads),
        pointers=tuple(sharing.pointers),
        core_pointers=tuple(sharing.core_pointers),
        checks=tuple(values.checks),
        findings=tuple(values.findings),
        denials=tuple(sorted([*boundary.denials, *sharing.denials], key=lambda row: row.evidence)),
        blind_spots=tuple(sorted(set(blind_spots), key=_spot_order)),
    )


def fingerprint(given: Sequence[StrPath]) -> str:
    """Return the fingerprint that a policy for some inputs has."""
    with workers.start(None) as pool, _without_collection():
        return linking.link(inputs.resolve(given, pool), Rules(), Choices(), pool).fingerprint()


def analyze(
    given: Sequence[StrPath],
    rules_path: StrPath | None = None,
    *,
    base_path: StrPath | None = None,
    like_path: StrPath | None = None,
    crossings: StrPath | None = None,
    loaded: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    use_svf: bool = True,
    use_cache: bool = True,
    skip_damaged: bool = False,
    recover: Tool | None = None,
    backend: Backend | None = None,
    user_keys: int | None = None,
    program: bool = False,
) -> Policy:
    """Derive the policy of some `[NAME=]INPUT`s."""
    if base_path and like_path:
        raise BulkheadError("--base adds compartments, and --like keeps them. Give one of the two.")
    rules = Rules() if rules_path is None else rules_file.load(rules_path)
    paths = [Path(path).expanduser() for path in given]
    if program or rules.groups or any(p.is_file() and reach.is_program(p) for p in paths):
        if not paths or any((base_path, like_path, crossings, loaded, recover, backend, user_keys)):
            raise BulkheadError(
                "A program's policy takes only its files and --rules. `run` chooses the back end."
            )
        return programs.analyze(paths, rules)
    for rule in (*rules.allow, *rules.deny):
        if rule.group:
            raise rules.error(rule, f"there is no [[group]] {rule.group!r}.")
    profile = _read_profile(crossings, loaded)
    with _without_collection():
        base = None if base_path is None else Base(base_path)
        like = None if like_path is None else Like(like_path)
    earlier = base or like
    kept = _user_keys(backend, user_keys, earlier.policy if earlier else None)
    returns = _returns(rules, earlier.policy if earlier else None)
    with (
        workers.start(jobs, use_cache, scheduler) as pool,
        _without_collection(),
        knowledge.extended(_allocators(rules, base), rules.arguments),
    ):
        found = inputs.resolve(given, pool)
        if base:
            found = dataclasses.replace(found, exporters=found.exporters | base.exporters())
        linked = linking.link(found, rules, Choices(skip_damaged, recover), pool)
        call_rules.check_known_functions(linked, rules)
        calls, points_to = _find_calls(linked, rules, base, pool, use_svf)
        policy = _derive(
            linked, calls, points_to, rules, profile, base, like, use_svf, kept, returns
        )
        problems = validate.problems(policy)
    if problems:
        raise BulkheadError(
            f"{listed(list(map(str, given)))}: the types there contradict the code: {problems[0]}. "
            "Compile it again. If that does not help, this is a fault of Bulkhead's."
        )
    return merging.merge(base, policy, base.stored(calls.graph), rules, profile) if base else policy
