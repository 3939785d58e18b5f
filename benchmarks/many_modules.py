"""Makes the IR of a kernel with many in-tree modules, without generating code or linking it.

Kbuild runs with a rule that only notes each C file's command. The files of the core and of the
chosen modules then go through clang's front end. The work is cached, and can be resumed.
"""

import itertools
import random
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bulkhead_analyzer.inputs import capture_folder, commands
from bulkhead_analyzer.inputs.compiling import Compiling, compiler_version
from bulkhead_analyzer.inputs.source import Inputs, Source, module_name
from bulkhead_kernel import build, kconfig, source
from bulkhead_kernel.kbuild import Kbuild
from bulkhead_policy.model import CORE
from bulkhead_toolchain import cache, llvm, process, progress

TARBALL = Path("/usr/src/linux-source-6.1.tar.xz")
CONFIGS = [Path(__file__).parents[1] / f"configs/{name}.config" for name in ("demo", "subsystems")]
SUBSYSTEMS = (
    *("block", "crypto", "fs", "sound/core", "sound/drivers", "sound/pci", "sound/usb"),
    *(f"net/{name}" for name in ("bridge", "can", "ipv4", "ipv6", "netfilter", "sched")),
    *(
        f"drivers/{name}"
        for name in (
            *("ata", "block", "char", "dma", "gpio", "hid", "hwmon", "i2c", "iio", "input"),
            *("leds", "md", "mmc", "mtd", "net/can", "net/phy", "net/usb", "nvme", "power"),
            *("regulator", "rtc", "scsi", "spi", "tty", "usb", "virtio", "w1", "watchdog"),
        )
    ),
)
#: In bytes of C. A larger module comes in only if another needs it.
LARGEST_DRAWN = 40_000

_TRISTATE = re.compile(r"^(?:menu)?config (\w+)\n(?:[ \t]+\S.*\n)*?[ \t]+tristate\b", re.MULTILINE)
_EXPORT = re.compile(rb"^EXPORT_\w*SYMBOL\w*\(\s*(\w+)", re.MULTILINE)
# The rest of the build reads these objects.
_NEEDED = "scripts/% arch/x86/realmode/rm/% %/vdso/vclock_gettime.o %/vdso/vgetcpu.o"
_ONLY_NOTING = (
    f"rule_cc_o_c=$(if $(filter {_NEEDED},$@),$(call cmd_and_fixdep,cc_o_c),"
    "@printf %s '$(call escsq,$(CC) $(c_flags) -c -o $@ $<)' >$@)",
    "rule_ld_multi_m=@touch $@",
    "KBUILD_MODULES=1",
)


@dataclass(frozen=True)
class Member:
    """One object of the core or of a module."""

    path: Path
    #: Empty for assembly, which Kbuild has built.
    command: Sequence[str]

    @staticmethod
    def read(path: Path) -> "Member":
        content = path.read_bytes()
        return Member(path, [] if content.startswith(b"\x7fELF") else shlex.split(content.decode()))


@dataclass(frozen=True)
class Module:
    name: str
    subsystem: str | None
    members: Sequence[Member]


class Kernel:
    def __init__(self, jobs: int) -> None:
        identity = cache.file_digest(TARBALL)
        self._jobs, self._tree = jobs, source.unpack(TARBALL, identity)
        options = dict.fromkeys(self._tristates(), "m") | kconfig.read(CONFIGS)
        key = cache.digest(identity, kconfig.render(options), llvm.find().version)
        self._folder = cache.root() / "many-modules" / key
        self._objects = self._folder / "objects"
        with cache.lock(self._folder):
            if not (self._folder / "noted").exists():
                self._objects.mkdir(parents=True, exist_ok=True)
                kbuild = Kbuild(self._tree, self._objects, build.capture_pass())
                # Most of these options lack a dependency, which needs no warning.
                progress.log.disabled = True
                kbuild.configure(options)
                progress.log.disabled = False
                kbuild.make("Noting commands", *_ONLY_NOTING, ".")
                (self._folder / "noted").touch()

    def _tristates(self) -> list[str]:
        found = (path for name in SUBSYSTEMS for path in (self._tree / name).rglob("Kconfig*"))
        texts = (path.read_text(errors="replace") for path in sorted(found))
        return [f"CONFIG_{name}" for text in texts for name in _TRISTATE.findall(text)]

    def _members(self, listing: str) -> list[Member]:
        return [Member.read(self._objects / name) for name in dict.fromkeys(listing.split())]

    @cached_property
    def _core(self) -> Module:
        ar, archives = (
            llvm.find().tool("llvm-ar"),
            ("built-in.a", "lib/lib.a", "arch/x86/lib/lib.a"),
        )
        listings = (process.output([ar, "t", name], cwd=self._objects) for name in archives)
        return Module(CORE, None, self._members("".join(listings)))

    @cached_property
    def _modules(self) -> list[Module]:
        return [
            Module(
                module_name(Path(entry).stem),
                next((name for name in SUBSYSTEMS if entry.startswith(f"{name}/")), None),
                self._members((self._objects / entry).with_suffix(".mod").read_text()),
            )
            for entry in dict.fromkeys((self._objects / "modules.order").read_text().split())
        ]

    def _text(self, module: Module) -> bytes:
        paths = (self._objects / member.command[-1] for member in module.members if member.command)
        return b"".join(path.read_bytes() for path in paths)

    def _drawn(self) -> Iterator[Module]:
        """Yield small modules at random, from each subsystem in turn."""
        groups: dict[str, list[Module]] = defaultdict(list)
        for module in random.Random(0).sample(self._modules, len(self._modules)):
            if module.subsystem and len(self._text(module)) <= LARGEST_DRAWN:
                groups[module.subsystem].append(module)
        return filter(None, itertools.chain(*itertools.zip_longest(*groups.values())))

    def _source(self, module: Module, member: Member) -> Source:
        name, label = module.name, str(member.path.relative_to(self._objects))
        if not member.command:
            return Source(member.path, True, name, name, f"{label[:-2]}.S", label)
        command = commands.for_ir(member.command)
        task = Compiling(command, compiler_version(command[0]), self._objects, member.command[-1])
        bitcode = cache.Store(self._folder / "ir").make(cache.digest(label), task.run)
        return Source(bitcode, False, name, name, label, label, (f"{self._tree}/",))

    def _compile(self, modules: Iterable[Module]) -> list[Source]:
        parts = [(module, member) for module in modules for member in module.members]
        with ThreadPoolExecutor(self._jobs) as pool:
            return list(pool.map(lambda part: self._source(*part), parts))

    def _choose(self, count: int) -> list[Source]:
        """Draw modules, each with those that it imports from, until there are enough."""
        exporters = {
            name.decode(): module
            for module in self._modules
            for name in _EXPORT.findall(self._text(module))
        }
        sources, chosen, drawn = self._compile([self._core]), set[str](), self._drawn()
        while len(chosen) < count and (pending := list(itertools.islice(drawn, 1))):
            while fresh := {m.name: m for m in pending if m.name not in chosen}:
                chosen.update(fresh)
                sources += (added := self._compile(fresh.values()))
                nm: process.Command = [llvm.find().tool("llvm-nm"), "-uj", *(s.path for s in added)]
                pending = [exporters[s] for s in process.output(nm).split() if s in exporters]
        return sources

    def capture(self, count: int) -> Path:
        """Return a capture folder with the core and at least `count` modules.

        A larger one holds all modules of a smaller one.
        """
        output = self._folder / f"capture-{count}"
        if not output.exists():
            progress.log.info("Compiling the core and %d modules to IR (once)", count)
            release = (self._objects / "include/config/kernel.release").read_text().strip()
            capture_folder.write(Inputs(self._choose(count), release), output)
        return output
