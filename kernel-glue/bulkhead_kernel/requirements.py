"""What the monitor needs of a kernel's version and configuration."""

import re
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Backend, Returns
from bulkhead_toolchain import progress

from . import kconfig, returns
from .kbuild import Kbuild

#: Has a folder for each version of Linux.
VERSIONS = Path(__file__).with_name("linux")
#: Has one for each back end.
BACKENDS = Path(__file__).with_name("keys")
_KCONFIG = Path(__file__).with_name("monitor") / "security/bulkhead/Kconfig"
_REMEDY = "Set that in a --config fragment, for the plain build too."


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


def _require_patches(kbuild: Kbuild, folder: Path, what: str) -> None:
    patched = sorted({patch.parent.name for patch in folder.glob("*/*.patch")})
    if patched and version_folder(kbuild.tree).name not in patched:
        raise BulkheadError(f"{what} is for Linux {' and '.join(patched)} only.")


def _require_for_returns(kbuild: Kbuild, guarded: Returns) -> None:
    _require_patches(kbuild, returns.FOLDER, "[returns]")
    options = kconfig.read([kbuild.objects / ".config"])
    # These change the core's stacked return addresses.
    against = ["KPROBES", "FUNCTION_GRAPH_TRACER"] if guarded.core else []
    if unmet := [f"CONFIG_{name}=n" for name in against if options.get(f"CONFIG_{name}") == "y"]:
        raise BulkheadError(f"the policy's [returns] needs {', '.join(unmet)}. {_REMEDY}")


def require(kbuild: Kbuild, backend: Backend = "pks", guarded: Returns | None = None) -> None:
    """Refuse a configured kernel that cannot have the monitor."""
    _require_patches(kbuild, BACKENDS / backend, f"the back end {backend}")
    if unmet := _unmet(kbuild, backend):
        raise BulkheadError(
            f"this configuration cannot have the monitor, which needs {', '.join(unmet)}. {_REMEDY}"
        )
    if guarded:
        _require_for_returns(kbuild, guarded)


def warn(kbuild: Kbuild) -> None:
    """The same for a plain build, which may be only for the analysis."""
    try:
        require(kbuild)
    except BulkheadError as error:
        progress.log.warning("`--policy` will be refused: %s", error)
