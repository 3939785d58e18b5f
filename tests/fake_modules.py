"""Builds a few lines of C into what looks like a module or a kernel image."""

import struct
import subprocess

import pytest

RELEASE = "6.1.0-test"
COMPILERS = ("gcc", pytest.param("clang-19", marks=pytest.mark.slow))

_FLAGS = "-O2 -fno-pic -mcmodel=kernel -fno-stack-protector -fcf-protection=none -w"
_FLAGS += " -fno-asynchronous-unwind-tables -fno-builtin"
_HARDENING = {
    "gcc": "-mindirect-branch=thunk-extern -mindirect-branch-register -mrecord-mcount",
    "clang-19": "-mretpoline-external-thunk",
}
_PRELUDE = r"""
#define EXPORT(s) asm(".pushsection __ksymtab_strings, \"a\"; 1: .asciz \"" #s "\"; .popsection;" \
    ".pushsection __ksymtab, \"a\"; .long " #s " - ., 1b - ., 0; .popsection")
#define INIT(f) int init_module(void) __attribute__((alias(#f))); \
    __attribute__((section(".gnu.linkonce.this_module"))) void *__this_module = init_module
"""


def _run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


class Modules:
    """Each keyword names a module and gives its C, or a list with that of each of its files."""

    def __init__(self, folder, shared=""):
        self.folder, self.shared = folder / "modules", shared
        self.kernel = folder / "vmlinux"
        self.folder.mkdir(exist_ok=True)

    def _compile(self, command, text, output):
        source = f"{_PRELUDE}{self.shared}\n{text}".encode()
        _run(*command.split(), *_FLAGS.split(), "-xc", "-c", "-", "-o", output, input=source)
        return output

    def _add_btf(self, path, *options):
        types = path.with_suffix(".btf")
        _run("pahole", f"--btf_encode_detached={types}", *options, path)
        _run("objcopy", "--strip-debug", f"--add-section=.BTF={types}", path)

    def __call__(
        self,
        compiler="gcc",
        types=None,
        hardened=True,
        stripped=False,
        release=RELEASE,
        depends="",
        **sources,
    ):
        """Return the paths. `types` is `dwarf`, `btf`, or `split` for BTF on top of `image`'s."""
        command = compiler + " -g" * bool(types)
        if hardened:
            command += f" {_HARDENING[compiler]} -mfunction-return=thunk-extern -pg -mfentry"
        paths = []
        for name, texts in sources.items():
            info = rf"name={name}\0vermagic={release} SMP\0depends={depends}"
            info += r"\0retpoline=Y" * hardened
            files = [texts] if isinstance(texts, str) else [*texts]
            files[0] += (
                rf'asm(".pushsection .modinfo, \"a\"; .asciz \"{info}\"; .popsection");'.replace(
                    r"\0", r"\\0"
                )
            )
            parts = [self._compile(command, t, self.folder / f"{n}.o") for n, t in enumerate(files)]
            paths.append(path := self.folder / f"{name}.ko")
            _run("ld", "-r", "-z", "noexecstack", *parts, "-o", path)
            if types in ("btf", "split"):
                self._add_btf(path, *[f"--btf_base={self.kernel}"] * (types == "split"))
            if types == "distilled":
                self._add_btf(path, f"--btf_base={self.kernel}")
                base = self.folder / "base"
                _run("objcopy", f"--dump-section=.BTF={base}", self.kernel, self.folder / "copy")
                _run("objcopy", f"--add-section=.BTF.base={base}", path)
            if stripped:
                _run("strip", "--strip-unneeded", path)
        return paths

    def image(self, text, packer=None):
        """Return a `vmlinux` with BTF, or a `vmlinuz` that the command `packer` compressed."""
        banner = f'const char banner[] = "Linux version {RELEASE} (test)";'
        part = self._compile("gcc -g", text + banner, self.folder / "0.o")
        _run("ld", "-Ttext=0xffffffff81000000", "-e0", "-z", "noexecstack", part, "-o", self.kernel)
        self._add_btf(self.kernel)
        if not packer:
            return self.kernel
        content = self.kernel.read_bytes()
        payload = _run(packer, "-c", input=content) + struct.pack("<I", len(content))
        setup = bytearray(1024)
        setup[0x1F1], setup[0x202:0x206] = 1, b"HdrS"
        struct.pack_into("<II", setup, 0x248, 16, len(payload))
        (path := self.kernel.with_name("vmlinuz-6.1")).write_bytes(setup + bytes(16) + payload)
        return path


def gates(policy, **wanted):
    """Return the gates with these values, each as `source>target:function kind`."""
    rows = (g for g in policy.query("gates") if all(g[key] == wanted[key] for key in wanted))
    return sorted(f"{g['source']}>{g['target']}:{g['function']} {g['kind']}" for g in rows)


def entries(policy, module):
    """Return the functions of a module that have a gate."""
    return {gate["function"] for gate in policy.query("gates", target=module)}
