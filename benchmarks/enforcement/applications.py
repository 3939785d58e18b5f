"""Debian's nginx, Redis and SQLite with their clients, as files for a guest."""

import shlex
from pathlib import Path

import tls
from bulkhead_policy.errors import BulkheadError

NAMES = ("nginx", "redis", "sqlite")

#: The package redis-server holds a service, and a link to redis-check-rdb, which is the server.
_PROGRAMS = {
    "ab": "apache2-utils",
    "redis-benchmark": "redis-tools",
    "redis-check-rdb": "redis-tools",
    "redis-cli": "redis-tools",
    "sqlite3": "sqlite3",
}


def prepare() -> tuple[list[Path], str]:
    """Return the files to add to a guest, and a shell command to run there before cost.sh."""
    programs = [Path("/usr/bin", name) for name in _PROGRAMS]
    if missing := sorted({_PROGRAMS[path.name] for path in programs if not path.is_file()}):
        raise BulkheadError(
            f"The applications are missing. Run: apt-get install {' '.join(missing)}"
        )
    nginx = tls.nginx()
    accounts = "mkdir -p /etc && echo root:x:0:0::/: >/etc/passwd && echo root:x:0: >/etc/group"
    return [*programs, nginx], f"{accounts} && PATH=$PATH:{shlex.quote(str(nginx.parent))}"
