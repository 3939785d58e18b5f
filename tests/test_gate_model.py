"""No guest can try every jump into a gate with an NMI at every step, so Spin checks a model."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from bulkhead_kernel import monitor_tree, requirements

pytestmark = pytest.mark.slow

MODEL = Path(__file__).parent / "models" / "gate.pml"
MONITOR = monitor_tree.SOURCES / "security/bulkhead"

MODULE, CORE, NOBODY = "hostile_module", "hostile_core", None

# For a hostile party and a property, the checks of which each is needed to keep it.
NEEDED = {
    (MODULE, "OWN_RIGHTS"): """
        close_gs close_rights leave_rights leave_mask return_rights nmi_rights nmi_handler
        close_step nmi_end_gs nmi_end_rights interrupt_busy interrupt_gs interrupt_running
        divert_rights shadow_end_gs shadow_end_rights
    """,
    (MODULE, "OWN_STORES"): """
        open_cli close_cli msr_cli leave_cli return_cli nmi_cli nmi_end_cli
        open_gs leave_gs return_gs nmi_gs open_rights resume_rights enter_rights
        resume_slot enter_slot nmi_stack frame_on_module_stack step_stack divert_in_gate
        shadow_cli shadow_rights shadow_gs shadow_place shadow_end_cli
    """,
    (MODULE, "OWN_ROUTES"): "leave_caller",
    (MODULE, "MSRS_NOTICED"): """
        open_msr close_msr leave_msr resume_msr enter_msr return_msr nmi_msr nmi_end_msr
        resume_cli enter_cli msr_gs msr_by_core interrupted_msr
        open_restart_msr enter_restart_msr resume_restart_msr
        double_fault_ip double_fault_msr end_task_cpu_number
        shadow_msr shadow_restart_msr shadow_end_msr
    """,
    (CORE, "OWN_RIGHTS"): """
        close_head nmi_end_head msr_not_pkrs resume_gs enter_gs enter_mask interrupt_rights
        shadow_end_head
    """,
    (CORE, "OWN_STORES"): """
        genuine_asker frame_in_core_memory end_task_stack end_task_head shadow_head
    """,
    (CORE, "SOUND_ENTRIES"): "resume_open enter_target enter_free",
    (CORE, "MSRS_NOTICED"): "msr_not_pinned",
    (NOBODY, "NO_REFUSALS"): """
        open_restart enter_restart resume_restart leave_flags resume_flags enter_flags return_flags
        close_stepping after_nmi_busy after_nmi_stepping after_nmi_head nmi_end_busy
        nmi_end_stepping shadow_restart
    """,
}

SPARE = [
    # Parts of DUE_RIGHTS that its other uses need.
    "close_busy",
    "after_nmi_gs",
    "shadow_end_busy",
    "shadow_end_stepping",
    # It is for the moment at which a policy loads, which the model leaves out.
    "shadow_flags",
    # Only the core fails these, and it would come out with its own rights.
    "cross_by_module",
    "return_by_module",
    # No party has the CPU while a key is open.
    "step_service",
]

LIMITS = [
    ("entry_pushes", MODULE, "OWN_STORES"),
    ("honest_nmi_handler", CORE, "OWN_RIGHTS"),
    ("honest_interrupt_handler", CORE, "MSRS_NOTICED"),
]

PLACES = [
    ("a_resume_three_deep", NOBODY),
    ("a_resume_three_deep", MODULE),
    ("a_hostile_party_called_back", MODULE),
    ("a_hostile_party_called_back", CORE),
    ("a_stepped_store", NOBODY),
    ("a_fault_in_a_step", NOBODY),
    ("a_dead_stack", CORE),
]

CHECKS = [(check, *key) for key, checks in NEEDED.items() for check in checks.split()]


def code_of(path):
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


OPTIONS = re.findall(r"\w+", re.search(r"mtype:option = \{([^}]*)\}", code_of(MODEL))[1])


class Verifier:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run(["spin", "-a", MODEL], cwd=folder, check=True)
        # All steps are in one function, which takes minutes to optimise.
        flags = ["-O0", "-w", "-DSAFETY", "-DNOREDUCE", "-DNOFAIR"]
        subprocess.run(["gcc", *flags, "-o", "pan", "pan.c"], cwd=folder, check=True)

    def run(self, options, *flags):
        numbers = [str(len(OPTIONS) - OPTIONS.index(option)) for option in options if option]
        return subprocess.run(
            ["./pan", "-n", "-m200000", "-w20", *flags],
            cwd=self.folder,
            env={**os.environ, "OPTIONS": " ".join(numbers)},
            capture_output=True,
            text=True,
        ).stdout

    def broken_property(self, *options):
        """Returns None only after a search of all states."""
        output = self.run(options)
        if violation := re.search(r"assertion violated (\w+)", output):
            return violation[1]
        assert "errors: 0" in output, output
        assert "too small" not in output and "not completed" not in output, output
        return None

    def last_steps(self, *options):
        """The lines of the model that led to the last violation."""
        output = self.run(options, "-S", "-r", f"{MODEL.name}.trail")
        return ", ".join(re.findall(r"line \d+|NMI|interrupt|double fault", output)[-80:])


@pytest.fixture(scope="module")
def verifier(tmp_path_factory):
    return Verifier(tmp_path_factory.mktemp("gate"))


@pytest.mark.parametrize("hostile", [NOBODY, MODULE, CORE])
def test_every_property_holds(verifier, hostile):
    assert verifier.broken_property(hostile) is None, verifier.last_steps(hostile)


@pytest.mark.parametrize(("check", "hostile", "broken"), CHECKS)
def test_a_property_fails_without_a_check(verifier, check, hostile, broken):
    assert verifier.broken_property("one_stack", hostile, check) == broken


@pytest.mark.parametrize("hostile", [NOBODY, MODULE, CORE])
def test_no_property_needs_the_spare_checks(verifier, hostile):
    assert verifier.broken_property(hostile, *SPARE) is None, verifier.last_steps(hostile, *SPARE)


@pytest.mark.parametrize(("assumption", "hostile", "broken"), LIMITS)
def test_a_property_fails_without_an_assumption(verifier, assumption, hostile, broken):
    assert verifier.broken_property("one_stack", hostile, assumption) == broken


@pytest.mark.parametrize(("place", "hostile"), PLACES)
def test_the_search_gets_far_enough(verifier, place, hostile):
    assert verifier.broken_property(hostile, place) == "NOT_REACHED"


def test_every_option_is_tried():
    tried = {row[0] for row in [*CHECKS, *LIMITS, *PLACES]}
    assert set(OPTIONS) == {MODULE, CORE, "one_stack", *tried, *SPARE}


@pytest.mark.parametrize(
    "name",
    [
        "wrmsr",
        "WRITE_RIGHTS",
        "TAKE_CORE_RIGHTS",
        "TAKE_MODULE_RIGHTS",
        "TAKE_DUE_RIGHTS",
        "DUE_RIGHTS",
        "RESTART",
    ],
)
def test_the_model_changes_rights_in_as_many_places_as_the_assembly(name):
    sources = [*MONITOR.glob("*/*.S"), requirements.BACKENDS / "pks/rights.S"]
    use = re.compile(rf"\t{name}\b")
    in_assembly = sum(len(use.findall(code_of(source))) for source in sources)
    assert len(use.findall(code_of(MODEL))) == in_assembly > 0
