"""Files of each version still open whole.

Bulkhead 0.1.0 wrote the policy, the blob and the `[[allow]]` rules in version1/. The log is typed
in the monitor's format. version2/ has the formats that have changed. None may be made again.
"""

import json
import subprocess
from pathlib import Path

import msgspec
import pytest

from bulkhead_generators import blob
from bulkhead_policy import audit, rules, storage
from monitor_tables import meaning_of_policy, meaning_of_tables, read_blob

STORED = Path(__file__).with_name("version1")
GLUE = STORED.parents[1] / "kernel-glue"
PARSER = """
#include "policy/blob.c"
#include <stdio.h>
int main(void) {
  static u64 data[4096];
  static struct bulkhead_policy policy;
  const char *error = bulkhead_parse_blob(data, fread(data, 1, sizeof(data), stdin), &policy);
  return printf("%s", error ?: policy.strings + policy.compartments[policy.core].name) < 0;
}
"""


@pytest.fixture(params=["version1", "version2"])
def folder(request):
    return STORED.with_name(request.param)


def test_the_policy_loses_nothing(folder):
    stored = json.loads((folder / "policy.json").read_text())
    assert f"version{stored['version']}" == folder.name and stored["gates"]
    again = json.loads(storage.dumps(storage.load(folder / "policy.json")))
    assert {key: again[key] for key in stored} == stored


def test_the_rules_keep_their_meaning():
    found = rules.load(STORED / "rules.toml")
    tables = (found.protect, found.members, found.deny, found.allow, found.checks, found.pins)
    assert [len(table) for table in tables] == [1, 2, 1, 5, 1, 1]
    assert found.digest() == "033440f2e9d609502971987c612d3f2b00d9c32b5590dfdd9a685f57dda74f97"


def test_the_log_loses_nothing():
    records = audit.load(storage.load(STORED / "policy.json"), STORED / "audit.log")
    lines = map(json.loads, (STORED / "audit.log").read_text().splitlines())
    for line, record in zip(lines, records, strict=True):
        assert line.items() <= msgspec.structs.asdict(record).items()


def test_the_blob_holds_the_policy(folder):
    content, policy = (folder / "policy.blob").read_bytes(), storage.load(folder / "policy.json")
    assert blob.fingerprint(content) == policy.fingerprint
    assert meaning_of_tables(read_blob(content)[1]) == meaning_of_policy(policy)


def test_the_monitor_takes_the_blob(folder, tmp_path):
    (tmp_path / "parse.c").write_text(PARSER)
    folders = (GLUE / "tests/fuzz", GLUE / "bulkhead_kernel/monitor/security/bulkhead")
    command = ["gcc", *(f"-I{folder}" for folder in folders), "parse.c", "-lz", "-o", "parse"]
    subprocess.run(command, cwd=tmp_path, check=True)
    content = (folder / "policy.blob").read_bytes()
    assert subprocess.check_output([tmp_path / "parse"], input=content) == b"core"
