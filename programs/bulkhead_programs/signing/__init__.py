"""What an arm64 program needs to have its returns signed, on a CPU that cannot do that itself."""

import platform
import shlex
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.model import Policy, Returns
from bulkhead_toolchain import cache, limits, llvm, process

from .. import copies, dkms, launching, linked

SOURCE, AUDITOR = Path(__file__).with_name("loader"), "libbulkhead-pac.so"
PROMISES = {
    "trap": "the CPU signs returns if it can, and otherwise the module bulkhead_pac",
    "core": "this is the weaker signer: whoever can write a mailbox gets signatures",
}

_FLAGS = (
    *("--target=aarch64-linux-gnu", "-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wno-parentheses"),
    *("-ffreestanding", "-nostdlib", "-fPIC", "-shared", "-fvisibility=hidden", "-fuse-ld=lld"),
    *("-fno-omit-frame-pointer", "-mgeneral-regs-only", "-Wl,-z,defs"),
)
_NO_MODULE = (
    "this CPU has no pointer authentication, and the module bulkhead_pac is not loaded. Run "
    "`bulkhead module pac -o pac.deb`, and as root "
    "`apt install ./pac.deb && modprobe bulkhead_pac`."
)
#: The C library's start-up files have no unwinding data, and at most so many such instructions.
_IN_START_FILES = 16
_ELF64_AARCH64 = (b"\x7fELF\2\1", b"\xb7\0")


def is_for_arm(program: Path) -> bool:
    """A script is for this machine."""
    with program.open("rb") as stream:
        header = stream.read(20)
    return (
        (header[:6], header[18:]) == _ELF64_AARCH64
        if header[:4] == b"\x7fELF"
        else platform.machine() == "aarch64"
    )


def returns_of(policy: Policy) -> Returns:
    if policy.groups or not policy.returns:
        raise BulkheadError(
            "For arm64, a policy has [returns] and no [[group]]. Derive one that does."
        )
    return policy.returns


def auditor() -> Path:
    """Return the library that patches files as the loader maps them."""
    interface, toolchain = dkms.SOURCES / "pac", llvm.find()

    def fill(folder: Path) -> None:
        words = [*_FLAGS, "-I", interface, *sorted(SOURCE.glob("*.[cS]")), "-o", folder / AUDITOR]
        process.logged(
            [toolchain.tool("clang"), *map(str, words)], folder / "log", f"Building {AUDITOR}"
        )

    key = cache.digest(
        cache.tree_digest(SOURCE), cache.tree_digest(interface, "*.h"), toolchain.version, *_FLAGS
    )
    return cache.folder("native", key, fill, AUDITOR) / AUDITOR


def _copy(program: Path) -> Path | None:
    """Return a rewritten one if the auditor would not do: it needs a loader, and unwinding data."""
    limits.check_room_for_numpy()
    from bulkhead_rewriter import container, pac

    def write(draft: Path) -> None:
        data, file = container.read(program), linked.read(program)
        with container.named(program):
            outcome, undescribed = pac.rewrite(str(program), data), pac.undescribed(data)
        if not outcome.findings:
            raise BulkheadError(
                f"{program}: signs no return, so nothing of it would be protected. "
                "Build it with `bulkhead cc --policy`, or with -mbranch-protection=pac-ret."
            )
        needs_none = file and file.loader and undescribed <= _IN_START_FILES
        draft.write_bytes(b"" if needs_none else outcome.data)

    return copies.kept(write, cache.file_digest(program), Path(__file__).read_bytes())


def prepare(policy: Policy, signer: str, program: Path) -> launching.Folder:
    returns_of(policy)
    with program.open("rb") as stream:
        copy = _copy(program) if stream.read(4) == b"\x7fELF" else None
    contents = {AUDITOR: auditor()}
    steps = [
        f"[ -d /sys/module/bulkhead_pac ] || refuse {shlex.quote(_NO_MODULE)}",
        *launching.exports({"BULKHEAD_SIGNER": signer}),
        launching.prepending("LD_AUDIT", f"$BULKHEAD_FOLDER/{AUDITOR}"),
    ]
    if copy:
        if signer == "core":
            raise BulkheadError(
                f"{program}: is static or has no unwinding data. Use --signer trap."
            )
        contents[name := f"programs/{program.name}"] = copy
        steps.append(f'shift && set -- "$BULKHEAD_FOLDER"/{shlex.quote(name)} "$@"')
    elif program.stat().st_mode & 0o6000:
        raise BulkheadError(f"{program}: is set-user-ID, and would not be patched. Use `rewrite`.")
    return launching.Folder(
        contents, ["if ! grep -qw paca /proc/cpuinfo; then", *(f"\t{step}" for step in steps), "fi"]
    )
