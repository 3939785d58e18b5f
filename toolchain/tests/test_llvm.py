import pytest

from bulkhead_policy.errors import BulkheadError
from bulkhead_toolchain import debian, llvm, process


@pytest.fixture
def choose(program, tmp_path, monkeypatch):
    def choose(version):
        config = program("llvm-config", f"printf '%s\\n' {version}" + f" '{tmp_path}'" * 3)
        monkeypatch.setenv("BULKHEAD_LLVM_CONFIG", str(config))

    return choose


def test_the_clang_that_is_found_has_the_librarys_version():
    found = llvm.find()
    assert process.output([found.tool("clang"), "-dumpversion"]).strip() == found.version


def test_a_chosen_llvm_is_used_and_its_gaps_name_its_own_packages(choose, tmp_path):
    choose("21.1.0")
    with pytest.raises(BulkheadError, match=r"has no LLVM headers.*llvm-21-dev"):
        llvm.find()
    (tmp_path / "llvm/IR").mkdir(parents=True)
    (tmp_path / "llvm/IR/Module.h").touch()
    assert llvm.find() == llvm.Llvm("21.1.0", tmp_path, tmp_path, tmp_path)
    with pytest.raises(BulkheadError, match=r"clang: not installed.*clang-21"):
        llvm.find().tool("clang")


@pytest.mark.parametrize(
    ("version", "message"),
    [("14.0.6", "older than 19"), ("nonsense", "not an llvm-config"), ("", "not an llvm-config")],
)
def test_an_unusable_choice_is_explained(version, message, choose):
    choose(version)
    with pytest.raises(BulkheadError, match=message):
        llvm.find()


@pytest.mark.parametrize(
    ("chosen", "remedy"), [("", "apt-get install clang-19"), ("absent", "Set BULKHEAD_LLVM_CONFIG")]
)
def test_no_llvm_is_explained(chosen, remedy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BULKHEAD_LLVM_CONFIG", chosen)
    with pytest.raises(BulkheadError, match=remedy):
        llvm.find()


def test_the_remedy_names_the_packages_that_get_installed():
    assert llvm.packages() == [package.name for package in debian.packages("llvm")]
