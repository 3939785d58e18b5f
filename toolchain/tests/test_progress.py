import itertools
import logging
from types import SimpleNamespace

import pytest

from bulkhead_toolchain import progress


@pytest.mark.parametrize(
    ("level", "lines"), [(logging.INFO, ["Work: 4 of 9", "Work: 8 of 9"]), (logging.WARNING, [])]
)
def test_a_log_gets_a_line_now_and_then(level, lines, caplog, capsys, monkeypatch):
    monkeypatch.setattr(
        progress, "time", SimpleNamespace(monotonic=itertools.count(0, 10).__next__)
    )
    with caplog.at_level(level, "bulkhead"), progress.step("Work", 9) as advance:
        for _ in range(9):
            advance()
    assert caplog.messages == lines
    assert capsys.readouterr().out == ""


def test_a_terminal_gets_a_bar_with_the_title_as_it_is(caplog, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    with caplog.at_level(logging.INFO, "bulkhead"), progress.step("[/b] Work", 2) as advance:
        advance()
    out, err = capsys.readouterr()
    assert out == ""
    assert "[/b] Work" in err
    assert "1/2" in err
