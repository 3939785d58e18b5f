"""QEMU cannot show a missing TLB flush, so the protocol is checked as a model."""

import pytest

from models.shootdown import PROTOCOL, explore


def test_no_order_leaves_an_old_key_or_hangs():
    assert explore() is None


@pytest.mark.parametrize(
    ("mistake", "outcome"),
    [
        ({"protocol": [step for step in PROTOCOL if step != "wait"]}, "stale"),
        ({"protocol": [step for step in PROTOCOL if step != "flush"]}, "stale"),
        ({"protocol": ("lock", "request", "send", "write", "flush", "wait", "unlock")}, "stale"),
        ({"protocol": ("lock", "write", "send", "request", "flush", "wait", "unlock")}, "deadlock"),
        ({"handler": ("test", "clear", "flush")}, "stale"),
        ({"maskable": True}, "deadlock"),
    ],
)
def test_the_model_catches_a_mistake(mistake, outcome):
    assert explore(cpus=2, **mistake) == outcome
