import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import cache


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
