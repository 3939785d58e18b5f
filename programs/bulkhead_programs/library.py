"""Builds libbulkhead and what goes with it on first use."""

from importlib.metadata import version
from pathlib import Path

from bulkhead_policy import files
from bulkhead_toolchain import cache, llvm, process, progress

SOURCE = Path(__file__).with_name("runtime")
NAME, GUARDS = "libbulkhead.so.0", "guards.o"
#: What `run` preloads for each kind of object in unchanged code.
TAKEOVERS = {"keys": "libbulkhead-openssl.so", "code": "libbulkhead-jit.so"}

_FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Wno-parentheses")
_SHARED = ("-fPIC", "-shared", "-ftls-model=initial-exec", "-Wl,-z,now,-z,defs,-z,nodelete")
_DESCRIPTION = """prefix=${{pcfiledir}}/../..

Name: bulkhead
Description: Protected groups of memory
Version: {}
Cflags: -I${{prefix}}/include
Libs: -L${{prefix}}/lib -lbulkhead
"""


def _compile(folder: Path) -> None:
    progress.log.info("Building libbulkhead (once)")
    clang: list[str | Path] = [llvm.find().tool("clang"), *_FLAGS]
    # It comes with GCC, among headers that clang does not look at.
    backtrace = Path(process.output([*clang, "-print-file-name=libbacktrace.a"]).strip())
    sources = sorted({*SOURCE.glob("*.[cS]"), *SOURCE.glob("smap/*.[cS]")} - {SOURCE / "guards.S"})
    own: list[str | Path] = ["-fvisibility=hidden", "-idirafter", backtrace.with_name("include")]
    linking = [f"-Wl,-soname,{NAME},--exclude-libs,ALL,-Bsymbolic-functions"]
    beside: list[str | Path] = [folder / NAME, "-Wl,-rpath,$ORIGIN"]
    commands: dict[str, list[str | Path]] = {
        NAME: [*_SHARED, *own, *linking, *sources, backtrace],
        GUARDS: ["-c", SOURCE / "guards.S"],
        TAKEOVERS["keys"]: [*_SHARED, SOURCE / "takeovers/openssl.c", *beside],
        TAKEOVERS["code"]: [*_SHARED, SOURCE / "takeovers/jit.c", *beside],
    }
    for name, words in commands.items():
        process.logged([*clang, *words, "-o", folder / name], folder / "log", f"Building {name}")


def _key() -> str:
    return cache.digest(cache.tree_digest(SOURCE), llvm.find().version, *_FLAGS, *_SHARED)


def state() -> cache.State:
    """Say whether `build` would return at once, or why not."""
    return cache.state("native", _key(), NAME)


def build() -> Path:
    """Return the folder that has the files named above."""
    return cache.folder("native", _key(), _compile, NAME)


def install(prefix: Path) -> None:
    """Put the library, its header and its pkg-config file below a prefix such as /usr/local."""
    built = build()
    contents = {
        f"lib/{NAME}": (built / NAME).read_bytes(),
        "include/bulkhead.h": (SOURCE / "bulkhead.h").read_bytes(),
        "lib/pkgconfig/bulkhead.pc": _DESCRIPTION.format(version("bulkhead-pks")).encode(),
    }
    try:
        for name, content in contents.items():
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            files.write_bytes(prefix / name, content)
        (prefix / "lib/libbulkhead.so").unlink(missing_ok=True)
        (prefix / "lib/libbulkhead.so").symlink_to(NAME)
    except OSError as error:
        raise files.cannot_write(prefix, error) from error
