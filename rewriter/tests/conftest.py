import itertools
import subprocess

import pytest


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Makes an object file of some assembly, or with `link` a static program without libc."""
    folder, numbers = tmp_path_factory.mktemp("built"), itertools.count()

    def make(text, link=None):
        path = folder / f"{next(numbers)}.o"
        subprocess.run(["as", "-o", path], input=text + "\n", text=True, check=True)
        if link is None:
            return path
        command = ["ld", "-z", "noexecstack", *link, path, "-o", path.with_suffix("")]
        subprocess.run(command, check=True)
        return path.with_suffix("")

    return make
