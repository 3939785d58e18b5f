import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache, process, scratch


def fill_the_disk(path):
    (path / "half" if path.is_dir() else path).touch()
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_the_root_follows_the_environment(own_cache, tmp_path, monkeypatch):
    assert cache.root() == own_cache
    monkeypatch.setenv("BULKHEAD_CACHE", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.root() == tmp_path / "bulkhead"


def test_parts_do_not_run_together():
    splits = [("ab",), ("a", "b"), ("ab", ""), ("", "ab")]
    assert len({cache.digest(*parts) for parts in splits}) == len(splits)


def test_a_trees_digest_follows_names_and_content_but_not_place(tmp_path):
    (tmp_path / "a/sub").mkdir(parents=True)
    (tmp_path / "a/sub/x").write_text("1")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    first = cache.tree_digest(copy)
    assert first == cache.tree_digest(tmp_path / "a")
    (copy / "sub/x").write_text("2")
    second = cache.tree_digest(copy)
    (copy / "sub/x").rename(copy / "sub/y")
    assert len({first, second, cache.tree_digest(copy)}) == 3


def test_a_folder_is_filled_once_however_many_ask():
    filled = []
    with ThreadPoolExecutor(8) as pool:
        entries = set(pool.map(lambda _: cache.folder("kind", "key", filled.append), range(16)))
    assert filled == list(entries)
    assert cache.is_complete("kind", "key")


def test_a_half_filled_folder_is_started_again():
    with pytest.raises(BulkheadError, match=r"No space left.*BULKHEAD_CACHE"):
        cache.folder("kind", "key", fill_the_disk)
    assert not cache.is_complete("kind", "key")
    entry = cache.folder("kind", "key", lambda path: (path / "whole").touch())
    assert [path.name for path in entry.glob("[a-z]*")] == ["whole"]


def test_a_cache_that_is_a_file_is_explained(own_cache):
    own_cache.touch()
    with pytest.raises(BulkheadError, match="cannot write the cache"):
        cache.folder("kind", "key", print)


def test_a_stored_file_appears_whole_and_once(own_cache):
    store = cache.Store(own_cache)
    with pytest.raises(BulkheadError, match="No space left"):
        store.make("abc", fill_the_disk)
    assert list(store.path("abc").parent.iterdir()) == []
    store.make("abc", lambda path: path.write_text("first"))
    assert store.make("abc", fill_the_disk).read_text() == "first"


def build_tool(entry):
    shutil.copy("/bin/true", entry / "tool")


def change_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


PLAIN_DAMAGE = [
    Path.unlink,
    lambda path: os.truncate(path, 0),
    lambda path: os.truncate(path, path.stat().st_size - 1),
    lambda path: path.write_text("#!/bin/sh\n" * 100),
    lambda path: path.chmod(0o644),
]


@pytest.mark.parametrize("damage", [*PLAIN_DAMAGE, change_a_byte])
def test_a_damaged_program_is_built_again_in_its_place(damage, caplog):
    entry = cache.folder("kind", "key", build_tool, "tool")
    damage(entry / "tool")
    assert cache.state("kind", "key", "tool") == "damaged"
    assert cache.folder("kind", "key", build_tool, "tool") == entry
    assert (entry / "tool").read_bytes() == Path("/bin/true").read_bytes()
    assert cache.state("kind", "key", "tool") == "ready"
    assert f"{entry} is damaged" in caplog.text


@pytest.mark.parametrize("damage", PLAIN_DAMAGE)
def test_an_entry_without_digests_is_judged_by_its_shape(damage):
    entry = cache.folder("kind", "key", build_tool)
    assert cache.folder("kind", "key", fill_the_disk, "tool") == entry
    damage(entry / "tool")
    assert cache.state("kind", "key", "tool") == "damaged"


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EPERM, "no file"),
        OSError(errno.EMFILE, "no file"),
        OSError(errno.EACCES, "an input", "/usr/src/input"),
        OSError(errno.ENOSPC, "a copy", "/usr/src/input", None, "/mnt/output"),
    ],
)
def test_other_failures_are_not_blamed_on_the_cache(error, own_cache):
    def fail(_):
        raise error

    with pytest.raises(OSError, match=error.strerror):
        cache.folder("kind", "key", fail)
    with pytest.raises(OSError, match=error.strerror):
        cache.Store(own_cache).make("key", fail)


def test_a_program_that_fills_the_cache_gets_the_remedy(program, own_cache, monkeypatch):
    tool = program("tool", "echo write: No space left on device >&2; exit 1")
    monkeypatch.setenv("TMPDIR", str(own_cache))
    for fill in (
        lambda entry: process.run([tool]),
        lambda entry: process.logged([tool], entry / "log", "Work"),
    ):
        with pytest.raises(BulkheadError, match=r"key: cannot write the cache.*BULKHEAD_CACHE"):
            cache.folder("kind", "key", fill)


def test_a_store_in_a_temporary_folder_is_not_the_cache():
    with pytest.raises(BulkheadError, match=r"No space.*TMPDIR"), scratch.folder() as folder:
        cache.Store(folder).make("key", fill_the_disk)
    assert not folder.exists()
