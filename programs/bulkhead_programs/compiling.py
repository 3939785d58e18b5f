"""Turns a command of clang into one that keeps the IR, or that builds a policy in."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from bulkhead_kernel import returns
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy
from bulkhead_toolchain import cache, llvm, native, process

from . import library, plan

PLUGIN_SOURCES, PLUGIN = Path(__file__).with_name("plugin"), "bulkhead-groups.so"
_STOPS_EARLY = {"-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"}


def _check(command: Sequence[str]) -> None:
    major = llvm.find().major
    if f"clang version {major}." not in process.run([command[0], "--version"]).stdout:
        raise BulkheadError(f"{command[0]}: is not clang {major}. Give clang-{major} after `--`.")
    for word in command:
        if word in ("-static", "-static-pie") or word.partition("=")[0] == "-flto":
            raise BulkheadError(f"{word}: `bulkhead cc` builds dynamic programs without LTO.")


def _protecting(policy: Policy, is_to_assembly: bool) -> list[str]:
    lowered = cache.stored(msgspec.json.encode(plan.lower(policy)))
    flags = ["-mllvm", f"-bulkhead-plan={lowered}"]
    if policy.returns:
        if is_to_assembly:
            raise BulkheadError("-S: returns are guarded as the code is assembled. Use -c.")
        flags += [*returns.flags(policy.returns), "-mllvm", "-bulkhead-returns-program"]
    # The assembler of a `.s` file loads no plugin, and would refuse their options.
    return [
        f"-Xclang={word}" if "-mllvm" in flags[max(n - 1, 0) : n + 1] else word
        for n, word in enumerate(flags)
    ]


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
    _check(command)
    compiler, *given = command
    plugin = native.build(PLUGIN_SOURCES, PLUGIN)
    # A denial is named by the debug information.
    ours = ["-g", f"-fplugin={plugin}", f"-fpass-plugin={plugin}"]
    ours += _protecting(policy, "-S" in given) if policy else []
    has_input = any(word == "-" or not word.startswith("-") for word in given)
    if policy and has_input and _STOPS_EARLY.isdisjoint(given):
        ours += [part for word in _linking(policy) for part in ("-Xlinker", word)]
    return [compiler, "-Qunused-arguments", *ours, *given]
