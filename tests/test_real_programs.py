"""Memcached and SQLite, built from Debian's sources. `make test-programs` runs these."""

import shutil
import subprocess

import pytest

import program_runs as runs
import real_programs
import tls
from bulkhead_programs import running
from real_programs import ITEMS, MEMCACHED, MEMCACHED_DEBUG, RETURNS, SQLITE

pytestmark = [pytest.mark.optional, pytest.mark.programs]

SQL = """
pragma threads = 2; create table t(n integer primary key, text);
with recursive c(n) as (select 1 union all select n + 1 from c where n < 500)
insert into t select n, printf('%x', n * n) from c;
create index by_text on t(text); delete from t where n % 3 = 0; vacuum;
select count(*), max(text), round(sum(sqrt(n)), 3), json_object('last', max(n)) from t;
pragma integrity_check;
"""
CACHE = r"""
"$@" -u root -l 127.0.0.1 -t 4 &
until echo quit | nc 127.0.0.1 11211 2>/dev/null; do kill -0 $! || exit; sleep 0.2; done
for n in 1 2 3 4 5 6; do
    printf 'set k%s 0 0 2\r\n4%s\r\nincr k%s 1\r\nget k%s\r\nquit\r\n' $n $n $n $n |
        nc 127.0.0.1 11211
done
kill $!; wait $!
"""


def test_memcached_passes_its_own_tests(tmp_path):
    """They take many minutes even without an emulator. Without keys, mprotect is chosen."""
    program, policy = real_programs.protected(MEMCACHED_DEBUG, ITEMS)
    tree = shutil.copytree(program.parent, tmp_path / "tree", symlinks=True)
    real_programs.make(
        tree, MEMCACHED_DEBUG, ["--policy", str(policy)], "sizes", "testapp", "timedrun"
    )
    backend = next(name for name in running.available() if name != "smap")
    words = [
        *real_programs.BULKHEAD,
        "run",
        policy,
        "--backend",
        backend,
        "--also",
        program.name,
        "--",
    ]
    command = [*words, "sh", "-c", "./testapp && prove -j 4 t"]
    result = subprocess.run(
        command, cwd=tree, capture_output=True, text=True, errors="replace", timeout=1800
    )
    assert "bulkhead: " not in result.stderr.replace("bulkhead: using", "")
    assert result.returncode == 0 and "All tests successful" in result.stdout, result.stdout[-4000:]
    print(result.stdout[-200:])


def under_smap(cli, folder, recipe, rules, command):
    program, policy = real_programs.protected(recipe, rules)
    shutil.copy(program, folder / "protected")
    words = runs.pack(cli, folder, "smap", "./protected", "--stats", policy=policy)
    status, output = runs.run_all(folder, "smap", {"work": command.format(words)}, tls.OTHER_FILES)[
        "work"
    ]
    output, _, counts = output.rpartition("bulkhead: 0 evictions")
    assert status == 0 and int(counts.split()[-2]) > 100, output
    return output


def test_sqlite_runs_under_smap_with_the_shadow_stack(cli, tmp_path):
    (tmp_path / "work.sql").write_text(SQL)
    expected = subprocess.check_output(["sqlite3", tmp_path / "debian.db"], input=SQL, text=True)
    assert under_smap(cli, tmp_path, SQLITE, RETURNS, "{} ours.db <work.sql") == expected


@pytest.mark.parametrize("rules", [RETURNS, ITEMS + RETURNS], ids=["alone", "with its items"])
def test_memcached_runs_under_smap_with_the_shadow_stack(cli, tmp_path, rules):
    (tmp_path / "work.sh").write_text(CACHE)
    output = under_smap(cli, tmp_path, MEMCACHED, rules, "sh work.sh {}")
    answers = (f"STORED\r\n{41 + n}\r\nVALUE k{n} 0 2\r\n{41 + n}\r\nEND\r\n" for n in range(1, 7))
    assert "".join(answers) in output
