import pytest

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import llvm, native, process

CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(tool CXX)
add_executable(tool main.cpp)
target_include_directories(tool PRIVATE "${LLVM_INCLUDE_DIR}")
"""
MAIN = """
#include "llvm/Config/llvm-config.h"
#include <stdio.h>
int main() { printf(LLVM_VERSION_STRING); }
"""


def test_builds_against_llvm_once_for_each_content(tmp_path):
    source = tmp_path / "my source"
    source.mkdir()
    (source / "CMakeLists.txt").write_text(CMAKE)
    (source / "main.cpp").write_text(MAIN)
    assert native.state(source, "tool") == "absent"
    tool = native.build(source, "tool")
    assert process.output([tool]) == llvm.find().version

    built_at = tool.stat().st_mtime_ns
    source = source.rename(tmp_path / "moved")
    assert native.state(source, "tool") == "ready"
    assert native.build(source, "tool").stat().st_mtime_ns == built_at

    (source / "main.cpp").write_text("nonsense")
    with pytest.raises(BulkheadError, match=r"Building tool failed: .*main\.cpp:1.*build\.log"):
        native.build(source, "tool")
    assert native.state(source, "tool") == "absent"
