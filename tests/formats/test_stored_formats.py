"""What a release stored must open in every later one.

Add a folder for a new version, and never edit an old one.
"""

import shutil
from pathlib import Path

import pytest

from orchestrator.config import inventory_file, playbook

SAMPLES = sorted(Path(__file__).parent.glob("version-*"))
STATE = "/root/.local/state/pct-orchestrator"
pytestmark = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


def test_inventory_and_playbook(sample):
    found = inventory_file.parse((sample / "inventory.yaml").read_bytes(), "inventory.yaml")
    assert found["targets"]["gpu-a"]["place"]["links"] == {"data": "/mnt/datasets"}
    steps = playbook.parse((sample / "playbook.yaml").read_bytes(), "playbook.yaml", {}).steps
    assert (steps[0].options["timeout"], steps[1].search["params"]) == (3600, [{"n": "0"}, {"n": "4"}])


def test_records_logs_snapshots_and_schedules(sample, orch, lab):
    orch("ps")
    (node,) = lab.node_path(STATE).glob("node-*")
    shutil.copytree(sample / "node", node, dirs_exist_ok=True)
    shutil.copytree(sample / "container", lab.container_path(200, f"{STATE}/runs"), symlinks=True)
    runs = {run["name"]: run for run in orch.json("ps", "--all")}
    assert {name: run["state"] for name, run in runs.items()} == {
        "smoke": "succeeded",
        "divide-0": "failed",
        "divide-1": "succeeded",
    }
    smoke = runs["smoke"]["id"]
    assert orch("logs", smoke).stdout == orch("rerun", smoke).stdout == "done\n"
    assert orch.json("metrics", smoke) == [{"step": 1, "loss": 1.0}]
    assert orch.json("why", runs["divide-0"]["id"])["own_code"]["file"] == "job.py"
    assert orch.json("sweep", "show", runs["divide-0"]["sweep"])["best"]["value"] == 0.25
    (schedule,) = orch.json("schedule", "ls")
    lab.on_node(f"python3 {STATE}/agents/*/orchestrator/agent/main.py fire {STATE} {schedule['id']}")
    assert orch.json("wait", orch.json("schedule", "ls")[0]["last"])["state"] == "succeeded"
