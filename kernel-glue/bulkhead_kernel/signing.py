"""Signs modules and blobs with the key that a kernel was built with."""

from collections.abc import Iterable
from pathlib import Path

from bulkhead_toolchain import process

from . import kconfig


def sign(build: Path, paths: Iterable[Path]) -> None:
    """Append a signature to each file, if the kernel in the Kbuild folder `build` checks any."""
    options = {name: text.strip('"') for name, text in kconfig.read([build / ".config"]).items()}
    if options.get("CONFIG_MODULE_SIG") != "y":
        return
    signer = (build / "scripts/sign-file").resolve()
    keys = (options["CONFIG_MODULE_SIG_KEY"], "certs/signing_key.x509")
    for path in paths:
        command = [signer, options["CONFIG_MODULE_SIG_HASH"], *keys, path.resolve()]
        process.output(list(map(str, command)), cwd=build)
