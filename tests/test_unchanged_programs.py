"""Debian's own nginx, OpenSSL and LuaJIT under a policy."""

import shutil
import subprocess

import pytest

import debian_files
import program_runs as runs
import tls
from program_runs import DENIED, SOURCES

#: Serves a request with each key and version, and then has each process search itself.
SERVE = r"""
rm -f *.sock pid
PEEK=$PWD/secrets LD_PRELOAD=$PWD/peek.so "$@" -p "$PWD" -c nginx.conf -e stderr &
until [ -s pid ]; do kill -0 $! || exit; sleep 0.1; done
for socket in *.sock; do for version in -tls1_2 -tls1_3; do
    printf 'GET / HTTP/1.0\r\n\r\n' |
        /usr/bin/openssl s_client -quiet -unix $socket $version 2>&1 | grep -o served
done; done
for process in $! $(cat /proc/$!/task/$!/children); do
    rm -f secrets.found; kill -URG $process
    until [ -s secrets.found ]; do kill -0 $process || exit; sleep 0.1; done; cat secrets.found
done
kill $!; wait $!
"""
#: A thread of its own writes the code cache, while the first has it writable as the JIT does.
LUA = r"""
local ffi, util = require "ffi", require "jit.util"
ffi.cdef[[int mprotect(uintptr_t, size_t, int); void write_from_thread(uintptr_t);]]
local sum = 0
for round = 1, 40 do
  sum = sum + load("local s = 0 for i = 1, 1000 do s = s + i % " .. round .. " end return s")()
  if round == 20 then jit.flush() end
end
local _, address = util.tracemc(1)
print(sum, address ~= nil); io.stdout:flush()
if arg[1] then
  local stray = ffi.load("./stray.so")
  assert(ffi.C.mprotect(address - address % 4096, 4096, 3) == 0)
  stray.write_from_thread(address)
  print("written"); io.stdout:flush(); os.exit(0)
end
"""
STRAY = """#include <pthread.h>
static void *stray_write(void *at) { *(volatile char *)at = *(volatile char *)at; return 0; }
void write_from_thread(void *at) {
  pthread_t t; pthread_create(&t, 0, stray_write, at); pthread_join(t, 0);
}
"""


def prepare(cli, folder, program, rules):
    shutil.copy(program, folder / "program")
    (folder / "rules.toml").write_text(rules)
    cli.ok("analyze", "program", "--rules", "rules.toml", "-o", "policy.json", cwd=folder)


@pytest.mark.parametrize("backend", ["mprotect", "pkeys"])
def test_nginx_serves_tls_and_no_copy_of_a_key_is_left(cli, tmp_path, backend):
    prepare(cli, tmp_path, tls.nginx(), tls.RULES)
    for kind in tls.KINDS:
        tls.make_key(tmp_path, kind)
    pieces = [piece for kind in tls.KINDS for piece in tls.pieces(tmp_path / f"{kind}.key")]
    (tmp_path / "secrets").write_text(
        "".join(f"{bytes(255 - b for b in p).hex()}\n" for p in pieces)
    )
    servers = [(f"unix:{kind}.sock", kind) for kind in tls.KINDS]
    (tmp_path / "nginx.conf").write_text(tls.configuration(servers, has_master=True))
    (tmp_path / "serve").write_text(SERVE)
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", SOURCES / "peek.c", "-o", tmp_path / "peek.so"],
        check=True,
    )
    commands = {
        "plain": "sh serve ./program",
        "protected": f"sh serve {runs.pack(cli, tmp_path, backend, './program')}",
    }
    results = runs.run_all(tmp_path, backend, commands, tls.OTHER_FILES)
    served = "served\n" * 6
    assert results["protected"] == (0, f"{served}found 0\nfound 0\n")
    assert results["plain"].output.startswith(served)
    assert all(int(line.split()[1]) >= 8 for line in results["plain"].output.splitlines()[-2:])


@pytest.mark.parametrize("backend", ["mprotect", "pkeys"])
def test_luajit_runs_and_only_the_compiling_thread_writes_its_code(cli, tmp_path, backend):
    rules = '[[group]]\nname = "traces"\nobjects = ["generated code"]\noutside = "read"\n'
    prepare(cli, tmp_path, debian_files.unpacked("luajit") / "usr/bin/luajit", rules)
    (tmp_path / "work.lua").write_text(LUA)
    subprocess.run(
        ["gcc", "-g", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "stray.so"],
        input=STRAY,
        text=True,
        check=True,
    )
    words = runs.pack(cli, tmp_path, backend, "./program", "--stats")
    commands = {
        "plain": "./program work.lua stray",
        "work": f"{words} work.lua",
        "stray": f"{words} work.lua stray",
    }
    results = runs.run_all(tmp_path, backend, commands)
    work = results["plain"].output.removesuffix("written\n")
    assert results["plain"] == (0, f"{work}written\n") and work.endswith("\ttrue\n")
    assert results["work"].status == 0 and results["work"].output.startswith(
        f"{work}bulkhead: 0 evictions"
    )
    if backend == "pkeys":
        assert results["stray"].status == DENIED
        assert "denied a write of the group traces, in stray_write" in results["stray"].output
