import contextlib
import os
import uuid

import pytest
import yaml
from hypothesis import settings

from tests.lab import Lab, missing_requirements
from tests.researcher import Researcher, lab_inventory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
REAL_INVENTORY = os.environ.get("TEST_INVENTORY")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip is a failure under CI: {report.longrepr}"
    return report


@pytest.fixture
def new_lab(tmp_path_factory):
    """Starts labs, each a node with its containers."""
    if missing := missing_requirements():
        pytest.skip(missing)
    with contextlib.ExitStack() as labs:
        yield lambda **options: labs.enter_context(Lab(tmp_path_factory.mktemp("lab"), **options))


@pytest.fixture
def lab(new_lab):
    return new_lab()


@pytest.fixture
def new_researcher(tmp_path):
    """Makes researchers, each with a laptop and a project of their own."""
    people = []

    def make(inventory=None, owner="ada"):
        people.append(Researcher(tmp_path / f"laptop-{len(people)}", inventory, owner))
        return people[-1]

    yield make
    for person in people:
        person.leave()


@pytest.fixture
def orch(lab, new_researcher):
    """A researcher whose default target is container 200 of the lab."""
    return new_researcher(lab_inventory(lab))


@pytest.fixture
def local(new_researcher):
    """A researcher whose target is `local`. Needs no lab."""
    return new_researcher()


def _real(new_researcher):
    """A throwaway owner on someone's real default target, who removes their own runs and nothing else."""
    person = new_researcher(owner=f"test-{uuid.uuid4().hex[:8]}")
    with open(REAL_INVENTORY, "rb") as file:
        person.inventory = yaml.safe_load(file)
    person.inventory.pop("notify", None)
    for target in person.inventory["targets"].values():
        target["default_gpus"] = 0
    person.save_inventory()
    person.env |= {name: value for name, value in os.environ.items() if name == "SSH_AUTH_SOCK"}
    yield person
    for run in person.json("ps", "--all"):
        if run["owner"] == person.env["ORCHESTRATOR_USER"]:
            person("stop", "--grace", "0", run["id"])
            person("rm", "--yes", run["id"])


@pytest.fixture(params=["real"] if REAL_INVENTORY else ["container", "machine", "local"])
def anywhere(request, new_researcher):
    """A researcher on each kind of target. Tests that use this must be harmless on a real one."""
    if request.param == "real":
        yield from _real(new_researcher)
    elif request.param == "local":
        yield new_researcher()
    else:
        default = "a" if request.param == "container" else "machine"
        yield new_researcher(lab_inventory(request.getfixturevalue("lab"), default=default))
