"""Playbooks and sweeps."""

import csv
import json
import time
from pathlib import Path
from unittest.mock import ANY

import pytest

from tests.researcher import until

BOWL = """
import sys
x = float(sys.argv[1])
print(f"step 1 loss={(x - 3) ** 2 + 10}")
print({"loss": (x - 3) ** 2, "epoch": 1.0})
"""


def sweep(person, status=0, *, detach=False, **keys):
    person.write("sweep.yaml", json.dumps({"steps": [{"sweep": {"name": "s", **keys}}]}))
    person("play", "sweep.yaml", *(["--detach"] if detach else []), status=status)
    return person.json("sweep", "show", "s")


def states(found):
    return [trial["state"] for trial in found["trials"]]


def test_the_designs_playbook_finishes_with_the_laptop_shut(orch, lab):
    lab.set_gpus(4)
    orch.write(
        "train.py",
        """
        import argparse, json, os
        parser = argparse.ArgumentParser()
        for name in ("steps", "lr", "layers"):
            parser.add_argument(f"--{name}", type=float, default=1)
        given = parser.parse_args()
        row = {"step": 1, "loss": abs(given.lr - 3e-4) + given.layers}
        print(json.dumps(row), file=open(os.environ["ORCHESTRATOR_METRICS"], "a"))
        print(file=open("/tmp/trials", "a"))
        """,
    )
    orch.write(
        "nightly.yaml",
        """
        target: both
        steps:
          - run: {name: smoke, command: [python, train.py, --steps, "5"]}
          - sweep:
              name: lr
              command: [python, train.py, "--lr={lr}", "--layers={layers}"]
              parameters: {lr: [1e-4, 3e-4, 6e-4], layers: [3, 5]}
              search: grid
              minimize: loss
              max_parallel: 4
        """,
    )
    assert "6 trials" in orch("play", "--dry-run", "nightly.yaml").stdout
    assert orch.json("ps", "--all") == []
    playbook = orch.json("play", "--detach", "nightly.yaml")
    orch("disconnect")
    counts = [lab.container_path(vmid, "/tmp/trials") for vmid in (200, 201)]
    until(lambda: sum(len(path.read_text()) for path in counts if path.exists()) == 7)
    assert orch.json("wait", "last")["id"] == playbook["id"]
    found = orch.json("sweep", "show", "lr")
    assert (found["state"], found["best"]["params"], found["best"]["value"]) == (
        "succeeded",
        {"lr": 3e-4, "layers": 3},
        3,
    )
    assert "--lr=3e-4" in orch.json("show", found["best"]["run"])["command"]
    assert found["gpu_hours"] > 0 and states(found) == ["succeeded"] * 6


def test_a_failed_step_stops_the_rest_and_is_diagnosed(local):
    local.write("bad.py", "{}['answer']")
    local.write(
        "p.yaml", "steps:\n- run: python3 bad.py\n- run: echo never\n- diagnose\n- exec: echo skipped\n"
    )
    done = local("play", "--json", "p.yaml", status=1)
    assert [step["state"] for step in json.loads(done.stdout)["steps"]] == [
        "failed",
        "stopped",
        "succeeded",
        "stopped",
    ]
    assert "bad.py:1" in done.stderr and "never\n" not in done.stderr
    assert "p.yaml:4" in local("play", "--detach", "p.yaml", status=2).stderr


def test_values_stay_single_arguments_and_text_in_every_report(local):
    values = ["two words", "$(touch x); `y`", "{other}", "=1+1", "<script>alert(1)</script>", "", "007"]
    local.write(
        "echo.py",
        "import sys; assert len(sys.argv) == 3; print('[' + sys.argv[1] + ']'); "
        "print('score:', len(sys.argv[1]))",
    )
    found = sweep(
        local,
        command=["python3", "echo.py", "{v}", "{other}"],
        parameters={"v": values, "other": ["o"]},
        maximize="score",
    )
    assert [local("logs", trial["run"]).stdout.split("\n")[0] for trial in found["trials"]] == [
        f"[{value}]" for value in values
    ]
    rows = list(csv.DictReader(local("sweep", "show", "--csv").stdout.splitlines()))
    assert rows[0]["v"] == values[4] and "'=1+1" in [row["v"] for row in rows]
    local("sweep", "show", "--html", "report.html")
    page = (local.project / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "<circle" in page


def test_only_a_sound_trial_can_be_best_and_failures_are_grouped(local):
    local.write(
        "job.py",
        """
        import sys, threading, time
        kind = sys.argv[1]
        print("loss=" + {"good": "5", "nan": "nan"}.get(kind, "0.1"))
        if kind.startswith("key"):
            {}["missing"]
        if kind == "thread":
            threading.Thread(target=lambda: 1 / 0).start()
            time.sleep(100)
        """,
    )
    found = sweep(
        local,
        command="python3 job.py {kind}",
        parameters={"kind": ["good", "key1", "key2", "nan", "thread"]},
        minimize="loss",
    )
    assert found["best"]["params"] == {"kind": "good"}
    assert states(found) == ["succeeded", "failed", "failed", ANY, "stopped"]
    assert (found["failures"][0]["count"], found["failures"][0]["message"]) == (
        2,
        "KeyError: 'missing'",
    )
    assert len(found["failures"]) == 3


@pytest.mark.parametrize(
    ("script", "note"), [("import nope", "same way (import-error)"), ("print('hi')", "reported no loss")]
)
def test_a_hopeless_sweep_halts(local, script, note):
    local.write("job.py", script)
    found = sweep(
        local,
        1,
        command="python3 job.py {x}",
        parameters={"x": list(range(200))},
        minimize="loss",
        max_parallel=1,
    )
    assert found["state"] == "failed" and note in found["note"]
    assert states(found).count("stopped") > 170


def test_retry_runs_only_what_failed(local, tmp_path):
    script = f"echo {{x}} >> {tmp_path}/ran; echo loss={{x}}; [ {{x}} != 1 ] || [ -e {tmp_path}/fixed ]"
    assert (
        sweep(local, command=["sh", "-c", script], parameters={"x": [1, 2, 3]}, minimize="loss")["best"][
            "value"
        ]
        == 2
    )
    (tmp_path / "fixed").touch()
    local("sweep", "retry", "s")
    assert local.json("wait", "s")["best"]["value"] == 1
    assert sorted((tmp_path / "ran").read_text().split()) == ["1", "1", "2", "3"]


def test_a_lost_trial_is_retried_and_an_unreachable_one_is_not(orch, lab):
    script = "echo loss={x}; [ -e /root/again ] || { touch /root/again; sleep 100; }"
    sweep(orch, detach=True, command=["sh", "-c", script], parameters={"x": [1]}, minimize="loss")
    until(lab.container_path(200, "/root/again").exists)
    lab.stop_container(200)
    time.sleep(2)
    assert len(orch.json("ps", "--all")) == 1
    lab.start_container(200)
    assert orch.json("wait", "s")["best"]["value"] == 1
    assert [run["state"] for run in orch.json("ps", "--all")] == ["lost", "succeeded"]


def test_a_deadline_frees_the_gpus_and_keeps_the_best(local):
    deadline = time.strftime("%H:%M:%S", time.localtime(time.time() + 5))
    found = sweep(
        local,
        command=["sh", "-c", "echo loss=1; sleep {t}"],
        parameters={"t": [0, 100, 101, 102]},
        minimize="loss",
        max_parallel=2,
        until=deadline,
    )
    assert (found["state"], states(found)) == ("succeeded", ["succeeded", "stopped", "stopped", "stopped"])


def test_stop_takes_a_whole_playbook(local):
    local.write(
        "p.yaml",
        "- sweep: {name: s, command: 'sleep {t}', parameters: {t: [100, 101, 102]}, max_parallel: 1}\n- "
        "run: 'true'\n",
    )
    playbook = local.json("play", "--detach", "p.yaml")["id"]
    until(lambda: local.state("s") == "running")
    assert local.json("stop", playbook)["state"] == "stopped"
    assert {run["state"] for run in local.json("ps", "--all")} == {"stopped"}
    local("wait", "s", status=1)


def test_the_best_trial_is_an_input(local):
    local.write(
        "p.yaml",
        """
        vars: {greeting: best is}
        steps:
          - sweep:
              name: s
              command: [sh, -c, "echo {x} > model; echo result {x}; echo result 9"]
              parameters: {x: [4, 2, 7]}
              metric_pattern: 'result (?P<error>\\S+)'
              minimize: error
              reduce: min
          - run:
              command: [sh, -c, 'echo "$0" $(cat inputs/m)', {greeting}]
              input: {m: "s:best:model"}
        """,
    )
    assert (
        "won: 1\n"
        in local("play", "p.yaml", "--set", "greeting=won:", "--set", "s.parameters.x=[3, 1]").stdout
    )
    assert local.sh("cat inputs/all/model", "--input", "all=s:best").stdout == "1\n"


def test_random_trials_are_dealt_out_to_the_nodes(orch, lab, new_lab):
    lab.set_gpus(3, visible={200: [0, 1, 2]})
    orch.inventory["nodes"]["pve2"] = new_lab(gpus=1, name="pve2").node_entry()
    orch.configure("c", node="pve2", vmid=200, groups=["both"])
    orch.write("bowl.py", BOWL)
    space = {"x": {"low": 0.1, "high": 100.0, "log": True}}
    found = sweep(
        orch,
        target="both",
        command="python3 bowl.py {x}",
        parameters=space,
        search="random",
        trials=8,
        minimize="loss",
    )
    assert sorted(trial["target"] for trial in found["trials"]) == ["a"] * 6 + ["c"] * 2
    assert found["best"]["value"] == pytest.approx(
        min((trial["params"]["x"] - 3) ** 2 for trial in found["trials"])
    )


def test_tpe_chooses_trials_through_the_containers_optuna(orch):
    orch.write("bowl.py", BOWL)
    keys = {
        "command": "python3 bowl.py {x} {n} {c}",
        "search": "tpe",
        "trials": 12,
        "seed": 1,
        "minimize": "loss",
    }
    found = sweep(
        orch,
        parameters={"x": {"low": -5.0, "high": 5.0}, "n": {"low": 1, "high": 9}, "c": ["p", "q"]},
        **keys,
    )
    assert states(found) == ["succeeded"] * 12
    assert len({trial["params"]["x"] for trial in found["trials"]}) == 12
    assert all(
        trial["params"]["n"] in range(1, 10) and trial["params"]["c"] in "pq" for trial in found["trials"]
    )
    orch.configure("a", venv=None)
    assert "pip install optuna" in orch("play", "--detach", "sweep.yaml", status=1).stderr


def test_a_trial_far_behind_the_others_is_pruned(local):
    script = "for i in 1 2 3 4 5; do echo step $i loss={x}; done; [ {x} != 90 ] || sleep 100"
    found = sweep(
        local,
        command=["sh", "-c", script],
        parameters={"x": [1, 90, 2, 3]},
        minimize="loss",
        prune=True,
        max_parallel=1,
    )
    assert [trial["stop_reason"] for trial in found["trials"]] == [None, "pruned", None, None]
    assert (found["state"], found["failures"]) == ("succeeded", [])


def test_one_odd_failure_does_not_keep_a_hopeless_sweep_going(local):
    script = "echo val_loss=1; [ {x} != 0 ]"
    found = sweep(
        local,
        1,
        command=["sh", "-c", script],
        parameters={"x": list(range(99))},
        minimize="eval_loss",
        max_parallel=1,
    )
    assert found["failures"][0]["message"] == "no eval_loss; it reported val_loss"
    assert states(found).count("stopped") > 70


def test_a_sweeps_best_is_a_run_and_a_diverged_trial_is_never_it(local):
    script = "echo loss={x}; [ {x} != 1 ] || echo loss=nan"
    sweep(
        local,
        command=["sh", "-c", script],
        parameters={"x": [1, 2]},
        minimize="loss",
        reduce="min",
        stop_on=[],
    )
    assert local("logs", "s:best").stdout == "loss=2\n"
    assert "s:best" in local("logs", "s", status=1).stderr


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("gpus: 9", "could never start"),
        ("input: {d: 'one:best'}", "cannot come from"),
        ("input: {d: one}, target: b", "another container"),
    ],
)
def test_a_dry_run_finds_what_would_fail_at_night(orch, step, said):
    orch.write("p.yaml", f"- run: {{name: one, command: ls}}\n- run: {{command: ls, {step}}}")
    assert said in orch("play", "--dry-run", "p.yaml", status=2).stderr


def test_the_api_takes_ranges_paths_and_its_own_results(local, monkeypatch):
    with local.client(monkeypatch) as client:
        step = {
            "command": [Path("/bin/sh"), "-c", "echo loss={x} | tee out"],
            "parameters": {"x": range(2)},
            "maximize": "loss",
        }
        found = client.sweep_show(client.play({"steps": [{"sweep": step}]})["steps"][0]["id"])
        run = client.wait(client.run(["cat", "inputs/best/out"], after=found, inputs={"best": found}))
        assert b"".join(client.logs(run)) == b"loss=1\n"
