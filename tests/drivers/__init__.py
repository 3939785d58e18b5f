"""In-tree drivers that the demo leaves out, laid out as a folder for `kernel build --module`.

That costs a fraction of another configuration, which would compile the whole core twice more.
"""

import shlex
import shutil
import tomllib
from pathlib import Path

import guests
from bulkhead_kernel import source
from bulkhead_toolchain import cache

HERE = Path(__file__).parent
WORK = tomllib.loads((HERE / "modules.toml").read_text())
SAMPLE = [name for name, row in WORK.items() if row.get("sample")]
#: What a folder's Makefile would build besides the chosen modules.
_OTHERS = "obj-y lib-y extra-y always-y subdir-y subdir-m hostprogs"


def words(names, key):
    return [word for name in names for word in WORK[name].get(key, "").split()]


def _setting(option):
    name, _, value = option.partition("=")
    macro = {"y": f"{name}=1", "m": f"{name}_MODULE=1"}.get(value, option)
    return f"export CONFIG_{name} := {value}\nsubdir-ccflags-y += '-DCONFIG_{macro}'\n"


def _kbuild(names, folder):
    modules = {m for name in names for m in WORK[name]["modules"].get(folder, "").split()}
    lines = ["include $(src)/Makefile", *(f"{variable} :=" for variable in _OTHERS.split())]
    lines += [f"obj-m := {' '.join(f'{name}.o' for name in sorted(modules))}"]
    lines += ["ccflags-y += -I$(src)", *(WORK[n].get("kbuild", {}).get(folder, "") for n in names)]
    licence = f"-include $(src)/{'../' * len(Path(folder).parts)}licence.h"
    lines += [f"CFLAGS_{name}.o += {licence}" for name in sorted({*words(names, "built_in")})]
    return "\n".join(lines) + "\n"


def lay_out(linux, names, output):
    """Copy the sources for some work from a tarball of Linux, unchanged, unless they are there."""
    digest = cache.file_digest(linux)
    recipe = [path.read_bytes() for path in sorted(HERE.glob("*.*"))]
    key, stamp = cache.digest(digest, *names, *recipe), output / "made-from"
    with cache.lock(output):
        if not stamp.exists() or stamp.read_text() != key:
            _copy(source.unpack(linux, digest), names, output)
            stamp.write_text(key)
    return output


def _copy(tree, names, output):
    built = sorted({folder for name in names for folder in WORK[name]["modules"]})
    shutil.rmtree(output, ignore_errors=True)
    for folder in {*built, *words(names, "folders")}:
        (output / folder).mkdir(parents=True, exist_ok=True)
        for path in [*(tree / folder).glob("*.[ch]"), *(tree / folder).glob("Makefile")]:
            shutil.copy2(path, output / folder)
    for folder in built:
        (output / folder / "Kbuild").write_text(_kbuild(names, folder))
    for name in ("lacking.c", "licence.h"):
        shutil.copy2(HERE / name, output)
    settings = "".join(map(_setting, sorted(set(words(names, "options")))))
    targets = " ".join(f"{folder}/" for folder in built)
    (output / "Kbuild").write_text(f"{settings}obj-m := lacking.o {targets}\n")


def run(kernel, name, folder, **options):
    """Do one piece of work in a guest."""
    with (folder / "disk").open("wb") as disk:
        disk.truncate(64 << 20)
    qemu = [word.replace("DISK", disk.name.replace(",", ",,")) for word in words([name], "qemu")]
    added = [HERE / "work", Path("/usr/bin/dd"), *map(Path, words([name], "programs"))]
    script = shlex.join(["sh", f"{HERE}/work/{name}.sh"]) + " && bulkheadctl stats"
    return guests.run(kernel, folder, script, added, qemu_arguments=qemu, **options)


def lay_out_lkdtm(linux, output):
    """The same for Linux's own tests of its hardening."""
    digest = cache.file_digest(linux)
    with cache.lock(output):
        shutil.copytree(
            source.unpack(linux, digest) / "drivers/misc/lkdtm", output, dirs_exist_ok=True
        )
        shutil.copy2(HERE / "lkdtm_lacking.c", output)
        lines = ("CONFIG_LKDTM := m", "include $(src)/Makefile", "lkdtm-m += lkdtm_lacking.o")
        (output / "Kbuild").write_text("\n".join(lines) + "\n")
    return output
