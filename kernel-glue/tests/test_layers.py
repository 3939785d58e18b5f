"""Each folder of the monitor uses only those that its Makefile lists before it."""

import re
import subprocess

import pytest

from bulkhead_kernel import monitor_tree

MONITOR = monitor_tree.SOURCES / "security/bulkhead"
LAYERS = re.findall(r"addprefix (\w+)/", (MONITOR / "Makefile").read_text())


def test_the_makefile_lists_every_folder():
    assert sorted(LAYERS) == sorted(path.name for path in MONITOR.iterdir() if path.is_dir())
    assert not list(MONITOR.glob("*.[chS]"))


@pytest.mark.parametrize("layer", LAYERS)
def test_no_file_includes_a_later_folder(layer):
    texts = (path.read_text() for path in (MONITOR / layer).iterdir())
    used = {name for text in texts for name in re.findall(r'#include "(\w+)/', text)}
    assert layer in used and used <= {"linux", "keys", *LAYERS[: LAYERS.index(layer) + 1]}


def test_no_object_needs_a_symbol_of_a_later_folder(enforcing_kernel):
    def names(layer, *flags):
        objects = (enforcing_kernel / "security/bulkhead" / layer).glob("*.o")
        listing = subprocess.check_output(["nm", "--just-symbols", *flags, *objects], text=True)
        return set(listing.split())

    homes = {name: layer for layer in LAYERS for name in names(layer, "-g", "--defined-only")}
    uses = {
        (layer, homes[name], name)
        for layer in LAYERS
        for name in names(layer, "--undefined-only") & homes.keys()
    }
    assert len(uses) > 200
    assert [use for use in uses if LAYERS.index(use[1]) > LAYERS.index(use[0])] == []
