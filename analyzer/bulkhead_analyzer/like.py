"""What a policy must keep of another, to replace it in a running kernel."""

from collections.abc import Collection, Set

from bulkhead_policy import storage
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.files import StrPath
from bulkhead_policy.model import SharingClass
from bulkhead_policy.text import listed


class Like:
    """Memory carries the keys that the loaded policy gave it, so those stay."""

    def __init__(self, path: StrPath) -> None:
        self._path, self.policy = path, storage.load_for("kernel", path)
        classes = {row.name: row for row in self.policy.classes}
        self._shared = {
            (row.object, row.file): classes[row.sharing_class]
            for row in self.policy.objects
            if row.sharing_class
        }

    def _refuse(self, change: str) -> BulkheadError:
        return BulkheadError(
            f"{self._path}: {change}, which takes a reboot. Analyse without --like."
        )

    def require_same(self, fingerprint: str, compartments: Collection[str]) -> None:
        if fingerprint != self.policy.fingerprint:
            raise self._refuse("the inputs are of another build")
        if others := {row.name for row in self.policy.compartments} ^ set(compartments):
            raise self._refuse(f"the compartments would differ in {listed(sorted(others))}")

    def class_of(
        self, name: str, file: str | None, members: Set[str], is_protected: bool
    ) -> SharingClass | None:
        """Return the class that an object with these writers stays in, if it has one."""
        found = self._shared.get((name, file))
        if found and is_protected:
            raise self._refuse(f"{name} would leave {found.name}")
        if found and (new := members - set(found.members)):
            raise self._refuse(f"{min(new)} would join {found.name} to write {name}")
        return found
