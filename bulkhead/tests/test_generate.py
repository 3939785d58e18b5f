import resource

import pytest

import sample_policy as build
from bulkhead_policy import storage
from monitor_tables import meaning_of_policy, meaning_of_tables, read_blob, read_c


def generate_both(cli, policy, folder):
    for kind in ("blob", "c"):
        assert cli.ok("generate", policy, "--format", kind, "-o", folder / "new" / kind) == ""
    _, tables = from_blob = read_blob((folder / "new/blob").read_bytes())
    assert read_c((folder / "new/c").read_bytes(), folder) == from_blob
    return meaning_of_tables(tables)


def test_both_formats_hold_the_policy(cli, saved, tmp_path):
    assert generate_both(cli, saved(), tmp_path) == meaning_of_policy(build.sample())


@pytest.mark.kernel
def test_both_formats_hold_the_demo_policy(cli, demo_policy, tmp_path):
    assert generate_both(cli, demo_policy, tmp_path) == meaning_of_policy(storage.load(demo_policy))


def test_can_write_to_a_pipe(cli, saved):
    blob = cli.ok("generate", saved(), "--format", "blob", "-o", "/dev/stdout", text=False)
    assert read_blob(blob)[0] == build.FINGERPRINT


@pytest.mark.parametrize(
    ("tables", "kind", "output", "message"),
    [
        ({}, "pdf", "old", "Choose from blob, c, cpm, dot, graphml"),
        ({}, "c", "my policy.json", "my policy.json: is also an input"),
        ({}, "c", ".", "is a folder"),
        ({}, "c", "/dev/full", "/dev/full: cannot write: No space left"),
        ({"spaces": ()}, "c", "old", "my policy.json: invalid policy"),
        ({"gates": (build.gate(0, "ipv6", "core", "a\0"),)}, "blob", "old", "json: the name"),
    ],
)
def test_a_refusal_changes_no_file(tables, kind, output, message, cli, saved, tmp_path):
    policy = saved(**tables)
    (tmp_path / "old").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in cli.refuses("generate", policy, "--format", kind, "-o", output, cwd=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_write_that_stops_half_way_leaves_the_old_file(cli, saved, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    policy, old = saved(), tmp_path / "old"
    old.write_text("old")
    message = cli.refuses(
        "generate", policy, "--format", "c", "-o", old, preexec_fn=limit_file_size
    )
    assert f"{old}: cannot write" in message
    assert old.read_text() == "old"
    assert set(tmp_path.iterdir()) == {policy, old}
