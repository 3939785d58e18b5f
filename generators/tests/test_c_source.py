import subprocess

import pytest
from hypothesis import given, settings

import sample_policy as build
from bulkhead_generators import blob, c_source
from bulkhead_policy import model
from bulkhead_policy.errors import BulkheadError
from monitor_tables import STRICT, meaning_of_policy, meaning_of_tables, read_blob, read_c
from policy_strategies import HOSTILE_NAMES, policies

HOSTILE = build.empty(
    compartments=tuple(map(build.compartment, ("core", *HOSTILE_NAMES))),
    spaces=tuple(model.Residence(n, name, 5, True) for n, name in enumerate(HOSTILE_NAMES)),
    gates=tuple(build.gate(2 * n, "core", *[name] * 3) for n, name in enumerate(HOSTILE_NAMES)),
)
POLICIES = {"sample": build.sample(), "empty": build.empty(), "hostile": HOSTILE}


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("name", POLICIES)
def test_compiles_and_holds_the_policy(name, compiler, tmp_path):
    policy = POLICIES[name]
    source = c_source.render(policy)
    assert source.isascii()
    # Strict C11 turns trigraphs on.
    fingerprint, tables = read_c(source, tmp_path, compiler, "-std=c11", "-pedantic")
    assert fingerprint == policy.fingerprint
    assert meaning_of_tables(tables) == meaning_of_policy(policy)

    subprocess.run([compiler, *STRICT, "-c", "tables.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "-gj", "tables.o"], cwd=tmp_path, text=True)
    assert symbols.split() == ["bulkhead_policy"]


@settings(max_examples=10)
@given(policy=policies())
def test_agrees_with_the_blob(policy, tmp_path_factory):
    compiled = read_c(c_source.render(policy), tmp_path_factory.mktemp("c"))
    assert compiled == read_blob(blob.render(policy))


def test_a_person_can_read_a_gate():
    lines = c_source.render(build.sample()).decode().splitlines()
    assert lines[0] == "// SPDX-License-Identifier: GPL-2.0"
    assert (
        "\t{ .id = 6, .source = 1 /* e1000 */, .target = 0 /* core */, "
        ".function = 0 /* kfree */, .kind = BULKHEAD_GATE_KIND_CALL },"
    ) in lines


@pytest.mark.parametrize("render", [blob.render, c_source.render])
def test_a_name_that_c_would_cut_short_is_refused(render):
    with pytest.raises(BulkheadError, match="holds a NUL"):
        render(build.sample(gates=(build.gate(0, "e1000", "core", "commit_creds\0harmless"),)))


@pytest.mark.kernel
@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("name", POLICIES)
def test_compiles_with_only_the_kernels_headers(name, compiler, demo_kernel, tmp_path):
    (tmp_path / "tables.c").write_bytes(c_source.render(POLICIES[name]))
    folders = ["source/arch/x86/include", "arch/x86/include/generated", "source/include", "include"]
    flags = [f"-I{demo_kernel / folder}{uapi}" for uapi in ("", "/uapi") for folder in folders]
    for header in ("kconfig.h", "compiler_types.h"):
        flags += ["-include", demo_kernel / "source/include/linux" / header]
    command = [compiler, *STRICT, "-std=gnu11", "-nostdinc", "-D__KERNEL__", *flags]
    subprocess.run([*command, "-c", "tables.c"], cwd=tmp_path, check=True)
    assert b"bulkhead_policy" in (tmp_path / "tables.o").read_bytes()
