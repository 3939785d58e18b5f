"""Builds a part of the monitor in user space, with stand-ins for Linux's headers."""

import ctypes
import subprocess
from pathlib import Path

from bulkhead_kernel import monitor_tree, requirements

_STAND_INS = Path(__file__).parents[1] / "kernel-glue/tests/fuzz"


def load(source, folder, backend="pks"):
    """Compile some C that includes the monitor's files, and return it as a library."""
    path = folder / "library.so"
    (folder / "keys").symlink_to(requirements.BACKENDS / backend)
    (folder / "choices.h").write_text(monitor_tree.choices(user_keys=1))
    includes = (f"-I{f}" for f in (folder, _STAND_INS, monitor_tree.SOURCES / "security/bulkhead"))
    command = ["cc", "-shared", "-fPIC", *includes, "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(path)
