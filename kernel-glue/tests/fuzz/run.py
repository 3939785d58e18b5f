"""Builds the blob parser's fuzzer in FOLDER, and runs it there on blobs from the generator.

Usage: PYTHONPATH=tests python run.py FOLDER [LIBFUZZER_FLAG]...
"""

import os
import subprocess
import sys
from pathlib import Path

import sample_policy
from bulkhead_generators import blob

HERE = Path(__file__).resolve().parent
MONITOR = HERE.parents[1] / "bulkhead_kernel/monitor/security/bulkhead"
FLAGS = (
    *("-std=gnu11", "-g", "-O1", "-Wall", "-Werror", "-Wno-unused-value"),
    *("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"),
)


def main(folder, *flags):
    corpus = Path(folder, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for make in (sample_policy.empty, sample_policy.sample, sample_policy.crowded):
        Path("corpus", make.__name__).write_bytes(blob.render(make()))
    sources = (HERE / "fuzz_blob.c", MONITOR / "policy/blob.c")
    command = ["clang-19", *FLAGS, "-I", HERE, "-I", MONITOR, *sources, "-lz", "-o", "fuzz_blob"]
    subprocess.run(command, check=True)
    os.execv("fuzz_blob", ["./fuzz_blob", "-print_final_stats=1", *flags, "corpus"])


if __name__ == "__main__":
    main(*sys.argv[1:])
