"""Counts the files that Kbuild compiles, out of those that a dry run says it will.

The dry run takes about 6 CPU seconds for the demo. If it fails, as with a Kbuild older than Linux
6.1, the count has no total. A generated source that has changed adds to the total in its turn.
"""

import re
from collections.abc import Callable

from bulkhead_toolchain.progress import Step

#: What Kbuild prints for an object, and how a dry run shows the command that would print it.
_OBJECT = r"  (?:CC|AS|RUSTC) +(?:\[M\] +)?([^\s']+\.o)"
_STARTED, PLANNED = re.compile(rf"{_OBJECT}$"), re.compile(rf"echo '{_OBJECT}'")
#: What is compiled before the walk through the folders, or after it, and so is in no dry run.
_OUTSIDE_THE_WALK = re.compile(
    r"(scripts|tools|arch/\w+/boot)/|\.|init/version-timestamp\.o|.*(\.mod|/\.module-common)\.o$"
)


class CompiledFiles:
    """Follows Kbuild's output. `dry_run` returns the objects to come, or None if it fails.

    Unless `plan` is called before, the dry run waits for the first object. By then the generated
    headers are up to date, and a build with nothing to compile never pays for it.
    """

    def __init__(self, step: Step, objects: str, dry_run: Callable[[], set[str] | None]) -> None:
        self._step, self._objects, self._dry_run = step, objects, dry_run
        self._planned: set[str] | None = None
        self._needs_plan = step.is_shown

    def plan(self) -> None:
        """Find the total, once, and only if anyone sees it."""
        if self._needs_plan:
            self._needs_plan = False
            self._planned = self._dry_run()
            # Beside a running build, it may have met a half-written list of headers.
            if self._planned is None:
                self._planned = self._dry_run()

    def on_line(self, line: str) -> None:
        match = _STARTED.match(line)
        if not match or _OUTSIDE_THE_WALK.match(match[1].removeprefix(f"{self._objects}/")):
            return
        self.plan()
        if self._planned is not None:
            # What was finished before the dry run came to it is not in the plan.
            self._planned.add(match[1])
            self._step.total = len(self._planned)
        self._step()
