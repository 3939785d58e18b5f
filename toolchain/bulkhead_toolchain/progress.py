"""Progress of long steps, on stderr: a bar on a terminal, and a few plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("bulkhead")

_SECONDS_BETWEEN_LINES = 30
#: The pace of a shorter time says too little about the rest.
_SECONDS_BEFORE_ESTIMATE = 10


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"about {hours} h {minutes} min"
    return f"about {minutes} min" if seconds >= 60 else "under 1 min"


class Step:
    """Call it to say "one more done". `total` may be set or changed while it runs."""

    def __init__(self, total: int | None, show: Callable[["Step"], None] | None) -> None:
        self.done, self.total = 0, total
        self.is_shown = show is not None
        #: When the last one was done.
        self.now = self._first = 0.0
        self._show = show

    def __call__(self) -> None:
        self.done += 1
        self.now = time.monotonic()
        if self.done == 1:
            self._first = self.now
        if self._show:
            self._show(self)

    def __str__(self) -> str:
        """The time left is at the pace since the first one, as preparing for that comes once."""
        if not self.total:
            return f"{self.done:,}"
        count, spent = f"{self.done:,} of {self.total:,}", self.now - self._first
        if self.done >= self.total:
            return f"{count}, finishing"
        if spent < _SECONDS_BEFORE_ESTIMATE:
            return count
        return f"{count}, {_duration(spent / (self.done - 1) * (self.total - self.done))} left"


@contextmanager
def step(title: str, total: int | None = None) -> Iterator[Step]:
    """Show a step while it runs, if the `bulkhead` logger is at INFO."""
    if not log.isEnabledFor(logging.INFO):
        yield Step(total, None)
    elif sys.stderr.isatty():
        with _bar(title, total) as show:
            yield Step(total, show)
    else:
        yield Step(total, _lines(title))


def _lines(title: str) -> Callable[[Step], None]:
    shown, is_unfinished = time.monotonic(), False

    def show(state: Step) -> None:
        nonlocal shown, is_unfinished
        is_last = state.done == state.total
        if state.now - shown > _SECONDS_BETWEEN_LINES or (is_last and is_unfinished):
            shown, is_unfinished = state.now, not is_last
            log.info("%s: %s", title, str(state))

    return show


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[Step], None]]:
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[state]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(title, total=total, state="")

        def show(state: Step) -> None:
            # A full bar would stop the clock, though the step goes on.
            done = min(state.done, state.total - 0.01) if state.total else state.done
            bar.update(task, completed=done, total=state.total, state=str(state))

        yield show
