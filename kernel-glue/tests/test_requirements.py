"""What is refused before any compiling starts."""

import re

import pytest

from bulkhead_kernel import module_choice, requirements
from bulkhead_kernel.kbuild import Kbuild
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Returns


def unmet(folder, version, config="", guarded=None):
    major, minor = version.split(".")
    (folder / "Makefile").write_text(f"VERSION = {major}\nPATCHLEVEL = {minor}\n")
    (folder / ".config").write_text(config)
    try:
        requirements.require(Kbuild(folder, folder, folder), guarded=guarded)
    except BulkheadError as error:
        return re.findall(r"CONFIG_\w+=.", str(error)) or str(error)
    return []


def test_each_version_names_what_stands_against_the_monitor(tmp_path):
    needed = "".join(f"{setting}\n" for setting in unmet(tmp_path, "6.12"))
    changed = needed + "CONFIG_KPROBES=y\nCONFIG_SMP=n\n"
    assert unmet(tmp_path, "6.12", needed) == []
    assert unmet(tmp_path, "6.12", changed) == ["CONFIG_SMP=y"]
    assert unmet(tmp_path, "6.1", changed) == ["CONFIG_SMP=y", "CONFIG_KPROBES=n"]
    assert "6.1 and 6.12, and not 6.6" in unmet(tmp_path, "6.6")


def test_the_shadow_stack_names_what_stands_against_it(tmp_path):
    needed = "".join(f"{setting}\n" for setting in unmet(tmp_path, "6.12"))
    changed = needed + "CONFIG_KPROBES=y\n"
    modules, core = Returns("char"), Returns("char", core=True)
    assert unmet(tmp_path, "6.12", needed, core) == unmet(tmp_path, "6.12", changed) == []
    assert unmet(tmp_path, "6.12", changed, modules) == []
    assert unmet(tmp_path, "6.12", changed, core) == ["CONFIG_KPROBES=n"]
    assert unmet(tmp_path, "6.1", needed, modules) == "[returns] is for Linux 6.12 only."


def test_modules_are_found_by_their_names(tmp_path):
    (tmp_path / "md").mkdir()
    (tmp_path / "md/Makefile").write_text(
        "obj-$(CONFIG_A) += dm-mod.o \\\n  raid1.o\n"
        "obj-$(CONFIG_B) += in.o\nobj-$(CONFIG_C) += off.o\n"
    )
    options = {"CONFIG_A": "m", "CONFIG_B": "y"}
    found = module_choice.paths(tmp_path, options, {"dm_mod", "raid1", "in"})
    assert found == ["md/dm-mod.ko", "md/raid1.ko"]
    with pytest.raises(BulkheadError, match="names off, which this configuration does not build"):
        module_choice.paths(tmp_path, options, {"off"})
