"""Turns a command of clang into one that keeps the IR, or that builds a policy in."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from bulkhead_kernel import returns
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy
from bulkhead_toolchain import cache, llvm, native, process

from . import library, plan, signing

PLUGIN_SOURCES, PLUGIN = Path(__file__).with_name("plugin"), "bulkhead-groups.so"
_STOPS_EARLY = {"-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"}


def _is_for_arm(command: Sequence[str]) -> bool:
    """Refuse a command that cannot be served, too."""
    major = llvm.find().major
    # The other words could make it answer another question.
    pairs = pairwise(command)
    target = [w for before, w in pairs if "-target" in (before, w) or w.startswith("--target=")]
    said = process.run([command[0], *target, "--version"]).stdout
    if f"clang version {major}." not in said:
        raise BulkheadError(f"{command[0]}: is not clang {major}. Give clang-{major} after `--`.")
    is_for_arm = "Target: aarch64" in said
    for word in command:
        if word.partition("=")[0] == "-flto":
            raise BulkheadError(f"{word}: `bulkhead cc` builds without LTO.")
        if word in ("-static", "-static-pie") and not is_for_arm:
            raise BulkheadError(f"{word}: `bulkhead cc` builds dynamic programs.")
    return is_for_arm


def _protecting(policy: Policy, is_for_arm: bool, is_to_assembly: bool) -> list[str]:
    if is_for_arm:
        flags = returns.choosing(signing.returns_of(policy))
    else:
        lowered = cache.stored(msgspec.json.encode(plan.lower(policy)))
        flags = [*_loading(), "-mllvm", f"-bulkhead-plan={lowered}"]
        if policy.returns and is_to_assembly:
            raise BulkheadError("-S: returns are guarded as the code is assembled. Use -c.")
        flags += returns.flags(policy.returns) if policy.returns else []
    flags += ["-mllvm", "-bulkhead-returns-program"] if policy.returns else []
    # The assembler of a `.s` file loads no plugin, and would refuse their options.
    return [
        f"-Xclang={word}" if "-mllvm" in flags[max(n - 1, 0) : n + 1] else word
        for n, word in enumerate(flags)
    ]


def _loading() -> list[str]:
    plugin = native.build(PLUGIN_SOURCES, PLUGIN)
    return [f"-fplugin={plugin}", f"-fpass-plugin={plugin}"]


def _linking(policy: Policy) -> list[str]:
    """The library stands in for `free`, and so comes before any other allocator."""
    built = library.build()
    return [
        *("--build-id", "-z", "separate-code", "--enable-new-dtags", "-rpath", str(built)),
        *([str(built / library.GUARDS)] if policy.returns else []),
        *("--push-state", "--no-as-needed", str(built / library.NAME), "--pop-state"),
    ]


def command_for(policy: Policy | None, command: Sequence[str]) -> list[str]:
    """Our words come first, so that the build's own can override them."""
    is_for_arm, (compiler, *given) = _is_for_arm(command), command
    # A denial is named by the debug information.
    ours = ["-g", *(_protecting(policy, is_for_arm, "-S" in given) if policy else _loading())]
    has_input = any(word == "-" or not word.startswith("-") for word in given)
    if policy and not is_for_arm and has_input and _STOPS_EARLY.isdisjoint(given):
        ours += [part for word in _linking(policy) for part in ("-Xlinker", word)]
    return [compiler, "-Qunused-arguments", *ours, *given]
