"""Records among the other lines of `dmesg` and `journalctl`."""

import pytest

import sample_policy
from bulkhead_policy import audit
from bulkhead_policy.errors import BulkheadError

POLICY = sample_policy.sample()
RECORD = '{"kind": "call", "compartment": "core", "object": "f"}'


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "[   12.345678] ",
        "<5>[ 1.0][  T12] ",
        "[Thu Dec 31 04:00:00 2026] ",
        "Dec  1 04:00:00 host kernel: ",
        "2026-12-31T04:00:00+0000 host kernel: ",
        "[   12.345678] host kernel: ",
    ],
)
def test_records_are_taken_and_the_rest_is_skipped(prefix, tmp_path):
    lines = ["-- Boot 1 --", f"{prefix}bulkhead: loaded", f"{prefix}bulkhead: {RECORD}"]
    lines += [f"{prefix}e1000: up", f"Dec  1 04:00:00 host app[1]: x kernel: bulkhead: {RECORD}"]
    (tmp_path / "log").write_text("\ufeff" + "\r\n".join(lines))
    assert audit.load(POLICY, tmp_path / "log") == [audit.parse(POLICY, RECORD)]
    assert audit.parse(POLICY, lines[2]) == audit.parse(POLICY, RECORD)


def test_a_file_with_no_line_of_the_monitors_is_not_an_empty_log(tmp_path):
    (tmp_path / "log").write_text("[    0.000000] Linux version 6.12\n")
    with pytest.raises(BulkheadError, match="log:1: not a line of an audit log"):
        audit.load(POLICY, tmp_path / "log")


def test_a_name_that_no_kernel_has_is_refused():
    with pytest.raises(BulkheadError, match="a name is longer than 1,024"):
        audit.parse(POLICY, RECORD.replace('"f"', f'"f{".1" * 512}"'))
