"""Makes Debian packages of a kernel with the monitor. The folder `debian` has their fixed parts."""

import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

from bulkhead_generators import blob
from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process, scratch

from . import initramfs, installing

STAMP = ".bulkhead-packages"

_SKELETONS = Path(__file__).with_name("debian")
_COMMON = """\
Version: @VERSION@
Architecture: amd64
Maintainer: root <root@localhost>
Section: kernel
Priority: optional
"""


def _fill(root: Path, words: dict[str, str]) -> None:
    """Add a package's own files to its folder."""
    skeleton = _SKELETONS / root.name
    for path in (path for path in skeleton.rglob("*") if path.is_file()):
        text = path.read_text() + _COMMON * (path.name == "control")
        copy = root / path.relative_to(skeleton)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(re.sub("@([A-Z]+)@", lambda found: words[found[1]], text))
    # Neither the umask nor a wheel's modes may decide who can read the machine's /usr.
    for path in (root, *root.rglob("*")):
        is_program = path.parent.name == "sbin" or path.is_dir() or path.read_bytes()[:2] == b"#!"
        path.chmod(0o755 if is_program else 0o644)


def package(build: Path, output: Path, policy_path: Path | None = None) -> list[Path]:
    """Fill `output` with the packages, and return them."""
    release = installing.release_of(build)
    if not re.fullmatch(r"[0-9][A-Za-z0-9._+-]*", release):
        raise BulkheadError(
            f"{build}: no package can be named after the release {release!r}. "
            "Keep CONFIG_LOCALVERSION to letters, digits and . _ + -"
        )
    with files.replace_folder(output, STAMP) as draft, scratch.folder() as work:
        policy = work / "bulkhead-policy/usr/lib/bulkhead" / release / "policy.blob"
        installing.write_blob(build, policy_path, policy)
        installing.copy_kernel(build, work / "linux-image/boot")
        # With dpkg, Debian 12's kernel packages must agree that modules are below /lib.
        installing.copy_modules(build, work / "linux-modules")
        (work / "bulkheadctl/usr/sbin").mkdir(parents=True)
        shutil.copy(build / initramfs.CTL, work / "bulkheadctl/usr/sbin")
        words = {
            "RELEASE": release,
            "NAME": release.lower().replace("_", "-"),
            # So each set is an upgrade of the one before.
            "VERSION": datetime.now(UTC).strftime("%Y%m%d.%H%M%S"),
            "FINGERPRINT": blob.fingerprint(policy.read_bytes())[:16],
        }
        for root in sorted(work.iterdir()):
            _fill(root, words)
            flags = ["--root-owner-group", "-Zzstd", "--build"]
            process.output([process.find("dpkg-deb"), *flags, root, work])
        # dpkg-deb has temporary files too, and would not say which of two disks is full.
        for made in work.glob("*.deb"):
            shutil.copyfile(made, draft / made.name)
        (draft / STAMP).touch()
    return sorted(output.glob("*.deb"))
