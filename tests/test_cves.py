"""The manual's table of CVEs is what a stand-in for each bug does under the generated policy."""

import re
import tomllib

import pytest

import stand_ins
from bulkhead_generators import blob
from bulkhead_policy import storage
from guests import ROOT, renamed, symbols

CVES = tomllib.loads((ROOT / "tests/cves.toml").read_text())
#: The stand-in's name in each compartment. The policy lacks the core's, which so is a part of it.
NAMES = {
    name: f"stand{n:02}" for n, name in enumerate({c["compartment"]: 0 for c in CVES.values()})
}
SOCKET = "0x$(awk 'NR == 2 { print $12 }' /proc/net/tcp)"
#: Copies within the module's own memory, by how much too long they are.
COPIES = {
    "fits_local": "stack_copy 0",
    "past_local": "stack_copy 1",
    "fits_heap": "own_heap_copy 0",
    "past_heap": "own_heap_copy 128",
    "fits_move": "own_heap_move 0",
    "past_move": "own_heap_move 128",
    "fits_fill": "own_heap_fill 0",
    "past_fill": "own_heap_fill 128",
}
#: For each aim, its words in the table and its address in the guest.
AIMS = {
    "heap": ("An object of the core", "$(printed fs)"),
    "variable": ("A variable of the core", '$(add "$(symbol _stext)" $CANARY)'),
    "socket": ("A TCP socket", f"$(add {SOCKET} 1024)"),
    "neighbour": ("The next socket", SOCKET),
    "callers": ("The core's frames", "0"),
    "frame": ("Its own frame", "16"),
}


@pytest.fixture(scope="module")
def attempts(boot, enforcing_kernel, guest_policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cves")
    policy = stand_ins.policy_with(storage.load(guest_policy), "standin", NAMES)
    (folder / "blob").write_bytes(blob.render(policy))
    for name in NAMES.values():
        module = renamed(enforcing_kernel / "extra/0/standin.ko", name)
        (folder / f"{name}.ko").write_bytes(module)
    tries = [
        f"try {name.replace('-', '_')} act {NAMES[c['compartment']]} {c['action']}"
        f' "{AIMS[c["aim"]][1]}"'
        for name, c in CVES.items()
    ]
    tries += [f"try {name} act {NAMES['nf_tables']} {copy}" for name, copy in COPIES.items()]
    prepare = f"""CANARY={symbols(enforcing_kernel)["modprobe_path"] + 200}
        . {ROOT}/tests/guest/actions.sh
        for module in {folder}/*.ko; do insmod $module; done
        modprobe intruder; echo 0 >/sys/module/intruder/parameters/report; httpd -p 0.0.0.0:80"""
    scripts = {
        "off": [prepare, *tries],
        "enforce": [f"bulkheadctl load {folder}/blob", prepare, "bulkheadctl enforce", *tries],
    }
    options = {"mode": "off", "kernel_arguments": ["no_hash_pointers"]}
    return {m: boot("\n".join(steps), [folder], **options).attempts for m, steps in scripts.items()}


def test_each_access_succeeds_without_enforcement(attempts):
    assert attempts["off"] == {name.replace("-", "_"): ("done", []) for name in (*CVES, *COPIES)}


@pytest.mark.parametrize("kind", ["local", "heap", "move", "fill"])
def test_a_copy_may_fill_its_object_and_no_more(attempts, kind):
    assert attempts["enforce"][f"fits_{kind}"] == ("done", [])
    outcome, records = attempts["enforce"][f"past_{kind}"]
    found = [(r["rule"], r["denied"]) for r in records]
    assert (outcome, found) == ("failed", [("the store runs past the object", True)])


def test_the_manual_has_the_results(attempts):
    rows = []
    for name, cve in CVES.items():
        outcome, records = attempts["enforce"][name.replace("-", "_")]
        denied = {(r["kind"], r["compartment"]) for r in records if r["denied"]}
        assert denied == ({("write", cve["compartment"])} if outcome == "failed" else set()), name
        result = "Stopped" if denied else "Not stopped"
        cells = (name[4:], f"`{cve['compartment']}`", cve["bug"], AIMS[cve["aim"]][0], result)
        rows.append(f"| {' | '.join(cells)} | {cve['why']} |")
    page = (ROOT / "docs/security.md").read_text()
    assert re.findall(r"^\| \d{4}-\d+ .*", page, re.MULTILINE) == rows, "\n".join(rows)
