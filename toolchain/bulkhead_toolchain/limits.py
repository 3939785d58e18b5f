"""Says which of the user's resource limits may be behind a failure."""

import errno
import mmap
import os
import resource

from bulkhead_policy import files

#: For each option of `ulimit`: its resource, its unit, and a value that is no hindrance.
_LIMITS = {
    "v": (resource.RLIMIT_AS, 1024, 32 << 30),
    "d": (resource.RLIMIT_DATA, 1024, 32 << 30),
    "s": (resource.RLIMIT_STACK, 1024, 8 << 20),
    "t": (resource.RLIMIT_CPU, 1, 1 << 20),
    "f": (resource.RLIMIT_FSIZE, 1024, 32 << 30),
    "n": (resource.RLIMIT_NOFILE, 1, 1024),
    "u": (resource.RLIMIT_NPROC, 1, 1024),
}
_SHORTAGES = {
    errno.EMFILE: "Raise `ulimit -n`, or run fewer jobs.",
    errno.EAGAIN: "Raise `ulimit -u`, or run fewer jobs.",
    errno.EFBIG: "Raise `ulimit -f`.",
    errno.ENOSPC: "Free some space there.",
    errno.EDQUOT: "Free some space there.",
}


def advice(options: str = "".join(_LIMITS)) -> str:
    """Return " Raise ..." for those of the limits that are low, or "" if none is."""
    low = []
    for option in options:
        kind, unit, ample = _LIMITS[option]
        if 0 <= (value := resource.getrlimit(kind)[0]) < ample:
            low.append(f"`ulimit -{option}` (now {value // unit}{' KiB' * (unit > 1)})")
    return f" Raise {' or '.join(low)}." if low else ""


def out_of_memory() -> str:
    """Return the message for a `MemoryError`."""
    return f"out of memory.{advice('vd') or ' Free some, or use a machine with more.'}"


def check_room_for_numpy() -> None:
    """Raise `OSError` where importing NumPy could end the process with status 1."""
    mmap.mmap(-1, 128 * files.MIB, mmap.MAP_PRIVATE).close()


def explain(error: OSError) -> str:
    """Return the message for an error that nothing knows more about."""
    error = files.plain(error)
    if error.errno == errno.ENOMEM:
        return out_of_memory()
    name = error.filename2 or error.filename
    place = f"{os.fsdecode(name)}: " if isinstance(name, str | bytes | os.PathLike) else ""
    return f"{place}{error.strerror or error}. {_SHORTAGES.get(error.errno or 0, '')}".rstrip()


def explain_any(error: BaseException | None) -> str:
    """Return the message for an exception that the machine has caused, or "" for any other."""
    while error:
        # The second is how the loader fails to import a library.
        if isinstance(error, MemoryError) or "failed to map segment" in str(error):
            return out_of_memory()
        if isinstance(error, OSError):
            return explain(error)
        if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
            return f"cannot start a thread.{advice('vdu') or ' Run fewer jobs.'}"
        error = error.__cause__
    return ""
