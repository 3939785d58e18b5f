"""What the monitor needs of a kernel's version and configuration."""

import re
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Backend
from bulkhead_toolchain import progress

from . import kconfig
from .kbuild import Kbuild

#: Has a folder for each version of Linux.
VERSIONS = Path(__file__).with_name("linux")
#: Has one for each back end.
BACKENDS = Path(__file__).with_name("keys")
_KCONFIG = Path(__file__).with_name("monitor") / "security/bulkhead/Kconfig"


def version_folder(tree: Path) -> Path:
    """Return the monitor's files for the version of Linux in `tree`."""
    numbers = re.findall(r"^(?:VERSION|PATCHLEVEL) = (\d+)", (tree / "Makefile").read_text(), re.M)
    version = ".".join(numbers)
    known = sorted((folder.name for folder in VERSIONS.iterdir()), key=len)
    if version not in known:
        raise BulkheadError(f"the monitor is for Linux {' and '.join(known)}, and not {version}.")
    return VERSIONS / version


def backend_of(build: Path) -> Backend:
    """Return the back end that a Kbuild folder with the monitor was built for."""
    return "pku" if kconfig.read([build / ".config"]).get("CONFIG_BULKHEAD_PKU") == "y" else "pks"


def _unmet(kbuild: Kbuild, backend: Backend) -> list[str]:
    """Each option that Kconfig files of the monitor name has a prompt, so a fragment can set it."""
    options = kconfig.read([kbuild.objects / ".config"])
    folders = (_KCONFIG.parent, version_folder(kbuild.tree), BACKENDS / backend)
    text = "".join((folder / "Kconfig").read_text() for folder in folders)
    terms = re.findall(r"(!?)(\w+)", " ".join(re.findall(r"depends on (.*)", text)))
    wanted = {f"CONFIG_{name}": "n" if negated else "y" for negated, name in terms}
    del wanted["CONFIG_BULKHEAD_PORT"], wanted["CONFIG_BULKHEAD_KEYS"]
    return [f"{name}={value}" for name, value in wanted.items() if options.get(name, "n") != value]


def require(kbuild: Kbuild, backend: Backend = "pks") -> None:
    """Refuse a configured kernel that cannot have the monitor."""
    patched = [folder.name for folder in (BACKENDS / backend).iterdir() if folder.is_dir()]
    if patched and version_folder(kbuild.tree).name not in patched:
        raise BulkheadError(f"the back end {backend} is for Linux {' and '.join(patched)} only.")
    if unmet := _unmet(kbuild, backend):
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
