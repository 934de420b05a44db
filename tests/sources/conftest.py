import contextlib
import json
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

from orchestrator.agent.container.sources.search import SourceSearch


class Environment:
    """A real, empty venv, and a search of it."""

    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.python = str(folder / "venv/bin/python")
        self.site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        self.cache = folder / "cache"
        self.search = SourceSearch(self.python, str(self.cache))

    def install(self, files):
        for name, text in files.items():
            path = self.site_packages / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())


@pytest.fixture
def environment(tmp_path):
    environment = Environment(tmp_path)
    with contextlib.closing(environment.search):
        yield environment


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("environment"))
    with contextlib.closing(environment.search):
        yield environment


@pytest.fixture(scope="session")
def own_search(tmp_path_factory):
    """A search of the venv that runs the tests, which has torch."""
    with contextlib.closing(SourceSearch(sys.executable, str(tmp_path_factory.mktemp("cache")))) as search:
        yield search


@pytest.fixture(scope="session")
def errors_of():
    """Run a script's `case_*` functions for real: each one's last line as printed, and its frames."""
    reporter = """
import json, traceback
errors = {}
for name, case in list(globals().items()):
    if name.startswith("case_"):
        try:
            case()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frames = [{"file": f.filename, "line": f.lineno, "function": f.name} for f in frames]
            errors[name[5:]] = ["".join(traceback.format_exception_only(error)), frames]
print(json.dumps(errors))
"""

    def run(python, script):
        command = [python, "-c", textwrap.dedent(script) + reporter]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    return run
