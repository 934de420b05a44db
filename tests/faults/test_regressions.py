"""One direct test for each crash window and full disk that we once got wrong."""

import json
import os
import shutil
import socket

import psutil
import pytest

from orchestrator.agent.container import processes
from orchestrator.agent.container.folder import LAUNCH, RunFolder
from orchestrator.agent.node import containers
from orchestrator.protocol.errors import ConnectionLost, ContainerDown
from orchestrator.protocol.peer import Peer
from orchestrator.transport import code
from tests.faults import product, saboteur
from tests.researcher import until

SUPERVISOR = "agent/container/supervisor/supervisor.py"
SAVE = "    def _save(self) -> None:\n"
# The guardian leads the session, so this spares it.
DIE = "os.getsid(0) != os.getpid() and os.kill(os.getpid(), 9)"
ADMISSION = "agent/node/admission.py"
STATE = "/root/.local/state"
WAIT_FOR_GO = "echo up; until [ -e /tmp/go ]; do sleep 0.1; done"


@pytest.fixture
def changed(local, tmp_path):
    """The researcher on `local`, with lines put into the product after the given ones."""

    def change(*insertions):
        product.copy(tmp_path / "copy", [(name, at, f"{at}{line}\n") for name, at, line in insertions])
        local.env["PYTHONPATH"] = str(tmp_path / "copy")
        return local

    return change


def test_a_supervisor_killed_between_attempts_repeats_none(changed):
    person = changed((SUPERVISOR, SAVE, f"        self._status['attempt'] == 2 and {DIE}"))
    assert person.sh("echo $ORCHESTRATOR_ATTEMPT; false", "--retries", "2", status=1).stdout == "1\n2\n3\n"


def test_a_job_that_is_slow_to_announce_itself_is_not_started_again(changed):
    kill = "os.getsid(os.getppid()) != os.getppid() and os.kill(os.getppid(), 9)"
    announce = "    def announce(self) -> None:\n"
    person = changed(
        ("agent/container/supervisor/tree.py", announce, f"        {kill}; os.system('sleep 1')")
    )
    assert person.sh("echo once").stdout == "once\n"


def test_a_stop_that_could_not_be_saved_outlives_the_supervisor(changed):
    person = changed(
        (SUPERVISOR, SAVE, "        return"), (SUPERVISOR, "        self._watch()\n", f"        {DIE}")
    )
    person.sh("trap 'exit 0' TERM; sleep 100 & wait", "--timeout", "2", status=143)
    assert person.json("show")["state"] == "stopped"


@pytest.mark.parametrize("mishap", ["pass", DIE])
def test_one_twin_tidies_up(changed, tmp_path, mishap):
    note = f"        {mishap}; print(file=open('{tmp_path}/tidied', 'a'), flush=True)"
    person = changed((SUPERVISOR, "        os.nice(19)\n", note))
    guardian = int(person.sh("cut -d ' ' -f 4 /proc/$PPID/stat").stdout)
    until(lambda: not psutil.pid_exists(guardian))
    assert (tmp_path / "tidied").read_text() == "\n"


def test_the_claim_is_made_durable_while_the_job_runs(changed, tmp_path):
    opened = "    descriptor = os.open(path, os.O_RDONLY)\n"
    person = changed(("protocol/files.py", opened, f"    open('{tmp_path}/' + os.path.basename(path), 'w')"))
    until((tmp_path / person.submit("sleep 100")).exists)


def test_a_launch_goes_on_when_the_nursery_dies_with_its_request(changed, tmp_path):
    die_once = f"        os.path.isdir('{tmp_path}/died') or (os.mkdir('{tmp_path}/died'), os._exit(1))"
    person = changed(
        ("agent/container/supervisor/nursery.py", "    for line in sys.stdin.buffer:\n", die_once)
    )
    assert person.json("run", "--detach", "--", "sleep", "100")["state"] == "running"
    assert (tmp_path / "died").exists()


def test_a_second_launch_leaves_the_reserved_room_alone(tmp_path):
    folder = RunFolder(str(tmp_path), "run")
    folder.create({})
    os.utime(folder.room_for_last_words, (1, 1))
    folder.create({})
    assert os.stat(folder.room_for_last_words).st_mtime == 1


def test_an_orphan_in_the_middle_of_an_exec_is_not_overlooked(tmp_path, monkeypatch):
    folder, looks = RunFolder(str(tmp_path), "run"), iter([[], ["a process"]])
    folder.create({})
    folder.claim(LAUNCH)
    monkeypatch.setattr(processes, "of_run", lambda run: next(looks))
    assert folder.look()["orphans"]


def test_a_job_that_fills_the_disk_keeps_its_last_words(orch, lab):
    lab.mount_small_disk(200, "/mnt/small", 8)
    orch.configure("a", runs_dir="/mnt/small")
    assert orch.sh("sleep 1; cat /dev/zero > big 2>&-; echo no room; exit 9", status=9).stdout == "no room\n"


@pytest.fixture
def fill_node(lab):
    lab.mount_small_disk(None, STATE, 16)
    return lambda: lab.on_node(f"cat /dev/zero > {STATE}/filler", check=False)


def test_a_full_node_still_stops_a_run_and_tells_how_another_ended(orch, lab, fill_node):
    ending, endless = orch.submit(f"{WAIT_FOR_GO}; exit 3"), orch.submit("sleep 100")
    until(lambda: all(run["state"] == "running" for run in orch.json("ps")))
    fill_node()
    lab.in_container(200, "touch /tmp/go")
    orch("wait", ending, status=3)
    orch("stop", endless)
    lab.on_node(f"rm {STATE}/filler")
    assert [run["state"] for run in orch.json("ps")] == ["failed", "stopped"]


def test_a_trials_result_waits_until_the_node_can_keep_its_extracts(orch, lab):
    step = {
        "name": "s",
        "command": ["sh", "-c", f"{WAIT_FOR_GO}; echo step 1 loss={{x}}"],
        "minimize": "loss",
    }
    orch.write("sweep.yaml", json.dumps({"steps": [{"sweep": {**step, "parameters": {"x": [2]}}}]}))
    orch("play", "--detach", "sweep.yaml")
    (node,) = lab.node_path(STATE).glob("*/node-*")
    extracts = f"/{(node / 'extracts').relative_to(lab.node_path('/'))}"
    lab.mount_small_disk(None, extracts, 1)
    lab.on_node(f"cat /dev/zero > {extracts}/filler", check=False)
    lab.in_container(200, "touch /tmp/go")
    until(lambda: any("No space" in log.read_text() for log in node.glob("scheduler.log")))
    lab.on_node(f"rm {extracts}/filler")
    orch("wait", "s")
    assert orch.json("sweep", "show", "s")["best"]["value"] == 2


def test_a_run_whose_gpu_went_to_another_queues_again(orch, lab):
    lab.set_gpus(1)
    runs = orch.submit(WAIT_FOR_GO), orch.submit("test -e /tmp/go")
    first, second = (next(lab.node_path(STATE).glob(f"*/node-*/runs/active/{run}.json")) for run in runs)
    placed = {**json.loads(second.read_text()), "placement": json.loads(first.read_text())["placement"]}
    second.with_suffix(".tmp").write_text(json.dumps(placed))
    second.with_suffix(".tmp").replace(second)
    until(lambda: json.loads(second.read_text())["placement"] is None)
    lab.in_container(200, "touch /tmp/go")
    orch("wait", runs[1])


def test_a_run_placed_before_a_reboot_does_not_take_a_gpu_from_another_queue(orch, lab, new_researcher):
    lab.set_gpus(1)
    run = orch.submit("test -e /tmp/go", "--after", orch.submit("sleep 100"))
    paths = sorted(
        lab.node_path(STATE).glob("*/node-*/runs/active/*.json"), key=lambda path: path.stem == run
    )
    orch("disconnect")
    lab.reboot()
    first, second = (json.loads(path.read_text()) for path in paths)
    paths[0].unlink()
    paths[1].write_text(json.dumps({**second, "after": [], "placement": first["placement"]}))
    other = new_researcher(
        {**orch.inventory, "nodes": {lab.name: {**lab.node_entry(), "user": "alice"}}}, "al"
    )
    other.submit(WAIT_FOR_GO)
    until(lambda: "held by al" in orch.json("show", run)["queue_reason"])
    lab.in_container(200, "touch /tmp/go")
    orch("wait", run)


def test_a_trap_may_run_commands_during_the_grace_period(local):
    run = local.submit("trap 'sleep 1 && echo saved; exit' TERM; echo up; sleep 100 & wait")
    local.await_output(run, "up")
    local("stop", run)
    assert local("logs", run).stdout == "up\nsaved\n"


def test_compiled_modules_that_a_full_disk_cut_short_are_made_again(orch, lab):
    orch.sh("true")
    orch("disconnect")
    lab.reboot()
    roots = lab.node_path(STATE), lab.container_path(200, STATE)
    compiled = [path for root in roots for path in root.rglob("*.pyc") if path.stat().st_size > 4096]
    for path in compiled:
        os.truncate(path, 4096)
    assert compiled and orch.sh("echo whole").stdout == "whole\n"


def test_the_scheduler_restarts_its_watchdog(orch, lab):
    def with_role(role):
        return [p for p in lab.processes() if _role(p) == role]

    lab.set_gpus(1)
    orch.submit("sleep 100")
    orch.submit("true")
    orch("disconnect")
    until(lambda: with_role("scheduler") and len(with_role("watchdog")) == 1)
    (first,) = with_role("watchdog")
    first.kill()
    until(lambda: set(with_role("watchdog")) - {first})


def _role(process):
    try:
        return saboteur.role_of(process.pid)
    except OSError:
        return None


def test_an_agent_that_died_as_it_started_is_soon_tried_again(tmp_path, monkeypatch):
    tries, doors = [], containers.Containers(str(tmp_path))
    monkeypatch.setattr(containers, "greet", lambda *_: tries.append("failed"))
    monkeypatch.setattr(containers.proxmox, "running_containers", frozenset)

    def knock():
        with pytest.raises(ContainerDown):
            doors.peer(None)
        return len(tries) > 1

    until(knock)


def test_callers_are_told_when_closing_a_dead_line_fails():
    class DeadLine:
        def close(self):
            raise EOFError

    line, (ours, theirs) = DeadLine(), socket.socketpair()
    with ours, theirs:
        line.recv, line.sendall = ours.recv, ours.sendall
        peer = Peer(line, "the node")
        call = peer.send("ask", {})
        peer.close()
        with pytest.raises(ConnectionLost):
            call.reply()


def test_a_link_that_is_killed_as_it_starts_is_an_outage_to_wait_out(changed, tmp_path):
    doom = tmp_path / "doom"
    die_once = f"    os.path.exists('{doom}') and (os.unlink('{doom}'), os.kill(os.getpid(), 9))"
    person = changed(("transport/link.py", "    if os.fork():\n        os._exit(0)\n", die_once))
    run = person.submit("sleep 1; exit 3")
    person("disconnect")
    doom.touch()
    person("wait", run, status=3)
    assert not doom.exists()


def test_a_cut_during_login_is_an_outage_and_not_a_refusal(orch, lab):
    lab.reconfigure_sshd(
        AuthorizedKeysFile="none",
        AuthorizedKeysCommand='/bin/sh -c "touch /tmp/asked; sleep 20"',
        AuthorizedKeysCommandUser="root",
    )
    with orch.start("exec", "--", "true") as command:
        until(lab.node_path("/tmp/asked").exists)
        lab.relay.refuse()
        assert "Cannot reach" in command.communicate()[1]


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"id": "0", "key": 1}', b"\xff" * 64])
def test_a_damaged_cache_on_the_laptop_is_done_without(orch, lab, damage):
    def spoil():
        cached = [path for path in (orch.home / "cache").rglob("*") if path.is_file()]
        assert len(cached) >= 3, "the inventory, the project's stamps and a run"
        for path in cached:
            path.write_bytes(damage)

    orch.write("version", "one")
    orch.sh("true")
    spoil()
    assert orch.sh("cat version").stdout == "one"
    shutil.rmtree(orch.project / ".git")  # which brings the cache's own empty repository into use
    orch.sh("true")
    spoil()
    assert orch.sh("cat version").stdout == "one"
    spoil()
    lab.relay.refuse()
    assert orch.json("ps", status=None) == []


QUEUED = "            _enter_or_explain(node, submission, private)\n"
FIRST_RECORD = "f'{node.state.path}/runs/active/' + submission['steps'][0]['record']['id'] + '.json'"


def test_a_launch_is_not_refused_when_the_disk_fails_just_after_it_is_queued(changed):
    placed = "                scheduler.tick(node, scouted, with_gpus)\n"
    person = changed((ADMISSION, placed, "                raise OSError(28, 'No space left on device')"))
    assert person.sh("echo once").stdout == "once\n"


def test_a_launch_is_not_refused_when_its_record_is_damaged_just_after_it_is_queued(changed):
    person = changed((ADMISSION, QUEUED, f"            open({FIRST_RECORD}, 'w').close()"))
    assert person.json("run", "--detach", "--", "true")["state"] == "queued"


def test_a_launch_that_failed_halfway_into_the_queue_says_that_it_may_have_started(changed):
    saved = "            state.runs.save(record)\n"
    person = changed((ADMISSION, saved, "            raise OSError(28, 'No space left on device')"))
    said = person.sh("true", status=125).stderr
    assert f"not known whether {person.json('wait', 'last')['id']} was started" in said


def test_a_relative_path_from_a_container_is_not_pushed_to(orch, lab, tmp_path):
    lie = ("agent/container/ops/transfers.py", '{"root": root, "renamed"', '{"root": "astray", "renamed"')
    product.copy(tmp_path / "copy", [lie])
    orch.env["PYTHONPATH"] = str(tmp_path / "copy")
    assert "malformed" in orch("push", orch.write("data", "1"), "/tmp/", status=1).stderr
    assert not lab.container_path(200, "/astray").exists()


def test_a_job_that_ends_before_its_launch_is_answered_keeps_its_metrics(changed):
    last_step = "_after_launch(agent, folder, order, ambient), delay=0.1)\n"
    person = changed(("agent/container/ops/runs.py", last_step, "        time.sleep(1)"))
    person.sh("echo loss=3")
    assert person.json("show")["latest"] == {"loss": 3}


def test_an_upgrade_during_a_login_changes_nothing_that_is_sent(tmp_path, monkeypatch):
    package = product.copy(tmp_path, [])
    monkeypatch.setattr(code, "PACKAGE", str(package))
    agents = code.Agents()
    before = agents.archive()
    (package / "agent/main.py").write_text("raise SystemExit")
    assert agents.archive() == before and code.Agents().version != agents.version
