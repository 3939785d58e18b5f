"""Fixtures that the tests of every package share."""

import lzma
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bulkhead
import drivers
import guests
from bulkhead_toolchain import cache

ROOT = Path(__file__).resolve().parent
LINUX = Path("/usr/src/linux-source-6.12.tar.xz")
DEBIAN_CONFIG = Path("/usr/src/linux-config-6.12/config.amd64_none_amd64.xz")

# A test's outcome may depend neither on luck nor on how busy the machine is.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


class CommandLine:
    """Runs the real `bulkhead` command. Keyword arguments go to `subprocess.run`."""

    def __call__(self, *arguments, **options):
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "bulkhead", *map(str, arguments)]
        return subprocess.run(command, check=False, **defaults | options)

    def ok(self, *arguments, **options):
        """Require exit 0, and return the standard output."""
        result = self(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refuses(self, *arguments, **options):
        """Require exit 2 with one message, which only progress may precede, and return it."""
        result = self(*arguments, **options)
        assert result.returncode == 2, result.stderr
        assert "Traceback" not in result.stderr
        assert not result.stdout
        lines = result.stderr.splitlines()
        assert [line for line in lines if line.startswith("bulkhead: ")] == lines[-1:] != []
        return lines[-1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # A forgotten mark would make the quick subset build a kernel.
    for item in items:
        if {"demo_build_arguments", "small_pku_kernel", "guarded_core_kernel"} & set(
            item.fixturenames
        ):
            item.add_marker(pytest.mark.kernel)
        if "enforcing_kernel" in item.fixturenames:
            item.add_marker(pytest.mark.enforcing)
        if "cli" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def cli():
    return CommandLine()


@pytest.fixture(scope="session")
def demo_build_arguments():
    """The command that builds the demo kernel, without its `-o`."""
    return ("kernel", "build", "--source", LINUX, "--config", ROOT / "configs/demo.config")


@pytest.fixture(scope="session")
def demo_kernel(cli, demo_build_arguments):
    """The demo kernel's Kbuild folder, where `make demo` puts it. Tests must not change it."""
    folder = ROOT / "build/demo"
    cli.ok(*demo_build_arguments, "-o", folder)
    return folder


def _build_enforcing(cli, build, plain, enforcing, *options, policy=None):
    policy = policy or plain.with_suffix(".json")
    cli.ok(*build, "-o", plain)
    cli.ok("analyze", plain, *options, "-o", policy)
    cli.ok(*build, "--policy", policy, "-o", enforcing)
    return enforcing


@pytest.fixture(scope="session")
def enforcing_kernel(cli, demo_build_arguments):
    """The demo kernel with the monitor and some more modules, as `make demo` builds it."""
    sample = drivers.lay_out(LINUX, drivers.SAMPLE, ROOT / "build/sample")
    build = (*demo_build_arguments, "--module", ROOT / "tests/guest", "--module", sample)
    return _build_enforcing(
        cli,
        build,
        ROOT / "build/guest",
        guests.ENFORCING,
        *guests.CHOICES,
        policy=guests.POLICY,
    )


@pytest.fixture(scope="session")
def guest_policy(enforcing_kernel):
    """The path of that kernel's policy."""
    return guests.POLICY


@pytest.fixture(scope="session")
def preemptible_kernel(cli, demo_build_arguments):
    """The demo kernel with preemption and the monitor."""
    build = (*demo_build_arguments, "--config", ROOT / "configs/preempt.config")
    return _build_enforcing(cli, build, ROOT / "build/preempt", ROOT / "build/preempt-enforcing")


@pytest.fixture(scope="session")
def lockdep_kernel(cli):
    """A small kernel with lockdep and the monitor."""
    build = ("kernel", "build", "--source", LINUX, "--config", ROOT / "configs/lockdep.config")
    build += ("--module", ROOT / "tests/guest")
    return _build_enforcing(cli, build, ROOT / "build/lockdep", ROOT / "build/lockdep-enforcing")


@pytest.fixture(scope="session")
def drivers_kernel(cli, demo_build_arguments):
    """The demo kernel with the monitor and all modules of tests/drivers."""
    folder = drivers.lay_out(LINUX, list(drivers.WORK), ROOT / "build/drivers-source")
    build = (*demo_build_arguments, "--module", folder)
    folders = (ROOT / "build/drivers", ROOT / "build/drivers-enforcing")
    return _build_enforcing(cli, build, *folders, *guests.CHOICES)


def _build_small(cli, name, *options):
    lkdtm = drivers.lay_out_lkdtm(LINUX, ROOT / "build/lkdtm")
    build = ("kernel", "build", "--source", LINUX, "--config", ROOT / "configs/small.config")
    build += ("--module", ROOT / "tests/guest", "--module", lkdtm)
    folder = ROOT / "build" / name
    # Two workers may ask for it at once.
    with cache.lock(ROOT / "build/small-kernels"):
        return _build_enforcing(
            cli, build, ROOT / "build/small", folder, *options, policy=folder.with_suffix(".json")
        )


@pytest.fixture(scope="session")
def small_pku_kernel(cli):
    """A small kernel with the back end for user keys, guarded returns in modules, and LKDTM."""
    options = ("--backend", "pku", "--user-keys", "4", "--rules", ROOT / "configs/returns.toml")
    return _build_small(cli, "small-pku", *options)


@pytest.fixture(scope="session")
def guarded_core_kernel(cli):
    """The same with the core's returns guarded too, which makes QEMU many times slower."""
    options = ("--backend", guests.BACKEND, "--rules", ROOT / "configs/returns-core.toml")
    return _build_small(cli, "small-core", *options)


@pytest.fixture(scope="session")
def narrow_kernel(cli, request, tmp_path_factory):
    """The same with the modules guarded by the keys of `[returns]` in the parameter."""
    rules = tmp_path_factory.mktemp("narrow") / "rules.toml"
    rules.write_text(f"[returns]\n{request.param}\n")
    options = ("--backend", "pku", "--user-keys", "4", "--rules", rules)
    return _build_small(cli, "small-narrow", *options)


@pytest.fixture(scope="session")
def debian_kernel(cli):
    """Linux with Debian's own configuration, the monitor, and the modules that guests load."""
    config = ROOT / "build/debian.config"
    config.parent.mkdir(exist_ok=True)
    config.write_bytes(lzma.decompress(DEBIAN_CONFIG.read_bytes()))
    build = ("kernel", "build", "--source", LINUX, "--config", config)
    build += ("--only", ROOT / "configs/debian-modules.txt", "--module", ROOT / "tests/guest")
    return _build_enforcing(cli, build, ROOT / "build/debian", ROOT / "build/debian-enforcing")


@pytest.fixture(scope="session")
def boot(enforcing_kernel, tmp_path_factory):
    """Runs a script in the enforcing kernel. tests/guests.py has the options and the result."""
    return lambda *arguments, **options: guests.run(
        enforcing_kernel, tmp_path_factory.mktemp("guest"), *arguments, **options
    )


@pytest.fixture(scope="session")
def demo_policy(cli, demo_kernel, tmp_path_factory):
    """The path of the demo kernel's policy."""
    path = tmp_path_factory.mktemp("demo") / "policy.json"
    cli.ok("analyze", demo_kernel, "-o", path)
    return path


@pytest.fixture(scope="session")
def binary_policy(demo_kernel):
    """The policy of the demo kernel's `.ko` files alone."""
    return bulkhead.analyze(sorted(demo_kernel.rglob("*.ko")))
