"""Packages one of the kernel modules that programs can use, for DKMS to build on each kernel."""

from importlib.metadata import version
from pathlib import Path

from bulkhead_policy import files
from bulkhead_toolchain import process, scratch

SOURCES = Path(__file__).with_name("modules")
#: Each one's machine, as Debian names it, and what it does.
MODULES = {
    "pac": ("arm64", "signed return addresses on CPUs without pointer authentication"),
    "sync": ("amd64", "quick changes of protection keys for all threads of a process"),
}
_SCRIPT = "#!/bin/sh\nset -e\ncase $1 in\n{}) {} ;;\nesac\n"


def package(module: str, output: Path) -> None:
    """Write a Debian package, which also has the module loaded at boot."""
    files.check_writable(output)
    name, release, (machine, purpose) = (
        f"bulkhead-{module}",
        version("bulkhead-pks"),
        MODULES[module],
    )
    source = f"usr/src/{name}-{release}"
    contents = {
        f"{source}/{path.name}": path.read_text() for path in (SOURCES / module).iterdir()
    } | {
        f"{source}/dkms.conf": (
            f'PACKAGE_NAME="{name}"\nPACKAGE_VERSION="{release}"\nAUTOINSTALL="yes"\n'
            f'BUILT_MODULE_NAME[0]="bulkhead_{module}"\nDEST_MODULE_LOCATION[0]="/updates/dkms"\n'
        ),
        f"usr/lib/modules-load.d/{name}.conf": f"bulkhead_{module}\n",
        "DEBIAN/control": (
            f"Package: {name}-dkms\nVersion: {release}\nArchitecture: {machine}\nDepends: dkms\n"
            f"Recommends: linux-headers-{machine}\nMaintainer: root <root@localhost>\n"
            f"Section: kernel\nPriority: optional\nDescription: {purpose}\n"
        ),
        "DEBIAN/postinst": _SCRIPT.format(
            "configure", f"/usr/lib/dkms/common.postinst {name} {release}"
        ),
        "DEBIAN/prerm": _SCRIPT.format(
            "remove | upgrade", f"dkms remove {name}/{release} --all || true"
        ),
    }
    with scratch.folder() as work:
        for place, text in contents.items():
            (work / "root" / place).parent.mkdir(parents=True, exist_ok=True)
            (work / "root" / place).write_text(text)
        for path in work.rglob("*"):
            path.chmod(0o755 if path.is_dir() or path.name in ("postinst", "prerm") else 0o644)
        flags = ["--root-owner-group", "--build"]
        process.output([process.find("dpkg-deb"), *flags, work / "root", work / "made.deb"])
        files.write_bytes(output, (work / "made.deb").read_bytes())
