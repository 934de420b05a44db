"""`env sync`, with real pip and uv, and wheels that are built here."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from orchestrator import UsageError
from orchestrator.config import dependencies
from tests.researcher import until

UV = Path(sys.executable).with_name("uv")
# A build backend that needs nothing installed: the wheel is the folder's one module.
BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/helper-1-py3-none-any.whl", "w") as wheel:
        wheel.write("helper.py")
        wheel.writestr("helper-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: helper\\nVersion: 1\\n")
        wheel.writestr("helper-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("helper-1.dist-info/RECORD", "helper.py,,\\nhelper-1.dist-info/METADATA,,\\n")
    return "helper-1-py3-none-any.whl"
"""
BUILD_SYSTEM = '[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]'
PROJECT = """
[project]
name = "My_Project"
version = "1"
requires-python = ">=3.9"
dependencies = ["alpha==1"]
[project.optional-dependencies]
train = ["beta"]
all = ["my-project[train,all]"]
"""


def build_wheel(folder, name, version, program=None):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        if program:
            wheel.write(program, f"{name}-{version}.data/scripts/{name}")


@pytest.fixture
def orch(orch, lab):
    for name, version in (("alpha", 1), ("alpha", 2), ("beta", 1)):
        build_wheel(lab.container_path(200, "/wheels"), name, version)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels", "PIP_COMPILE": "0", "UV_OFFLINE": "1"}
    orch.configure("a", venv="/root/my venv", env=offline)
    return orch


def python(person, code, **options):
    return person("exec", "--", "python", "-c", code, **options).stdout.strip()


def changed(person, *options):
    return person.json("env", "sync", *options)[0]["changed"]


def test_a_venv_is_built_then_updated_only_when_something_changed_and_no_run_uses_it(orch, lab):
    assert "env sync" in orch.sh("true", status=125).stderr
    (orch.project / "requirements.txt").write_bytes("-r more/base.txt\r\n".encode("utf-16"))
    orch.write("more/base.txt", "alpha==1")
    assert changed(orch) and python(orch, "import alpha; print(alpha.VERSION)") == "1"

    run = orch.submit("echo started; sleep 600")
    orch.await_output(run, "started")
    orch.write("train.py", "an edit")
    orch.write("more/base.txt", "# pinned\nalpha==1")
    assert not changed(orch)
    orch.write("more/base.txt", "alpha==2")
    assert "A run is using" in orch("env", "sync", status=1).stderr
    assert python(orch, "import alpha; print(alpha.VERSION)") == "1"
    orch("stop", run)
    assert changed(orch) and python(orch, "import alpha; print(alpha.VERSION)") == "2"

    orch("exec", "--", "sh", "-c", 'rm -r "$VIRTUAL_ENV"/lib/*/site-packages/alpha*')
    assert changed(orch) and python(orch, "import alpha; print(alpha.VERSION)") == "2"
    orch.write("more/base.txt", "gamma")
    for _ in range(2):
        assert "No matching distribution found for gamma" in orch("env", "sync", status=1).stderr
    assert not list(lab.container_path(200, "/root/.local").rglob("sync-*"))


def test_the_projects_dependencies_are_installed_and_never_the_project(orch, monkeypatch):
    orch.write("pyproject.toml", PROJECT)
    orch.write("libs/helper/backend.py", BACKEND)
    orch.write(
        "libs/helper/pyproject.toml",
        BUILD_SYSTEM,
    )
    orch.write("requirements.txt", "-e .[all]\n-e ./libs/helper\n")
    for word in ("old", "new"):
        orch.write("libs/helper/helper.py", f"WORD = {word!r}")
        assert orch.client(monkeypatch).env_sync()[0]["changed"]
        assert python(orch, "import alpha, beta, helper; print(helper.WORD)") == word
    names = python(
        orch, "import importlib.metadata as m; print(*(d.metadata['Name'] for d in m.distributions()))"
    ).split()
    assert set(names) - {"pip", "setuptools"} == {"alpha", "beta", "helper"}


def test_a_sync_under_way_holds_off_runs_and_other_syncs(orch, lab):
    gate = "import os, time\nopen('/building', 'w')\nwhile not os.path.exists('/go'): time.sleep(0.05)"
    orch.write("helper/backend.py", gate + BACKEND)
    orch.write("helper/pyproject.toml", BUILD_SYSTEM)
    orch.write("helper/helper.py", "print('installed')")
    orch.write("requirements.txt", "./helper")
    # Conda's layout, and no pip yet.
    lab.in_container(200, "python3 -m venv --without-pip /root/miniconda3/envs/ml")
    lab.in_container(200, "mkdir /root/miniconda3/envs/ml/conda-meta")
    orch.configure("a", venv=None, conda="ml")
    with orch.start("env", "sync") as first:
        try:
            until(lambda: lab.container_path(200, "/building").exists() or first.poll() is not None, 120)
            assert "Another `env sync`" in orch("env", "sync", status=1).stderr
            run = orch.submit("cd /; python -m helper")
        finally:
            lab.container_path(200, "/go").touch()
        assert "now matches" in first.communicate()[0]
    assert orch("logs", "-f", run).stdout == "installed\n"


def test_a_uv_lock_is_installed_exactly_and_a_stale_one_is_refused(orch, lab):
    build_wheel(lab.container_path(200, "/wheels"), "uv", 1, program=UV)
    build_wheel(orch.project / "wheels", "alpha", 1)
    build_wheel(orch.project / "wheels", "beta", 1)
    settings = '[tool.uv]\npackage = true\nno-index = true\nfind-links = ["wheels"]\n'
    orch.write("pyproject.toml", PROJECT.replace("alpha==1", "alpha") + settings)
    lock = [UV, "lock", "--offline", "--no-cache", "--python", sys.executable]
    env = {"HOME": str(orch.folder), "XDG_CONFIG_DIRS": str(orch.folder)}
    subprocess.run(lock, cwd=orch.project, env=env, check=True)
    build_wheel(orch.project / "wheels", "alpha", 2)
    assert changed(orch, "--extra", "train") and not changed(orch, "--extra", "train")
    assert python(orch, "import alpha, beta; print(alpha.VERSION)") == "1"
    orch.write("pyproject.toml", PROJECT.replace("alpha==1", "alpha==2") + settings)
    assert "uv lock" in orch("env", "sync", status=1).stderr

    # A venv that uv made has no pip.
    shutil.copy(UV, lab.container_path(200, "/root/uv"))
    orch(
        "exec",
        "--",
        "sh",
        "-c",
        "mkdir -p .local/bin; mv uv .local/bin; .local/bin/uv venv -p /usr/bin/python3 bare",
    )
    orch.write("other.txt", "--no-index\n-f wheels\nalpha")
    assert changed(orch, "--venv", "bare", "-f", "other.txt")
    assert list(lab.container_path(200, "/root/bare").rglob("alpha-2.dist-info"))


def test_nothing_is_installed_into_what_is_not_a_venv(local):
    assert "has none of" in local("env", "sync", status=2).stderr
    local.write("requirements.txt", "./ignored.whl")
    assert "has no `venv`" in local("env", "sync", status=2).stderr
    assert "not in the snapshot" in local("env", "sync", "--venv", local.folder / "new", status=2).stderr
    local.write("requirements.txt", "")
    assert "is not a venv" in local("env", "sync", "--venv", local.project, status=2).stderr
    assert {path.name for path in local.project.iterdir()} == {".git", "requirements.txt"}


def recipe(folder, files, extras=()):
    for name, text in files.items():
        (folder / name).write_text(text)
    return dependencies.read(str(folder), dependencies.find(str(folder), str(folder)), extras)


@pytest.mark.parametrize(
    "line", [".", "./", "-e .", "-e.", "--editable=.", ".[train]", "-e file:.#egg=x", "x @ file:."]
)
def test_every_spelling_of_the_project_itself_becomes_its_dependencies(tmp_path, line):
    made = recipe(tmp_path, {"pyproject.toml": PROJECT, "requirements.txt": line})
    option, generated = made["texts"]["requirements.txt"].split()
    assert option == "-r" and made["texts"][generated].startswith("alpha==1\n") and not made["local_paths"]


def test_ordinary_requirements_pass_unchanged(tmp_path):
    lines = [
        "--extra-index-url https://wheels.example/cu128",
        "zope.interface[test]>=5 ; sys_platform != 'a/b'",
        "git+https://git.example/a/b.git@v1#egg=b",
        "-e git+ssh://git@git.example/a/c.git#egg=c",
        "d @ https://wheels.example/d-1-py3-none-any.whl",
        "/mnt/wheels/e-1-py3-none-any.whl",
    ]
    made = recipe(tmp_path, {"requirements.txt": "\n".join(lines)})
    assert made["texts"]["requirements.txt"].splitlines() == lines and not made["local_paths"]


@pytest.mark.parametrize(
    ("files", "extras", "words"),
    [
        ({"pyproject.toml": PROJECT}, ["trian"], "Did you mean 'train'"),
        ({"pyproject.toml": "[project"}, [], "not valid TOML"),
        ({"pyproject.toml": "[tool.poetry]"}, [], "poetry export"),
        ({"pyproject.toml": '[project]\ndependencies = "alpha"'}, [], "lists of strings"),
        ({"pyproject.toml": '[project]\ndynamic = ["dependencies"]'}, [], "computes its dependencies"),
        ({"pyproject.toml": PROJECT + '[tool.uv.sources]\nalpha = {index = "ours"}'}, [], "uv lock"),
        ({"requirements.txt": "-r gone.txt"}, [], "Cannot read"),
        ({"requirements.txt": "-e ../sibling"}, [], "outside the project"),
        ({"requirements.txt": "-e .", "setup.py": ""}, [], "the project itself"),
    ],
)
def test_a_list_that_cannot_be_installed_faithfully_is_refused(tmp_path, files, extras, words):
    with pytest.raises(UsageError, match=words):
        recipe(tmp_path, files, extras)
