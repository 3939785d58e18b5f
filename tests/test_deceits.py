"""A module has the core write or call for it: that is refused, and succeeds without enforcement."""

import pytest
from msgspec.structs import replace

from bulkhead_generators import blob
from bulkhead_kernel import vm
from bulkhead_policy import model, storage
from guests import ROOT, offset, symbols

FORGERY = "a pointer from a class leads into no object of another type"
PROTECTED = "the object is protected"
OTHER_TYPE = "the function takes it for another type"
NO_LABEL = "the memory has no label"
NO_ROW = "no row allows the write"


@pytest.fixture(scope="module")
def attempts(boot, enforcing_kernel, demo_kernel, guest_policy, tmp_path_factory):
    policy, folder = storage.load(guest_policy), tmp_path_factory.mktemp("deceits")
    pointers = tuple(row for row in policy.pointers if row.object != "struct klist")
    (folder / "blob").write_bytes(blob.render(replace(policy, pointers=pointers)))
    # As if no module had stored the pointer.
    cores = [
        model.CorePointer(row.object, row.file, row.field, row.offset, row.targets)
        for row in policy.pointers
        if row.object == "struct klist"
    ]
    with_cores = replace(policy, pointers=pointers, core_pointers=(*policy.core_pointers, *cores))
    (folder / "cores").write_bytes(blob.render(with_cores))
    address, plain = symbols(enforcing_kernel), demo_kernel / "vmlinux"
    per_cpu = {
        name: address[name] - address["__per_cpu_start"] for name in ("pcpu_hot", "cpu_samples")
    }
    settings = {
        "WITHOUT_ROW": folder / "blob",
        "CORES_ROW": folder / "cores",
        "PROTECTED": address["modprobe_path"] + 128,
        "PER_CPU": per_cpu["pcpu_hot"] + 56,
        # QEMU's CPU has no counters to sample.
        "PLAIN_PER_CPU": per_cpu["cpu_samples"] + offset(plain, "aperfmperf", "acnt"),
        "STRUCT": address["boot_params"] + offset(plain, "boot_params", "apm_bios_info"),
        # The struct starts with the names. The end of `version` is unused.
        "TEXT": address["init_uts_ns"] + 4 * 65 - 8,
    }
    words = " ".join(f"{name}={value}" for name, value in settings.items())
    script = f"{words} sh {ROOT}/tests/guest/deceits.sh"
    options = {"seconds": 60, "kernel_arguments": ["no_hash_pointers"]}
    return {mode: boot(script, [folder], mode=mode, **options).attempts for mode in vm.MODES}


@pytest.mark.parametrize(
    "action", ["fitting_text", "fitting_length", "fitting_local", "prepared_creds"]
)
def test_what_fits_is_done_and_not_logged(attempts, action):
    assert [attempts[mode][action] for mode in vm.MODES] == [("done", [])] * 3


@pytest.mark.parametrize(
    ("action", "kind", "subject", "rule"),
    [
        ("forged_data", "forgery", "modprobe_path", FORGERY),
        ("forged_link", "forgery", "modprobe_path", FORGERY),
        ("data_to_alias", "forgery", "modprobe_path", FORGERY),
        ("data_to_variable", "forgery", "boot_params", FORGERY),
        ("data_to_per_cpu", "forgery", "pcpu_hot", FORGERY),
        ("data_to_plain_per_cpu", "forgery", "cpu_samples", FORGERY),
        ("data_past_local", "forgery", "local pos in ksys_write", FORGERY),
        ("data_to_stack", "forgery", None, FORGERY),
        ("data_to_heap", "forgery", "struct fs_struct", FORGERY),
        ("link_to_variable", "forgery", "boot_params", FORGERY),
        ("link_to_stack", "forgery", None, FORGERY),
        ("link_to_heap", "forgery", "struct fs_struct", FORGERY),
        ("fill_alias", "argument", "modprobe_path", PROTECTED),
        ("fill_stack", "argument", None, "on the core's stack, only a local may be passed"),
        ("fill_per_cpu", "argument", "pcpu_hot", PROTECTED),
        ("past_local", "argument", "local pos in ksys_write", "the store runs past the object"),
        ("cores_row", "pointer", "struct klist", "the pointer holds none of its targets"),
        ("scanned", "write", "modprobe_path", PROTECTED),
        ("on_the_stack", "argument", "modprobe_path", PROTECTED),
        ("other_type", "argument", "boot_params", OTHER_TYPE),
        ("modules_type", "argument", "spared", OTHER_TYPE),
        ("long_text", "argument", "init_uts_ns", NO_ROW),
        ("long_length", "argument", "init_uts_ns", NO_ROW),
        ("no_row", "pointer", None, "a module can write the pointer, and it has no row"),
        (
            "live_creds",
            "write",
            "struct cred",
            "a module changes only credentials that it has prepared",
        ),
        (
            "kept_creds",
            "return",
            "the task's credentials",
            "a call ends in the context that it began in",
        ),
        ("nmi_frame", "write", None, NO_LABEL),
    ],
)
def test_a_deceit_is_denied_and_logged_and_succeeds_without_enforcement(
    attempts, action, kind, subject, rule
):
    for mode, outcome in [("enforce", "failed"), ("audit", "done")]:
        result, records = attempts[mode][action]
        logged = {(r["kind"], r["object"], r["rule"], r["denied"]) for r in records}
        # What `audit` has let through may go on to a write that the core has no row for.
        logged -= {("write", "spared", NO_ROW, False)}
        if action.endswith("past_local"):
            # The module puts back the word behind the local.
            logged -= {("write", None, NO_LABEL, False)}
        assert (result, logged) == (outcome, {(kind, subject, rule, mode == "enforce")})
    assert attempts["off"][action] == ("done", [])


def test_a_limit_that_is_too_large_is_lowered(attempts):
    found = {mode: attempts[mode]["long_limit"] for mode in vm.MODES}
    assert found == {"enforce": ("failed", []), "audit": ("done", []), "off": ("done", [])}
