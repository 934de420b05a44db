"""GPU leases and the order of the queue."""

import pytest

from tests.researcher import lab_inventory, until

HOLD = "echo $CUDA_VISIBLE_DEVICES; exec sleep 100"


@pytest.fixture
def lab(new_lab):
    return new_lab(gpus=2)


def reason(person, run, containing):
    return until(lambda: containing in (person.json("show", run)["queue_reason"] or ""))


def test_gpus_are_leased_by_uuid_across_containers_with_overlapping_sets(orch, lab):
    lab.set_gpus(3, visible={200: [0, 1], 201: [1, 2]})
    first = orch.submit(HOLD, "--gpus", "all")
    second = orch.submit(HOLD, "-t", "b")
    third = orch.submit(HOLD, "-t", "b")
    assert [orch.json("show", run)["gpus"] for run in (first, second, third)] == [
        lab.gpu_uuids[:2],
        lab.gpu_uuids[2:],
        [],
    ]
    orch.await_output(first, ",".join(lab.gpu_uuids[:2]))
    reason(orch, third, "held by ada")
    assert orch.sh("echo [$CUDA_VISIBLE_DEVICES]", "--gpus", "0").stdout == "[]\n"
    orch("stop", first)
    orch.await_output(third, lab.gpu_uuids[1])


def test_the_queue_goes_on_with_the_laptop_shut(orch, lab):
    for number in range(3):
        orch.submit(f"sleep 0.5; echo {number} >> /tmp/order", "--gpus", "2")
    orch("disconnect")
    order = lab.container_path(200, "/tmp/order")
    until(lambda: order.exists() and order.read_text() == "0\n1\n2\n")


def test_a_strangers_gpu_is_skipped_and_named(orch, lab):
    with lab.occupy_gpu(0, 600):
        first, second = orch.submit(HOLD), orch.submit(HOLD)
        assert orch.json("show", first)["gpus"] == [lab.gpu_uuids[1]]
        reason(orch, second, "used by")
        gpus = orch.json("targets", "-t", "a")[0]["gpus"]
        assert "pid" in gpus[0]["stranger"] and (gpus[1]["run"], gpus[1]["owner"]) == (first, "ada")
    orch.await_output(second, lab.gpu_uuids[0])


def test_leases_hold_across_unix_users(orch, lab, new_researcher):
    inventory = lab_inventory(lab)
    inventory["nodes"]["pve1"]["user"] = "alice"
    alice = new_researcher(inventory, owner="alice")
    hers = alice.submit(HOLD, "--gpus", "2")
    mine = orch.submit(HOLD, "-t", "b")
    reason(orch, mine, "held by alice")
    # Her scheduler is gone for good, so only a look inside can free the GPUs.
    alice("disconnect")
    lab.on_node("pkill -KILL -u alice; true")
    lab.in_container(200, "pkill -x sleep")
    orch.await_output(mine, "GPU-")
    assert alice.json("wait", hers, status=143)["state"] == "failed"


def test_what_can_never_fit_is_refused_at_once(orch):
    assert "could never start" in orch.sh("true", "--gpus", "3", status=2).stderr
    assert "--gpus" in orch.sh("true", "-e", "CUDA_VISIBLE_DEVICES=0", status=2).stderr
    assert "no venv at /nowhere" in orch.sh("true", "--venv", "/nowhere", status=125).stderr
    assert orch.json("ps", "--all") == []


def test_owners_take_turns_and_a_big_job_is_not_starved(orch, new_researcher):
    colleague = new_researcher(orch.inventory, owner="bo")
    running = [orch.submit(HOLD) for _ in range(2)]
    small = orch.submit(HOLD)
    big = colleague.submit(HOLD, "--gpus", "2")
    orch("stop", running[0])
    reason(orch, small, f"kept for {big}")
    orch("stop", running[1])
    colleague.await_output(big, "GPU-")
    assert orch.state(small) == "queued"


def test_replace_keeps_the_old_runs_gpus(orch, new_researcher):
    colleague = new_researcher(orch.inventory, owner="bo")
    orch.submit(HOLD)
    old = orch.json("show", orch.submit(HOLD, "--name", "dev"))
    waiting = colleague.submit(HOLD)
    new = orch.submit(HOLD, "--name", "dev", "--replace")
    orch.await_output(new, old["gpus"][0])
    assert orch.json("show", old["id"])["stop_reason"] == f"replaced by {new}"
    assert colleague.state(waiting) == "queued"


def test_a_group_goes_where_there_is_room(orch, lab, new_lab):
    lab.set_gpus(2, visible={200: [0], 201: [1]})
    other = new_lab(gpus=1, name="pve2")
    orch.inventory["nodes"]["pve2"] = other.node_entry()
    orch.configure("c", node="pve2", vmid=200, groups=["both"])
    runs = [orch.json("show", orch.submit(HOLD, "-t", "both")) for _ in range(3)]
    assert sorted((run["target"], run["state"]) for run in runs) == [(name, "running") for name in "abc"]
    assert orch.json("show", "last")["id"] == runs[-1]["id"]


def test_after_and_inputs(orch):
    orch.submit("sleep 1; mkdir out; echo weights > out/model", "--name", "make")
    assert orch.sh("cat inputs/m/model", "--input", "m=make:out").stdout == "weights\n"
    assert "left no nothing" in orch.sh("true", "--input", "m=make:nothing", status=125).stderr
    assert "another container" in orch.sh("true", "-t", "b", "--input", "m=make", status=2).stderr
    broken = orch.submit("sleep 0.5; false")
    assert f"{broken} did not succeed" in orch.sh("echo never", "--after", broken, status=143).stderr


def test_a_queued_run_can_be_cancelled_and_never_starts(orch):
    holder, waiting = orch.submit(HOLD, "--gpus", "2"), orch.submit("echo started")
    assert orch.json("stop", waiting)["state"] == "stopped"
    orch("stop", holder)
    orch.sh("true", "--gpus", "2")
    assert orch("logs", "-f", waiting).stdout == ""


def test_low_disk_pauses_the_queue(orch, lab):
    lab.mount_small_disk(200, "/mnt/small", 20)
    orch.configure("a", runs_dir="/mnt/small")
    lab.in_container(200, "head -c 20200000 /dev/zero > /mnt/small/filler")
    run = orch.submit("echo went")
    reason(orch, run, "disk")
    lab.in_container(200, "rm /mnt/small/filler")
    assert orch("logs", "-f", run).stdout == "went\n"


def test_secrets_reach_a_queued_job_and_no_file_on_disk(orch, lab):
    holder = orch.submit(HOLD, "--gpus", "2")
    run = orch.submit(
        "echo ${#HF_TOKEN} $API_KEY; sleep 100",
        "--secret",
        "HF_TOKEN",
        "-e",
        "API_KEY=plain",
        env={"HF_TOKEN": "hunter2hunter2"},
    )
    assert "hunter2" in lab.on_node("cat /run/lock/pct-orchestrator-secrets-0/*").stdout
    orch("disconnect")
    orch("stop", holder)
    orch.await_output(run, "14 plain")
    until(lambda: not lab.on_node("ls /run/lock/pct-orchestrator-secrets-0").stdout)
    assert not any("hunter2" in " ".join(words) for words in lab.command_lines().values())
    for folder in (lab.node_path("/root/.local"), lab.container_path(200, "/root/.local"), orch.home):
        assert not any(b"hunter2" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    shown = orch.json("show", run)
    assert (shown["secrets"], shown["env"]) == (["HF_TOKEN"], {"API_KEY": "********"})
    assert "export NOPE" in orch.sh("true", "--secret", "NOPE", status=2).stderr


def test_thread_counts_follow_the_containers_cpu_quota(orch, lab):
    lab.on_node("sed -i '1i cpulimit: 1' /etc/pve/lxc/200.conf")
    assert orch.sh("echo $OMP_NUM_THREADS", "--gpus", "0").stdout == "1\n"
    assert orch.sh("echo $OMP_NUM_THREADS", "-e", "OMP_NUM_THREADS=7").stdout == "7\n"
