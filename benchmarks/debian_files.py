"""Debian's programs, kernel and sources, unpacked in the cache. Installing some starts a server."""

import re
from pathlib import Path

from bulkhead_toolchain import cache, process

_LISTS = Path("/etc/apt")


def _version(package: str) -> str:
    policy = process.output(["env", "LC_ALL=C", "apt-cache", "policy", package])
    found = re.search(r"Candidate: (\d\S*)", policy)
    assert found, f"apt knows no {package}. Run `apt-get update`."
    return found[1]


def unpacked(*packages: str) -> Path:
    """Return a root with the files of some packages."""

    def fill(root: Path) -> None:
        process.output(["apt-get", "download", *packages], cwd=root)
        for archive in root.glob("*.deb"):
            process.output(["dpkg-deb", "--extract", archive, root])
            archive.unlink()

    return cache.folder("debian", cache.digest(*packages, *map(_version, packages)), fill)


def kernel() -> Path:
    """Return Debian's own kernel for virtual machines."""
    needs = process.output(["apt-cache", "depends", "linux-image-cloud-amd64"])
    return unpacked(re.findall(r"linux-image-\d\S+", needs)[0])


def source(package: str, binary: str = "") -> Path:
    """Return a package's source with Debian's patches. The machine's own lists stay as they are."""

    def fill(folder: Path) -> None:
        for name in ("parts", "lists/partial"):
            (folder / name).mkdir(parents=True)
        for path in (*_LISTS.glob("sources.list"), *_LISTS.glob("sources.list.d/debian*")):
            text = re.sub(r"(?m)^(Types: )?deb(?=\s)", r"\1deb-src", path.read_text())
            (folder / "parts" / path.name).write_text(text)
        places = {
            "Etc::SourceParts": "parts",
            "Etc::SourceList": "none",
            "State::Lists": "lists",
            "Cache": ".",
        }
        apt = ["apt-get", *(f"-oDir::{key}={folder / name}" for key, name in places.items())]
        process.output([*apt, "update"])
        process.output([*apt, "source", "--download-only", package], cwd=folder)
        process.output(["dpkg-source", "--extract", *folder.glob("*.dsc"), "source"], cwd=folder)

    return (
        cache.folder("debian", cache.digest("source", package, _version(binary or package)), fill)
        / "source"
    )
