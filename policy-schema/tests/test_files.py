import errno
import os
import shutil

import pytest

from bulkhead_policy import files
from bulkhead_policy.errors import BulkheadError

DISK_FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
FAILURES = [(DISK_FULL, BulkheadError), (KeyboardInterrupt(), KeyboardInterrupt)]


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


def test_reading_stops_at_the_limit(old):
    assert files.read_bytes(old, "a thing", 3) == b"old"
    for path in (old, "/dev/zero"):
        with pytest.raises(BulkheadError, match="the limit for a thing"):
            files.read_bytes(path, "a thing", 2)


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "Is a directory")])
def test_reading_names_the_file_and_the_cause(name, cause, tmp_path):
    with pytest.raises(BulkheadError, match=f"{tmp_path / name}: {cause}.*path of a thing"):
        files.read_text(tmp_path / name, "a thing", 10)


def test_writing_makes_folders_and_takes_the_longest_name(tmp_path):
    path = tmp_path / "a b" / ("\U0001f600" * 63)
    files.write_bytes(path, b"new")
    assert [entry.read_bytes() for entry in path.parent.iterdir()] == [b"new"]


def test_writing_keeps_links_and_permissions(old, tmp_path):
    old.chmod(0o640)
    (tmp_path / "link").symlink_to(old)
    files.write_bytes(tmp_path / "link", b"new")
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)
    assert (tmp_path / "link").is_symlink()


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_bytes(pipe, b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@pytest.mark.parametrize(("failure", "raised"), FAILURES)
def test_a_failed_write_leaves_only_the_old_file(failure, raised, old, monkeypatch):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        files.write_bytes(old, b"new")
    assert [entry.read_bytes() for entry in old.parent.iterdir()] == [b"old"]


def test_an_impossible_output_is_refused_early(old, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    causes = {
        "": "is a folder",
        "old/a/b": "is not a folder",
        "loop": "links",
        "x" * 300: "too long",
    }
    for name, cause in causes.items():
        with pytest.raises(BulkheadError, match=cause):
            files.check_writable(tmp_path / name)


def test_an_input_is_not_overwritten_under_another_name(old, tmp_path):
    (tmp_path / "link").symlink_to(old)
    files.check_distinct(old, [None, "", tmp_path, tmp_path / "absent"])
    with pytest.raises(BulkheadError, match="is also an input"):
        files.check_distinct(tmp_path / "link", [old])


def test_a_folder_of_ours_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with files.replace_folder(tmp_path / "out", "marker") as draft:
            (draft / "marker").touch()
            (draft / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["marker", "out", "second"]


@pytest.mark.parametrize(("failure", "raised"), FAILURES)
def test_a_failure_leaves_only_the_old_folder(failure, raised, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/marker").touch()
    with pytest.raises(raised), files.replace_folder(tmp_path / "out", "marker") as draft:
        (draft / "new").touch()
        raise failure
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["marker", "out"]


def test_someone_elses_files_are_not_replaced(old):
    for path, cause in ((old, "is a file"), (old.parent, "did not write")):
        with pytest.raises(BulkheadError, match=cause), files.replace_folder(path, "marker"):
            pass
    assert old.read_bytes() == b"old"


def test_a_pipe_takes_only_the_memory_that_it_fills():
    reader, writer = os.pipe()
    os.write(writer, b"short")
    os.close(writer)
    assert files.read_bytes(f"/dev/fd/{reader}", "a thing", 1 << 60) == b"short"
    os.close(reader)


def test_an_input_that_fails_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), files.replace_folder(tmp_path / "out", "marker"):
        (tmp_path / "absent").read_bytes()


def test_a_tree_that_does_not_fit_is_one_message(old, tmp_path):
    def fail(*_):
        raise DISK_FULL

    with (
        pytest.raises(BulkheadError, match=r"out: cannot write: No space left on device\. Free"),
        files.replace_folder(tmp_path / "out", "marker") as draft,
    ):
        shutil.copytree(
            tmp_path, draft / "copy", ignore=lambda *_: [draft.name], copy_function=fail
        )
