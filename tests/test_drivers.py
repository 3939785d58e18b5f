"""Real drivers outside the demo's configuration, under `enforce` with the generated policy."""

import pytest

import drivers
from guests import NO_TROUBLE


def check(kernel, name, folder):
    run = drivers.run(kernel, name, folder, seconds=900)
    assert run.trouble == NO_TROUBLE, run.output
    modules = " ".join(drivers.WORK[name]["modules"].values()).replace("-", "_").split()
    assert any(run.counters[module]["calls"] for module in modules if module in run.counters)


@pytest.mark.parametrize("name", drivers.SAMPLE)
def test_the_sample_works_with_no_denial(enforcing_kernel, name, tmp_path):
    check(enforcing_kernel, name, tmp_path)


@pytest.mark.optional
@pytest.mark.drivers
@pytest.mark.parametrize("name", drivers.WORK)
def test_all_work_with_no_denial(drivers_kernel, name, tmp_path):
    check(drivers_kernel, name, tmp_path)
