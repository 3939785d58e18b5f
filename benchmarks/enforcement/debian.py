"""The cost with Debian's options: `python -m enforcement.debian PLAIN ENFORCING`.

Exits 1 if an operation's modelled overhead is over its limit.
"""

from pathlib import Path

from . import cost, guest

#: A quarter more than the demo may cost.
LIMITS = {name: 1.25 * limit.overhead for name, limit in cost.LIMITS.items()}
# Debian has no ext2 driver, and ext4 is far busier at its boundary. docs/cost.md has the figures.
LIMITS["file"] = 7.8
# IPv6 is built in, so packets cost far less than in the demo. Each is just above its figure.
LIMITS |= {"ping": 0.42, "fetch": 0.4, "nginx": 0.33, "redis": 0.42}


def benchmark(plain_build: Path, enforcing_build: Path, work: Path) -> bool:
    plain, enforcing, _ = cost.on_one_cpu(plain_build, enforcing_build, work)
    over = [name for name, most in LIMITS.items() if cost.overhead(plain, enforcing, name) > most]
    print(f"Over their limits: {', '.join(over)}." if over else "All are within their limits.")
    return not over


if __name__ == "__main__":
    guest.main(benchmark, __doc__)
