import pytest

from orchestrator.protocol.errors import UsageError


@pytest.fixture(scope="module")
def search(shared_environment):
    files = {"pack/__init__.py": "", "pack/sub/frame.py": "a\nb\nc\nd\n", "other/x.py": "x\n"}
    shared_environment.install({**files, "pack/a/utils.py": "a\n", "pack/b/utils.py": "b\n"})
    return shared_environment.search


@pytest.mark.parametrize(
    "name",
    [
        "frame.py",
        "./sub/frame.py",
        "pack/sub/frame.py",
        "/elsewhere/lib/python3.12/site-packages/pack/sub/frame.py",
    ],
)
def test_any_name_for_the_file_will_do(search, shared_environment, name):
    assert search.show(name, 4, "pack", context=1) == {
        "file": "pack/sub/frame.py",
        "path": str(shared_environment.site_packages / "pack/sub/frame.py"),
        "line": 4,
        "first_line": 3,
        "lines": ["c", "d"],
    }


def test_a_path_in_another_package_needs_no_package_option(search, shared_environment):
    assert search.show(str(shared_environment.site_packages / "other/x.py"), 1)["lines"] == ["x"]
    assert search.show("other/x.py", 1, "pack")["lines"] == ["x"]


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("utils.py", 1, r"(?s)2 files .*pack/a/utils\.py\n  pack/b/utils\.py"),
        ("rame.py", 1, "has no file"),
        ("wrong/frame.py", 1, r"These have that name:\n  pack/sub/frame\.py"),
        ("frame.py", 5, "has 4 lines"),
        ("frame.py", 0, "no line 0"),
    ],
)
def test_says_what_is_wrong(search, name, line, complaint):
    with pytest.raises(UsageError, match=complaint):
        search.show(name, line, "pack")
