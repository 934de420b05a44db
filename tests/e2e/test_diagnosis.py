"""From a dead or hung run to its cause."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.researcher import until

STORY = Path(__file__).parents[2] / "playbooks/fx_race.py"
DEADLOCK = """
import threading, time
first, second = threading.Lock(), threading.Lock()

def take(mine, yours):
    with mine:
        time.sleep(0.2)
        with yours:
            pass

threads = [threading.Thread(target=take, args=pair) for pair in ((first, second), (second, first))]
[thread.start() for thread in threads]
print("started")
[thread.join() for thread in threads]
"""


def alerts(run):
    return [alert["kind"] for alert in run["alerts"]]


def test_the_story_leads_from_dead_threads_to_the_process_wide_flag(orch):
    shutil.copy(STORY, orch.project)
    done = orch("run", "--", "python", "fx_race.py")
    assert "thread-died" in done.stderr and "fx-trace-race" in done.stderr
    assert "succeeded (thread-died)" in orch("ps").stdout
    found = orch.json("why")
    assert (found["kind"], found["repeats"]) == ("fx-trace-race", "the same error in 3 threads")
    site = found["raise_site"]
    assert site["file"] == "torch/_dynamo/eval_frame.py" and site["state"][0]["name"] == "_is_fx_tracing_flag"
    assert found["own_code"]["file"] == "fx_race.py" and found["facts"]["torch"]
    assert "process-wide" in orch("why").stdout
    assert orch.json("src", "locate", found["message"])[0]["line"] == site["line"]
    assert (
        "raise RuntimeError" in orch("src", "show", "-C", "0", f"_dynamo/eval_frame.py:{site['line']}").stdout
    )
    assert "torch/fx/_symbolic_trace.py" in orch("src", "grep", "_is_fx_tracing_flag").stdout
    log = orch("logs").stdout
    assert (
        json.loads(orch("diagnose", "--json", "--log", "-", input=log).stdout)["fingerprint"]
        == found["fingerprint"]
    )
    assert json.loads(orch("why", "--json", "-t", "a", "--log", "-", input=log).stdout)["raise_site"] == site


def test_the_same_failure_after_an_edit_is_recognised_and_shown_as_it_ran(anywhere):
    anywhere.write("job.py", "def load(row):\n    return row['answer']\n\nload({})\n")
    anywhere("run", "--", "python3", "job.py", status=1)
    anywhere.write(
        "job.py", "# a patch in the wrong place\ndef load(row):\n    return row['answer']\n\nload({})\n"
    )
    assert (
        "the change between them did not fix it"
        in anywhere("run", "--", "python3", "job.py", status=1).stderr
    )
    anywhere.write("job.py", "rewritten = True\n")
    own = anywhere.json("why")["own_code"]
    assert own["lines"][own["line"] - own["first_line"]] == "    return row['answer']"


@pytest.mark.parametrize(
    ("script", "status", "kind"),
    [
        ("echo 'error: none'", 0, "none"),
        ("echo bye; exit 3", 3, "unknown"),
        ("exec python3 -c 'import ctypes; ctypes.string_at(0)'", 139, "segfault"),
        ("kill -KILL $$", 137, "host-oom"),
    ],
)
def test_failures_without_a_traceback(local, script, status, kind):
    local.sh(script, status=status)
    assert local.json("why")["kind"] == kind


def test_a_kill_of_our_own_is_not_taken_for_lack_of_memory(local):
    run = local.submit("trap '' TERM; echo up; sleep 100")
    local.await_output(run, "up")
    local("stop", "--grace", "0", run)
    assert local.json("why")["kind"] == "none"


@pytest.mark.parametrize("py_spy", [True, False])
def test_stacks_of_an_unchanged_job_show_its_deadlock(orch, py_spy):
    if not py_spy:
        orch.configure("a", venv=None)
    orch.write("job.py", DEADLOCK)
    run = orch.submit("python3 job.py & python3 -c 'import time; time.sleep(100)'")
    orch.await_output(run, "started")
    found = until(lambda: (stacks := orch.json("stacks", run))["finding"]["kind"] == "deadlock" and stacks)
    assert found["text"].count("Process ") == 2 and ("most recent call first" not in found["text"]) == py_spy
    assert orch.json("why", run)["kind"] == "deadlock"
    assert orch("logs", run).stdout == "started\n"


def test_a_stall_saves_stacks_and_can_stop_the_run(local):
    local.write("job.py", DEADLOCK)
    done = local("run", "--stall-after", "1s", "--stop-on", "stalled", "--", "python3", "job.py", status=143)
    assert "deadlock" in done.stderr
    assert local.json("stacks")["saved"] and local.json("show")["stop_reason"] == "stalled"


def test_quiet_computing_is_not_a_stall(local):
    busy = "import time\nend = time.time() + 4\nwhile time.time() < end: pass"
    assert (
        alerts(
            local.json("run", "--stall-after", "1.5s", "--stop-on", "stalled", "--", "python3", "-c", busy)
        )
        == []
    )


def test_a_nan_loss_is_noticed_with_the_laptop_away(orch):
    run = orch.submit(
        """while :; do echo '{"loss": NaN}' >> $ORCHESTRATOR_METRICS; sleep 0.1; done""",
        "--stop-on",
        "nan-loss",
    )
    orch("disconnect")
    assert alerts(orch.json("wait", run, status=143)) == ["nan-loss"]
    assert orch.json("why")["kind"] == "nan-loss"


def test_timeout(local):
    assert (
        local.json("run", "--timeout", "1s", "--retries", "3", "--", "sleep", "100", status=143)["attempt"]
        == 1
    )
    assert "--timeout" in local.sh("true", "--timeout", "soon", status=2).stderr


def test_the_environments_own_sitecustomize_still_runs(local):
    local.write("custom/sitecustomize.py", "print('theirs')")
    done = local(
        "run",
        "-e",
        "PYTHONPATH=custom",
        "--",
        sys.executable,
        "-c",
        "import sys; print(sum('hook' in p for p in sys.path))",
    )
    assert done.stdout == "theirs\n0\n"


def test_doctor_names_the_layer_that_fails_and_its_fix(orch, lab):
    def failures(*args):
        (checkup,) = orch.json("doctor", *args, status=None)
        return {check["name"]: check for check in checkup["checks"] if check["status"] == "failed"}

    assert set(failures("-t", "a")) <= {"compiler"}
    lab.set_gpus(1)
    assert "pct set 200" in failures("-t", "a")["device nodes"]["fix"]
    orch.configure("a", venv="/nowhere")
    assert "env sync" in failures("-t", "a")["environment"]["fix"]
    orch.configure("a", vmid=202)
    assert list(failures("-t", "a")) == ["container"]
    lab.relay.refuse()
    assert list(failures("-t", "a")) == ["ssh"]
    orch("doctor", status=1)


def test_a_file_that_was_left_at_home_is_named(local):
    local.write(".gitignore", "*.bin")
    local.write("train.bin", "")
    assert "`!train.bin`" in local("run", "--", "python3", "-c", "open('train.bin')", status=1).stderr


def test_unknown_failures_are_not_called_the_same_without_evidence(local):
    for script in ("echo one thing; exit 3", "echo another; exit 3", "exit 3", "exit 3"):
        assert "Same failure" not in local.sh(script, status=3).stderr


def test_a_mistyped_setting_of_the_trainer_is_the_users_error(local):
    complaint = local("train", "lrr=1", status=2).stdout.strip()
    found = local.json("why")
    assert (found["kind"], found["message"]) == ("user-error", complaint)
    assert "lrr" in complaint and [item["text"] for item in found["evidence"]] == [complaint]
