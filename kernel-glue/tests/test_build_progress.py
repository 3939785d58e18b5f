"""Runs make on a small tree that decides what to compile, and prints it, as Kbuild does."""

import logging
import os
import shutil

import pytest

from bulkhead_kernel.kbuild import Kbuild
from bulkhead_toolchain import progress

TOP = """\
export srctree := $(CURDIR)
build = -C $(O) -f $(srctree)/Makefile.build obj
ifneq ($(filter all modules,$(MAKECMDGOALS)),)
export KBUILD_MODULES := 1
endif
folder := $(or $(M),.)
.PHONY: all vmlinux modules prepare $(folder)
all: vmlinux modules
\t@echo '  CC      arch/x86/boot/main.o'
vmlinux: $(folder)
\t+@echo '  CC      .vmlinux.export.o'; echo linked >> $(O)/links
modules: $(folder)
\t@echo '  CC [M]  $(folder)/m.mod.o'
prepare:
\t@echo '  CC      scripts/mod/empty.o'; echo '  CC      $(O)/tools/objtool/elf.o'
\t@echo '  CC      kernel/bounds.s'
$(folder): prepare
\t@$(MAKE) $(build)=$(or $(M),lib)
"""
BUILD = """\
VPATH := $(srctree)
PHONY := all FORCE
.PHONY: $(PHONY)
include $(if $(M),,$(srctree)/)$(obj)/Kbuild
objects := $(addprefix $(obj)/,$(obj-y) $(if $(KBUILD_MODULES),$(obj-m)))
all: $(objects)
newer-prereqs = $(filter-out $(PHONY),$?)
is-stale = $(newer-prereqs)$(filter-out x$(file <$@),x$(FLAGS))$(if $(wildcard $@),,missing)
run = $(if $(is-stale),@echo '  $(1)  $@'; mkdir -p $(@D); echo $(FLAGS) > $@,@:)
$(obj)/%.o: $(obj)/%.c FORCE
\t$(call run,CC $(if $(filter $(@F),$(obj-m)),[M],   ))
$(obj)/%.o: $(obj)/%.S FORCE
\t$(call run,AS    )
lib/table.c: FORCE
\t@mkdir -p lib; test -e $@ || touch $@
.SECONDARY:
"""


def age(folder, seconds):
    for path in folder.rglob("*"):
        then = path.stat().st_mtime - seconds
        os.utime(path, (then, then))


@pytest.fixture
def kbuild(tmp_path):
    tree, objects = tmp_path / "linux", tmp_path / "objects"
    (tree / "lib").mkdir(parents=True)
    objects.mkdir()
    (tree / "Makefile").write_text(TOP)
    (tree / "Makefile.build").write_text(BUILD)
    (tree / "lib/Kbuild").write_text("obj-y := a.o b.o entry.o table.o\nobj-m := m.o\n")
    for name in ("a.c", "b.c", "entry.S", "m.c", "unused.c"):
        (tree / "lib" / name).touch()
    return Kbuild(tree, objects, tmp_path / "plugin.so")


@pytest.fixture
def counts(kbuild, caplog, monkeypatch):
    """Builds, and returns what each line of progress says."""
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)

    def build(*targets):
        caplog.clear()
        with caplog.at_level(logging.INFO, "bulkhead"):
            kbuild.make("Compiling", *targets)
        age(kbuild.tree.parent, 60)
        return [line.removeprefix("Compiling: ").partition(",")[0] for line in caplog.messages]

    return build


def test_the_dry_run_names_what_is_left_and_changes_nothing(kbuild, counts):
    built_in = {"lib/a.o", "lib/b.o", "lib/entry.o", "lib/table.o"}
    assert kbuild.uncompiled("vmlinux") == built_in
    assert kbuild.uncompiled("all") == built_in | {"lib/m.o"}
    assert not list(kbuild.objects.iterdir())
    counts("all")
    assert kbuild.uncompiled("all") == set()
    assert kbuild.uncompiled("all", "FLAGS=-g") == built_in | {"lib/m.o"}
    (kbuild.objects / "lib/table.o").unlink()
    (kbuild.tree / "lib/b.c").touch()
    assert kbuild.uncompiled("all") == {"lib/b.o", "lib/table.o"}
    assert (kbuild.objects / "links").read_text() == "linked\n"


def test_a_build_counts_up_to_its_total(kbuild, counts):
    # These builds outrun their dry runs, so only the last total is certain.
    first = counts("all")
    assert (len(first), first[-1]) == (5, "5 of 5")
    assert counts("all") == []
    (kbuild.tree / "lib/m.c").touch()
    assert counts("vmlinux", "modules") == ["1 of 1"]


def test_the_total_is_known_from_the_first_file_on(kbuild, counts, monkeypatch):
    planned = kbuild.uncompiled("all")
    monkeypatch.setattr(Kbuild, "uncompiled", lambda *_: planned)
    assert counts("all") == [f"{n} of 5" for n in range(1, 6)]


def test_a_folder_outside_the_tree_has_its_own_total(kbuild, counts, tmp_path):
    folder = shutil.copytree(kbuild.tree / "lib", tmp_path / "mine")
    (folder / "Kbuild").write_text("obj-m := a.o m.o\n")
    assert kbuild.uncompiled(f"M={folder}", "modules") == {f"{folder}/a.o", f"{folder}/m.o"}
    assert counts(f"M={folder}", "modules") == ["1 of 2", "2 of 2"]


def test_a_failed_dry_run_costs_only_the_total(kbuild, counts):
    refusal = "$(if $(findstring n,$(firstword -$(MAKEFLAGS))),$(error no dry run))\n"
    (kbuild.tree / "Makefile").write_text(refusal + TOP)
    assert counts("all") == ["1", "2", "3", "4", "5"]
