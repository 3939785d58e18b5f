"""Keys and a configuration with which Debian's nginx serves TLS on the loopback interface."""

import re
from pathlib import Path

import debian_files
from bulkhead_toolchain import process

RULES = '[[group]]\nname = "tls"\nobjects = ["keys in openssl"]\n'
KINDS = {
    "rsa": ["rsa:2048"],
    "p256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "ed25519": ["ed25519"],
}
#: What a guest needs beside nginx.
OTHER_FILES = [Path(name) for name in ("/usr/bin/openssl", "/etc/passwd", "/etc/group")]
_SECRETS = "privateExponent|prime[12]|exponent[12]|coefficient|priv"


def nginx() -> Path:
    return debian_files.unpacked("nginx") / "usr/sbin/nginx"


def make_key(folder: Path, kind: str) -> None:
    """Write KIND.key and KIND.crt."""
    request = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-subj",
        "/CN=localhost",
        "-newkey",
        *KINDS[kind],
    ]
    process.output([*request, "-keyout", f"{kind}.key", "-out", f"{kind}.crt"], cwd=folder)


def pieces(key: Path) -> list[bytes]:
    """Return 16 bytes of each secret number, in both orders, and of the file's secret text."""
    text = process.output(["openssl", "pkey", "-in", key, "-text", "-noout"])
    numbers = re.findall(rf"^(?:{_SECRETS}):\n((?: +.*\n)+)", text, re.MULTILINE)
    middles = [bytes.fromhex(number.replace(":", " "))[-24:-8] for number in numbers]
    lines = key.read_bytes().splitlines()[1:-1]
    return [
        *middles,
        *(each[::-1] for each in middles),
        lines[len(lines) // 2 * (len(lines) > 3)][-16:],
    ]


def configuration(servers: list[tuple[str, str]], has_master: bool) -> str:
    """Each server is the words of its `listen`, and a kind of key. It loads that key afresh."""
    blocks = "".join(
        f"server {{ listen {listen} ssl; server_name s{index}; return 200 served;\n"
        f"ssl_certificate {kind}.crt; ssl_certificate_key {kind}.key; }}\n"
        for index, (listen, kind) in enumerate(servers)
    )
    paths = "".join(
        f"{n}_temp_path .;" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    return (
        f"daemon off; master_process {'on' if has_master else 'off'}; pid pid; error_log stderr;\n"
        f"user root; events {{}} http {{ access_log off; {paths} server_names_hash_max_size 4096;\n"
        f"ssl_protocols TLSv1.2 TLSv1.3;\n{blocks}}}\n"
    )
