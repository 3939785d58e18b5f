import itertools
import logging
from types import SimpleNamespace

import pytest

from bulkhead_toolchain import progress


@pytest.fixture
def logged(caplog, monkeypatch):
    """Returns the lines of a step that does `count` things, one every `pace` seconds."""

    def run(total, count, pace, level=logging.INFO):
        clock = SimpleNamespace(monotonic=itertools.count(0, pace).__next__)
        monkeypatch.setattr(progress, "time", clock)
        with caplog.at_level(level, "bulkhead"), progress.step("Work", total) as advance:
            for _ in range(count):
                advance()
        return [line.removeprefix("Work: ") for line in caplog.messages]

    return run


@pytest.mark.parametrize(
    ("work", "lines"),
    [
        (
            (10, 10, 10),
            ["4 of 10, about 1 min left", "8 of 10, under 1 min left", "10 of 10, finishing"],
        ),
        ((1204, 4, 10), ["4 of 1,204, about 3 h 20 min left"]),
        ((5, 2, 120), ["1 of 5", "2 of 5, about 6 min left"]),
        ((None, 9, 10), ["4", "8"]),
        ((9, 9, 1), []),
        ((9, 9, 10, logging.WARNING), []),
    ],
)
def test_a_log_gets_a_line_now_and_then(work, lines, logged, capsys):
    assert logged(*work) == lines
    assert capsys.readouterr().out == ""


def test_a_terminal_gets_a_bar_with_the_title_as_it_is(caplog, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        progress, "time", SimpleNamespace(monotonic=itertools.count(0, 60).__next__)
    )
    with caplog.at_level(logging.INFO, "bulkhead"), progress.step("[/b] Work") as advance:
        advance()
        advance.total = 7
        advance()
    out, err = capsys.readouterr()
    assert out == ""
    assert "[/b] Work" in err
    assert "2 of 7, about 5 min left" in err
