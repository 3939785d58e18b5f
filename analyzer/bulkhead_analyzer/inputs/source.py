"""One file for the extractor, and where it belongs."""

from dataclasses import dataclass, field
from pathlib import Path

from bulkhead_policy import names
from bulkhead_policy.model import CORE

#: The label of the kernel's image, whatever its file is called.
IMAGE = "vmlinux"
#: Linux has a module that is called `core`, which must not be taken for the core.
NAMESAKE = f"{CORE}.ko"


def module_name(spelled: str) -> str:
    """Return the name that a loadable module has here."""
    name = names.module_name(spelled)
    return NAMESAKE if name == CORE else name


@dataclass(frozen=True)
class Source:
    path: Path
    #: An ELF object rather than IR: a `.ko`, or what an assembly file was built into.
    is_object: bool
    #: The module that it is linked into, or `core`.
    module: str
    compartment: str
    #: How a policy names an object: by its assembly source, or by the `.ko`. Never a full path.
    label: str
    #: How messages name it.
    shown: str
    #: Folders that source paths are relative to.
    roots: tuple[str, ...] = ()
    #: Also extract what matters only outside the core, which costs time.
    detailed: bool = True
    #: Given by itself, and so perhaps not straight from clang. Only such IR is verified.
    is_loose: bool = False

    @property
    def is_module(self) -> bool:
        """Whether it is a whole linked module."""
        return self.is_object and self.label.endswith(".ko")

    @property
    def is_image(self) -> bool:
        """Whether it is the whole linked kernel."""
        return self.is_object and self.label == IMAGE


@dataclass(frozen=True)
class Inputs:
    sources: list[Source]
    #: The kernel release, where it is known.
    release: str | None = None
    #: The module that exports each symbol, for those that no source may define.
    exporters: dict[str, str] = field(default_factory=dict)
    #: The modules that each module needs, beyond those that it names itself.
    depends: dict[str, list[str]] = field(default_factory=dict)
