"""Derives the example policies from the demo kernel. `make examples` runs this.

They cover the core and a few of its modules, so that they stay small enough to ship.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import bulkhead

HERE = Path(__file__).parent

FIREWALL = ("nf_tables", "nfnetlink", "libcrc32c", "crc32c_generic")
NAT = (
    "nf_conntrack",
    "nf_defrag_ipv4",
    "nf_defrag_ipv6",
    "nf_nat",
    "nft_chain_nat",
    "nft_ct",
    "nft_nat",
)
EXAMPLES = {"before-nat.json": FIREWALL, "policy.json": FIREWALL + NAT}


def analyze(kernel: Path, modules: tuple[str, ...]) -> bulkhead.Policy:
    """Analyze the kernel as if it had been built with only these modules."""
    order = (kernel / "modules.order").read_text().splitlines()
    paths = {Path(line).stem: line for line in order}
    with tempfile.TemporaryDirectory() as scratch:
        for entry in kernel.resolve().iterdir():
            if entry.name != "modules.order":
                Path(scratch, entry.name).symlink_to(entry)
        Path(scratch, "modules.order").write_text("".join(f"{paths[name]}\n" for name in modules))
        return bulkhead.analyze(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path, help="the demo kernel's Kbuild folder")
    kernel = parser.parse_args().kernel
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for name, modules in EXAMPLES.items():
        analyze(kernel, modules).save(HERE / name)


if __name__ == "__main__":
    main()
