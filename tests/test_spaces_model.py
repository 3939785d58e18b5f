"""QEMU has no PCIDs and flushes too often, so the spaces' use of the TLB is checked as a model."""

from itertools import product

import pytest

from models.spaces import COLD, CORE, HOT, MISTAKES, explore

HISTORIES = list(product((HOT, COLD, CORE), repeat=3))


@pytest.mark.parametrize("has_pcids", [False, True])
def test_no_order_lets_a_compartment_write_anothers_page(has_pcids):
    assert [owners for owners in HISTORIES if explore(owners, has_pcids)] == []


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_model_catches_a_mistake(mistake):
    assert any(explore(owners, True, mistake) for owners in HISTORIES)
