"""One job in several containers, over gloo."""

import json

import pytest

from tests.researcher import until

ALL_REDUCE = """
import sys, time, torch, torch.distributed as group
group.init_process_group("gloo")
total = torch.tensor([group.get_rank() + 1])
group.all_reduce(total)
print(f"rank {group.get_rank()} has {total.item()} {sys.argv[1:]}")
open(f"shard{group.get_rank()}", "w")
if "--fail" in sys.argv:
    if group.get_rank() == 1:
        {}["answer"]
    time.sleep(100)
group.destroy_process_group()
"""


@pytest.fixture
def two_nodes(orch, lab, new_lab):
    other = new_lab(name="pve2", network=lab)
    orch.inventory["nodes"]["pve2"] = other.node_entry()
    orch.configure("c", node="pve2", vmid=200, venv=str(other.venv))
    return other


@pytest.mark.parametrize("second", ["b", "c"])
def test_members_meet_and_their_lines_are_labelled(orch, two_nodes, second):
    orch.write("job.py", ALL_REDUCE)
    lines = orch("run", "-t", f"a,{second}", "--", "python", "job.py", "--n", "x y").stdout.splitlines()
    assert {"[a] rank 0 has 3 ['--n', 'x y']", f"[{second}] rank 1 has 3 ['--n', 'x y']"} <= set(lines)
    assert orch("logs", "-t", second, "--grep", "has").stdout == "rank 1 has 3 ['--n', 'x y']\n"
    assert orch.json("show")["target"] == f"a,{second}"
    assert orch.json("pull")["sent"] == ["shard0", "_members/1/shard1"]


def test_one_failed_member_stops_the_rest_with_the_laptop_shut(orch, two_nodes):
    orch.write("job.py", ALL_REDUCE)
    run = orch.json("run", "--detach", "-t", "a", "-t", "c", "--", "python", "job.py", "--fail")["id"]
    orch("disconnect")
    assert orch.json("wait", run, status=1)["state"] == "failed"
    found = orch.json("why", run)
    assert (found["exception"], found["facts"]["member"]) == ("KeyError", "1, on c")


def test_all_gpus_are_leased_or_none(orch, lab, two_nodes):
    lab.set_gpus(2, visible={200: [0], 201: [1]})
    two_nodes.set_gpus(1)
    holder = orch.submit("sleep 100", "-t", "b")
    assert "needs room on all at once" in orch.sh("true", "-t", "c,b", status=125).stderr
    assert not any(run["started"] for run in orch.json("ps", "--all") if run["id"] != holder)
    job = orch.submit("sleep 100", "-t", "a,b", "--name", "job")
    assert (orch.state(job), orch.json("show", job)["gpus"]) == ("queued", [])
    replaced, job = job, orch.submit("sleep 100", "-t", "a,b", "--name", "job", "--replace")
    assert {run["state"] for run in orch.json("ps", "--all") if run["gang"] == replaced} == {"stopped"}
    orch("stop", holder)
    until(lambda: orch.json("show", job)["gpus"] == lab.gpu_uuids)
    assert orch.json("stop", job)["state"] == "stopped"


def test_members_that_cannot_reach_each_other_are_refused(orch, lab):
    lab.in_container(201, "for link in $(ls /sys/class/net); do busybox ip link set $link down; done")
    assert "b cannot reach a" in orch.sh("true", "-t", "a,b", status=125).stderr
    assert orch.json("ps", "--all") == []


def test_a_run_after_the_job_waits_for_every_member(orch, lab, two_nodes):
    job = orch.submit("true", "-t", "a,b")
    later = orch.submit("true", "--after", job)
    members = {run["id"] for run in orch.json("ps", "--all") if run["gang"] == job}
    orch("wait", later)
    state = lab.node_path("/root/.local/state/pct-orchestrator")
    (record,) = until(lambda: list(state.glob(f"node-*/runs/finished/{later}.json")))
    assert set(json.loads(record.read_text())["after"]) == members and len(members) == 2
    wide = orch.submit("true", "-t", "a,c")
    assert "several nodes" in orch.sh("true", "--after", wide, status=2).stderr
