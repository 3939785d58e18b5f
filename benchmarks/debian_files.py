"""Debian's programs, kernel and sources, unpacked in the cache. Installing some starts a server."""

import re
import shutil
from pathlib import Path

from bulkhead_toolchain import cache, process

_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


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


def _apt(folder: Path, kind: str, suite: str, architecture: str) -> list[str]:
    """Return an apt-get with lists of its own, from the machine's mirrors."""
    selection = ["Origin: Debian", "Identifier: Packages", "Component: main"]
    listing = process.output(
        ["apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", *selection]
    )
    mirrors = {tuple(line.replace("bookworm", suite).split()) for line in listing.splitlines()}
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "archives/partial").mkdir(parents=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(
        "".join(f"{kind} [signed-by={_KEYS}] {uri} {name} main\n" for uri, name in sorted(mirrors))
    )
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
        "State::Status": "status",
        "Cache": ".",
    }
    apt = ["apt-get", "-y", *(f"-oDir::{key}={folder / name}" for key, name in places.items())]
    apt += [f"-oAPT::Architecture={architecture}", f"-oAPT::Architectures={architecture}"]
    process.output([*apt, "update"])
    return apt


def installed(suite: str, architecture: str, *packages: str, alone: bool = False) -> Path:
    """Return a root with packages of any release, and unless `alone` with all that they need."""

    def fill(folder: Path) -> None:
        apt = _apt(folder, "deb", suite, architecture)
        verb = ["download"] if alone else ["install", "--download-only", "--no-install-recommends"]
        process.output([*apt, *verb, *packages], cwd=folder / "archives")
        for archive in sorted(folder.glob("archives/*.deb")):
            process.output(["dpkg-deb", "--extract", archive, folder / "root"])
        for name in (
            "archives",
            "lists",
            "root/usr/share/doc",
            "root/usr/share/locale",
            "root/usr/share/man",
        ):
            shutil.rmtree(folder / name, ignore_errors=True)
        if suite != "bookworm":
            (folder / "root/lib").symlink_to("usr/lib")

    return cache.folder("debian", cache.digest(suite, architecture, *packages), fill) / "root"


def source(package: str) -> Path:
    """Return a package's source with Debian's patches."""

    def fill(folder: Path) -> None:
        process.output(
            [*_apt(folder, "deb-src", "bookworm", "amd64"), "source", "--download-only", package],
            cwd=folder,
        )
        process.output(["dpkg-source", "--extract", *folder.glob("*.dsc"), "source"], cwd=folder)

    return (
        cache.folder("debian", cache.digest("source", package, _version(package)), fill) / "source"
    )


def headers(kernel: Path) -> Path:
    """Return a root with the headers of an unpacked kernel, and Kbuild's tools for this machine."""
    release = next(kernel.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")
    version, abi, *_, architecture = release.split("-")
    names = (f"linux-headers-{release}", f"linux-headers-{version}-{abi}-common")
    tools = unpacked(f"linux-kbuild-{version.rpartition('.')[0]}")

    def fill(root: Path) -> None:
        for part in (installed("bookworm", architecture, *names, alone=True), tools):
            shutil.copytree(part, root, symlinks=True, dirs_exist_ok=True)

    return cache.folder("debian", cache.digest("headers", release, str(tools)), fill)


def module(kernel: Path, sources: Path) -> Path:
    """Build a module for an unpacked kernel, as DKMS would."""
    root = headers(kernel)
    own, common = sorted(
        root.glob("usr/src/linux-headers-*"), key=lambda path: path.name.endswith("-common")
    )

    def fill(folder: Path) -> None:
        shutil.copytree(sources, folder, dirs_exist_ok=True)
        cross = ["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"] * own.name.endswith("arm64")
        compiler = f"CC={'aarch64' if cross else 'x86_64'}-linux-gnu-gcc-12"
        process.output(
            [
                "make",
                "-C",
                own,
                "-f",
                common / "Makefile",
                *cross,
                compiler,
                "KCFLAGS=-Werror",
                f"M={folder}",
                "modules",
            ]
        )

    return next(
        cache.folder("debian", cache.digest(str(root), cache.tree_digest(sources)), fill).glob(
            "*.ko"
        )
    )
