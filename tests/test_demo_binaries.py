"""The demo kernel's `.ko` files and image, against what Kbuild, `nm` and the IR say of them."""

import bulkhead
import judges
from bulkhead_analyzer.binary import image


def entries(policy):
    gates = (gate for gate in policy.query("gates") if gate["target"] != "core")
    return {(g["target"], frozenset([g["function"], *g["aliases"]])) for g in gates}


def test_every_called_import_has_a_gate_to_the_module_that_modpost_names(
    demo_kernel, binary_policy
):
    assert judges.ungated_imports(demo_kernel, binary_policy)[0] == []
    rows = map(str.split, (demo_kernel / "Module.symvers").read_text().splitlines())
    owners = {name: path.rpartition("/")[2].replace("-", "_") for _, name, path, *_ in rows}
    calls = [gate for gate in binary_policy.query("gates") if gate["kind"] == "call"]
    assert len(calls) > 2000
    assert [
        g for g in calls if g["target"] != owners[g["function"]].replace("vmlinux", "core")
    ] == []


def test_the_image_has_the_exports_that_modpost_lists(demo_kernel):
    rows = map(str.split, (demo_kernel / "Module.symvers").read_text().splitlines())
    facts = image.read((demo_kernel / "arch/x86/boot/bzImage").read_bytes())
    assert {row.name for row in facts.symbols} == {r[1] for r in rows if r[2] == "vmlinux"}
    assert facts.release == (demo_kernel / "include/config/kernel.release").read_text().strip()


def test_every_entry_that_the_ir_shows_is_found_with_a_bounded_surplus(demo_policy, binary_policy):
    from_ir, found = entries(bulkhead.load(demo_policy)), entries(binary_policy)
    names = {(module, name) for module, spellings in found for name in spellings}
    assert [(m, s) for m, s in from_ir if not any((m, name) in names for name in s)] == []
    assert len(found) < 1.6 * len(from_ir)
