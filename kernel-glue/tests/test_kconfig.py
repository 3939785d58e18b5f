import pytest

from bulkhead_kernel import kconfig
from bulkhead_policy.errors import BulkheadError


@pytest.fixture
def fragment(tmp_path):
    def write(text, name="a.config"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_reads_what_people_type_and_writes_what_kconfig_reads(fragment):
    text = (
        "\ufeff# a comment\r\n\r\n  CONFIG_A = Y  # why\r\n# CONFIG_B is not set\r\n"
        'CONFIG_C="a \\" # b"\r\nCONFIG_D=0x1F\r\nCONFIG_E=m'
    )
    options = kconfig.read([fragment(text)])
    written = 'CONFIG_A=y\n# CONFIG_B is not set\nCONFIG_C="a \\" # b"\nCONFIG_D=0x1F\nCONFIG_E=m\n'
    assert kconfig.render(options) == written
    assert kconfig.read([fragment(written)]) == options


def test_a_later_fragment_wins(fragment):
    both = [fragment("CONFIG_A=y\nCONFIG_B=y"), fragment("CONFIG_A=n", "b.config")]
    assert kconfig.read(both) == {"CONFIG_A": "n", "CONFIG_B": "y"}


@pytest.mark.parametrize("line", ["IPV6=m", "CONFIG_A", "CONFIG_A=y n", 'CONFIG_A="open'])
def test_a_bad_line_is_named(line, fragment):
    with pytest.raises(BulkheadError, match=r"a\.config:2: .* Write CONFIG_NAME=value"):
        kconfig.read([fragment(f"CONFIG_OK=y\n{line}\n")])


def test_dropped_options_are_those_that_differ(fragment):
    wanted = {"CONFIG_A": "y", "CONFIG_B": "m", "CONFIG_TYPO": "y", "CONFIG_OFF": "n"}
    actual = fragment("CONFIG_A=y\nCONFIG_B=y\n")
    assert kconfig.dropped(wanted, actual) == ["CONFIG_B=m", "CONFIG_TYPO=y"]


@pytest.mark.parametrize(
    "shape", ["CONFIG_A={}a b", "CONFIG_A=a{}b", "CONFIG_A{}a", 'CONFIG_A="{}a']
)
def test_a_line_that_would_take_days_at_a_square_cost_is_refused(shape, fragment):
    with pytest.raises(BulkheadError, match="is not an option"):
        kconfig.read([fragment(shape.format(" " * 2_000_000))])
