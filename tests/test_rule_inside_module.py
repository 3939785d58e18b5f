"""A `[[check]]` stops CVE-2022-1015 in a running nf_tables whose fix is undone."""

import errno
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from bulkhead_generators import gate_plan
from bulkhead_kernel import kconfig, monitor_build
from guests import ROOT, ruled_policy
from register_bug import FUNCTION, RULE, undo_fix

# The second is where `reg * 4 + len` wraps to 0.
REGISTERS = (1, 0x40000000)


@pytest.fixture(scope="module")
def folder(cli, enforcing_kernel, tmp_path_factory):
    """Holds the blob of the policy with the rule, the faulty module, and the client."""
    folder = tmp_path_factory.mktemp("rule")
    policy = ruled_policy(cli, RULE, folder)

    # Only the faulty file is compiled again. The policy knows a file by the end of its path.
    work, tree = tmp_path_factory.mktemp("module"), (enforcing_kernel / "source").resolve()
    module = work / "net/netfilter"
    module.mkdir(parents=True)
    faulty = undo_fix((tree / "net/netfilter/nf_tables_api.c").read_text())
    (module / "nf_tables_api.c").write_text(faulty)
    parts = (enforcing_kernel / "net/netfilter/nf_tables.mod").read_text().split()
    for part in set(parts) - {"net/netfilter/nf_tables_api.o"}:
        shutil.copy(enforcing_kernel / part, work / f"{part}_shipped")
    listed = " ".join(Path(part).name for part in parts)
    (module / "Kbuild").write_text(f"obj-m := nf_tables.o\nnf_tables-y := {listed}\n")
    for part in parts:
        (module / f".{Path(part).name}.cmd").touch()
    known = gate_plan.known(policy, kconfig.read([enforcing_kernel / ".config"]))
    kbuild = monitor_build.kbuild_of(policy, known, tree, enforcing_kernel)
    kbuild.make("Compiling nf_tables", f"M={module}", "KBUILD_MODPOST_WARN=1", "modules")
    cli.ok("rewrite", module / "nf_tables.ko", "-o", folder / "nf_tables.ko")
    client = ROOT / "tests/workloads/load_register.c"
    subprocess.run(["cc", "-static", "-Wall", "-Werror", client, "-o", folder / "ask"], check=True)
    return folder


@pytest.mark.parametrize(("mode", "answer"), [(None, 0), ("audit", 0), ("enforce", errno.ERANGE)])
def test_a_register_out_of_range(boot, folder, mode, answer):
    steps = [
        f"bulkheadctl load {folder}/blob --mode {mode}" if mode else "true",
        f"modprobe -a crc32c_generic libcrc32c nfnetlink && insmod {folder}/nf_tables.ko",
        "/usr/sbin/nft 'table ip t { chain c { }; }'",
        *(f"{folder}/ask {register}" for register in REGISTERS),
    ]
    run = boot(" && ".join(steps), [folder], mode="off")
    assert re.findall(r"errno (\d+)", run.output) == ["0", str(answer)], run.output
    logged = [(r["kind"], r["compartment"], r["object"], r["denied"]) for r in run.log]
    assert logged == ([("value", "nf_tables", FUNCTION, mode == "enforce")] if mode else [])
    # The call came from nf_tables itself.
    assert all(r["symbol"].startswith("nft_cmp_init") for r in run.log)
