"""The manual's examples: those of the main pages are run, and all others must at least parse."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from orchestrator import Run, Sweep
from orchestrator.cli.main import orchestrator
from orchestrator.client.deploys import Deployment
from orchestrator.client.diagnoses import Diagnosis
from orchestrator.client.sweep_reports import Playbook, TrialReport
from orchestrator.config import inventory_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("orchestrator ")]


@pytest.fixture
def reader(orch):
    targets = orch.inventory["targets"]
    orch.inventory["targets"] = {f"gpu-{name}": {**targets[name], "groups": ["nightly"]} for name in "ab"}
    orch.inventory["default"] = "gpu-a"
    orch.save_inventory()
    orch.write("train.py", "print('step 1 loss=2.5')\nprint('step 2 loss=1.5')\n")
    return orch


@pytest.mark.parametrize("name", ["daily-loop", "debugging", "sweeps", "python-api"])
def test_the_examples_run(reader, name):
    page = ROOT / f"docs/{name}.md"
    for block in blocks(page, "yaml"):
        if block.startswith("# inventory.yaml"):
            assert inventory_file.parse(block.encode(), name)["notify"]
        else:
            reader.write(block.split()[1], block)
    for words in commands(page):
        reader(*words)
    for block in blocks(page, "python"):
        done = subprocess.run(
            [sys.executable, "-c", block], cwd=reader.project, env=reader.env, capture_output=True
        )
        assert b"'loss': 1.5" in done.stdout, done.stderr
    assert reader.json("ps")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        command, context = orchestrator, click.Context(orchestrator)
        words = words[: next((at for at, word in enumerate(words) if word in ("|", ">", "<", "&&")), None)]
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(context, words.pop(0))
        command.make_parser(context).parse_args(words)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
        ]


@pytest.mark.parametrize("shape", [Run, Sweep, TrialReport, Playbook, Deployment, Diagnosis])
def test_the_reference_has_every_json_key(shape):
    rows = [set(re.findall(r"`(\w+)`", row)) for row in (ROOT / "docs/reference.md").read_text().splitlines()]
    assert any(row >= shape.__annotations__.keys() for row in rows)
