"""Progress of long steps, on stderr: a bar on a terminal, and a few plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("bulkhead")

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def step(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a step while it runs, if the `bulkhead` logger is at INFO. Yields "one more done"."""
    if not log.isEnabledFor(logging.INFO):
        yield lambda: None
    elif sys.stderr.isatty():
        with _bar(title, total) as advance:
            yield advance
    else:
        yield _lines(title, total)


def _lines(title: str, total: int | None) -> Callable[[], None]:
    done, shown = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, shown
        done += 1
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            log.info("%s: %d%s", title, done, f" of {total}" if total else "")

    return advance


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)
