"""What the monitor needs of a kernel's version and configuration."""

import re
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import progress

from . import kconfig
from .kbuild import Kbuild

#: Has a folder for each version of Linux.
VERSIONS = Path(__file__).with_name("linux")
_KCONFIG = Path(__file__).with_name("monitor") / "security/bulkhead/Kconfig"


def version_folder(tree: Path) -> Path:
    """Return the monitor's files for the version of Linux in `tree`."""
    numbers = re.findall(r"^(?:VERSION|PATCHLEVEL) = (\d+)", (tree / "Makefile").read_text(), re.M)
    version = ".".join(numbers)
    known = sorted((folder.name for folder in VERSIONS.iterdir()), key=len)
    if version not in known:
        raise BulkheadError(f"the monitor is for Linux {' and '.join(known)}, and not {version}.")
    return VERSIONS / version


def _unmet(kbuild: Kbuild) -> list[str]:
    """Each option that Kconfig files of the monitor name has a prompt, so a fragment can set it."""
    options = kconfig.read([kbuild.objects / ".config"])
    text = _KCONFIG.read_text() + (version_folder(kbuild.tree) / "Kconfig").read_text()
    terms = re.findall(r"(!?)(\w+)", " ".join(re.findall(r"depends on (.*)", text)))
    wanted = {f"CONFIG_{name}": "n" if negated else "y" for negated, name in terms}
    del wanted["CONFIG_BULKHEAD_PORT"]
    return [f"{name}={value}" for name, value in wanted.items() if options.get(name, "n") != value]


def require(kbuild: Kbuild) -> None:
    """Refuse a configured kernel that cannot have the monitor."""
    if unmet := _unmet(kbuild):
        raise BulkheadError(
            f"this configuration cannot have the monitor, which needs {', '.join(unmet)}. "
            "Set that in a --config fragment, for the plain build too."
        )


def warn(kbuild: Kbuild) -> None:
    """The same for a plain build, which may be only for the analysis."""
    try:
        require(kbuild)
    except BulkheadError as error:
        progress.log.warning("`--policy` will be refused: %s", error)
