"""Runs outlive links, agents, containers' stops and reboots, and say truthfully what became of them."""

import contextlib
import signal
import time

import psutil
import pytest

from tests.researcher import until

NODE_STATE = "/root/.local/state/pct-orchestrator/node-*"


def named(lab, name):
    return [process for process in lab.processes() if process.name() == name and process.status() != "zombie"]


def test_a_follower_gets_every_byte_once_across_cuts(orch, lab):
    script = "for i in $(seq 1 60); do seq ${i}0000 ${i}9999; sleep 0.05; done"
    with orch.start("run", "--", "sh", "-c", script) as follower:
        seen = []
        for _ in range(4):
            seen.append(follower.stdout.read(400_000))
            lab.relay.cut()
        seen.append(follower.stdout.read())
        assert follower.wait() == 0
    assert "".join(seen) == "".join(f"{number}\n" for number in range(10000, 610000))


def test_a_launch_whose_reply_is_lost_starts_once(orch, lab):
    orch.sh("true")
    lab.relay.set_delay(1.0)
    marks = lab.container_path(200, "/tmp/marks")
    with orch.start("run", "--", "sh", "-c", "echo x >> /tmp/marks; echo out") as launch:
        until(marks.exists)
        lab.relay.cut()
        lab.relay.set_delay(0)
        assert (launch.stdout.read(), launch.wait()) == ("out\n", 0)
    assert marks.read_text() == "x\n"


def test_a_client_that_gives_up_on_a_launch_says_that_it_does_not_know(orch, lab):
    orch.sh("true")
    lab.relay.set_delay(1.0)
    with orch.start("run", "--", "touch", "/tmp/mark", env={"ORCHESTRATOR_PATIENCE": "0.5"}) as launch:
        until(lab.container_path(200, "/tmp/mark").exists)
        lab.relay.refuse()
        assert launch.wait() == 125
        said = launch.stderr.read()
    lab.relay.restore()
    lab.relay.set_delay(0)
    assert f"not known whether {orch.json('show')['id']} was started" in said


def test_an_unreachable_nodes_runs_keep_their_state_and_the_ends_of_their_logs(orch, lab):
    orch.sh("echo farewell", "--name", "done")
    live = orch.submit("sleep 100")
    until(lambda: orch.json("ps") and list(orch.home.rglob("*.log")))
    lab.relay.refuse()
    assert [(run["state"], run["stale"]) for run in orch.json("ps")] == [
        ("succeeded", True),
        ("running", True),
    ]
    assert orch.json("show", live)["stale"]
    assert orch("logs", "done").stdout == "farewell\n"
    orch("wait", "done")
    assert "Cannot reach" in orch.sh("true", status=125).stderr
    orch("wait", live, status=125, env={"ORCHESTRATOR_PATIENCE": "0.5"})


def test_a_silent_node_is_noticed(orch, lab):
    run = orch.submit("sleep 100")
    lab.relay.silence()
    assert orch.json("show", run)["stale"]
    lab.relay.restore()
    assert not orch.json("show", run)["stale"]


@pytest.mark.parametrize("victim", ["orch-supervisor", "orch-guardian"])
def test_killing_either_half_of_the_supervisor_loses_nothing(orch, lab, victim):
    run = orch.submit("echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exit 3")
    orch.await_output(run, "before")
    (process,) = named(lab, victim)
    process.kill()
    lab.in_container(200, "touch /tmp/go")
    assert orch("logs", "-f", run).stdout == "before\nafter\n"
    orch("wait", run, status=3)


def test_a_run_without_a_supervisor_is_lost_and_keeps_its_gpu_until_its_processes_go(orch, lab):
    lab.set_gpus(1)
    run = orch.submit("echo up; exec sleep 100")
    orch.await_output(run, "up")
    pair = named(lab, "orch-guardian") + named(lab, "orch-supervisor")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in pair:
            process.send_signal(number)
    assert orch.json("wait", run, status=125)["state"] == "lost"
    waiting = orch.submit("true")
    time.sleep(0.5)
    assert orch.state(waiting) == "queued"
    orch("stop", run)
    orch("wait", waiting)
    assert not named(lab, "sleep")


def test_a_stopped_container_makes_runs_stale_frees_its_gpus_and_keeps_its_queue(orch, lab):
    lab.set_gpus(1)
    running, queued = orch.submit("sleep 100"), orch.submit("echo at last")
    lab.stop_container(200)
    assert [(run["state"], run["stale"]) for run in orch.json("ps")] == [("running", True), ("queued", False)]
    assert "is stopped" in orch.sh("true", status=125).stderr
    orch.sh("true", "-t", "b")
    lab.start_container(200)
    assert orch("logs", "-f", queued).stdout == "at last\n"
    assert orch.state(running) == "lost"


def test_after_a_reboot_the_next_command_revives_the_queue(orch, lab):
    lab.set_gpus(1)
    running = orch.submit("sleep 100")
    with_secret = orch.submit("true", "--secret", "TOKEN", env={"TOKEN": "x"})
    orch.submit("touch /tmp/revived")
    lab.reboot()
    orch("ps")
    orch("disconnect")
    until(lab.container_path(200, "/tmp/revived").exists)
    assert orch.state(running) == "lost"
    assert "forgot the secret TOKEN" in orch.json("show", with_secret)["stop_reason"]


def test_the_watchdog_restarts_the_scheduler(orch, lab):
    lab.set_gpus(1)
    orch.submit("until [ -e /tmp/go ]; do sleep 0.1; done")
    orch.submit("touch /tmp/next")
    orch("disconnect")

    def schedulers():
        both = [process for process, words in lab.command_lines().items() if "scheduler" in words]
        with contextlib.suppress(psutil.NoSuchProcess):
            return [process for process in both if process.parent() in both]

    until(schedulers)[0].kill()
    lab.in_container(200, "touch /tmp/go")
    until(lab.container_path(200, "/tmp/next").exists)


def test_the_exit_status_is_recorded_on_a_full_disk(orch, lab):
    lab.mount_small_disk(200, "/mnt/small", 8)
    orch.configure("a", runs_dir="/mnt/small")
    orch.sh("echo first; sleep 0.5; cat /dev/zero > big 2>/dev/null; sleep 2.5; exit 9", status=9)
    run = orch.json("show")
    assert (run["state"], [alert["kind"] for alert in run["alerts"]]) == ("failed", ["disk-low"])
    assert orch("logs").stdout == "first\n"


def test_a_damaged_or_newer_record_is_left_alone_and_keeps_its_gpu(orch, lab):
    lab.set_gpus(1)
    run = orch.submit("echo up; sleep 100")
    orch.await_output(run, "up")
    lab.on_node(f"""sed -i 's/"schema": 1/"schema": 2/' {NODE_STATE}/runs/active/{run}.json""")
    waiting = orch.submit("true")
    assert "newer version" in orch("show", run, status=1).stderr
    assert run in orch("ps").stderr
    assert orch.state(waiting) == "queued"
    lab.in_container(200, "pkill -x sleep")
    orch("wait", waiting)
    assert '"schema": 2' in lab.on_node(f"cat {NODE_STATE}/runs/active/{run}.json").stdout


def test_a_run_in_a_destroyed_container_can_be_let_go(orch, lab):
    run = orch.submit("sleep 100")
    lab.stop_container(200)
    lab.on_node("rm /etc/pve/lxc/200.conf")
    assert orch.json("show", run)["stale"]
    assert orch.json("stop", run)["state"] == "lost"
    guests = lab.node_path("/etc/pve/.vmlist")
    guests.write_text('{"ids": {"200": {"node": "pve2", "type": "lxc"}}}')
    assert "now on the node pve2" in orch("rm", "--yes", run, status=1).stderr
    guests.write_text('{"ids": {}}')
    orch("rm", "--yes", run)
    assert orch.json("ps", "--all") == []
