"""Debian's nginx, Redis and SQLite with their clients, as files for a guest."""

import shlex
from pathlib import Path

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import process

NAMES = ("nginx", "redis", "sqlite")

#: The package redis-server holds a service, and a link to redis-check-rdb, which is the server.
_PROGRAMS = {
    "ab": "apache2-utils",
    "redis-benchmark": "redis-tools",
    "redis-check-rdb": "redis-tools",
    "redis-cli": "redis-tools",
    "sqlite3": "sqlite3",
}
_NGINX = Path("usr/sbin/nginx")


def _nginx(work: Path) -> Path:
    """Unpack nginx if it is not installed. Installing it would start a server on the host."""
    for root in (Path("/"), work / "nginx"):
        if (root / _NGINX).is_file():
            return root / _NGINX
    root.mkdir(exist_ok=True)
    process.output(["apt-get", "download", "nginx"], cwd=root)
    process.output(["dpkg-deb", "--extract", next(root.glob("nginx_*.deb")), root])
    return root / _NGINX


def prepare(work: Path) -> tuple[list[Path], str]:
    """Return the files to add to a guest, and a shell command to run there before cost.sh."""
    programs = [Path("/usr/bin", name) for name in _PROGRAMS]
    if missing := sorted({_PROGRAMS[path.name] for path in programs if not path.is_file()}):
        raise BulkheadError(
            f"The applications are missing. Run: apt-get install {' '.join(missing)}"
        )
    nginx = _nginx(work)
    accounts = "mkdir -p /etc && echo root:x:0:0::/: >/etc/passwd && echo root:x:0: >/etc/group"
    return [*programs, nginx], f"{accounts} && PATH=$PATH:{shlex.quote(str(nginx.parent))}"
