"""`rerun`, `checkout` and `diff`."""

import os
import random
import shutil

from tests.researcher import lab_inventory

FAILING = """
import json, os
with open(os.environ["ORCHESTRATOR_METRICS"], "a") as file:
    print(json.dumps({"loss": %s}), file=file)
raise %s
"""


def test_rerun_repeats_the_code_and_options_that_ran(anywhere):
    anywhere.write("exp/code.txt", "first\n")
    anywhere.sh("echo weights > model", "--name", "base")
    script = "cat code.txt inputs/m; echo $X $HIDDEN; ls; touch made; exit 3"
    options = ("--name", "job", "-e", "X=1", "--secret", "HIDDEN", "--input", "m=base:model")
    first = anywhere.sh(script, *options, cwd=anywhere.project / "exp", env={"HIDDEN": "h"}, status=3)
    old = anywhere.json("show")
    anywhere.write("exp/code.txt", "second\n")
    anywhere.sh("echo newer > model", "--name", "base")
    assert "HIDDEN is not set" in anywhere("rerun", "job", status=2).stderr
    assert anywhere("rerun", "job", env={"HIDDEN": "h"}, status=3).stdout == first.stdout
    new = anywhere.json("show", "job")
    assert new["id"] != old["id"] and new["snapshot"] == old["snapshot"]
    latest = anywhere("rerun", "--latest-code", "job", env={"HIDDEN": "h"}, status=3)
    assert latest.stdout == first.stdout.replace("first", "second")


def test_resume_keeps_the_working_folder_and_takes_the_fix_along(orch):
    orch.write("job.sh", "echo a >> steps; exit 1")
    orch.write("dropped.txt", "")
    first = orch.json("run", "--", "sh", "job.sh", status=1)["id"]
    orch("rerun", "--resume", status=1)
    orch.write("job.sh", "echo b >> steps; cat steps; ls")
    (orch.project / "dropped.txt").unlink()
    assert orch("rerun", "--resume", "--latest-code", first).stdout.split() == [
        "a",
        "a",
        "b",
        "job.sh",
        "steps",
    ]
    pulled = orch("pull", first, "-o", orch.folder / "out")
    assert "resumed" in pulled.stderr and os.listdir(orch.folder / "out") == ["steps"]
    assert orch("rerun").stdout.split() == ["b", "job.sh", "steps"]


def test_resume_refuses_a_folder_that_is_in_use_or_a_colleagues(orch, lab, new_researcher):
    first = orch.submit("[ -e once ] && echo again && sleep 600; touch once")
    orch("wait", first)
    colleague = new_researcher(lab_inventory(lab), owner="grace")
    assert "--any-owner" in colleague("rerun", "--resume", first, status=125).stderr
    assert "came from" in colleague("rerun", "--latest-code", first, status=2).stderr
    assert colleague.json("rerun", first)["owner"] == "grace"
    second = orch.json("rerun", "--resume", "--detach")["id"]
    orch.await_output(second, "again")
    for run in (first, second):
        assert f"stop {second}" in orch("rerun", "--resume", run, status=125).stderr


def test_a_rerun_of_a_trial_is_a_plain_run(local, monkeypatch):
    with local.client(monkeypatch) as client:
        local.write("plan.yaml", "steps:\n- sweep: {name: s, command: [echo, '{x}'], parameters: {x: [7]}}")
        local("play", "plan.yaml")
        [trial] = client.show("s")["trials"]
        output = []
        again = client.rerun(trial["run"], follow=output.append)
        assert (b"".join(output), again["sweep"], again["name"]) == (b"7\n", None, None)
        assert [found["run"] for found in client.show("s")["trials"]] == [trial["run"]]


def test_checkout_restores_the_code_as_it_was_sent(orch, lab):
    orch.write("pkg/deep/code.py", "original")
    orch.write("empty", "")
    orch.write("tool", "#!/bin/sh").chmod(0o755)
    (orch.project / "link").symlink_to("pkg")
    weights = random.Random(1).randbytes(9 << 20)
    (orch.project / "weights").write_bytes(weights)
    orch.sh("echo spoiled > pkg/deep/code.py; touch output")
    orch.write("pkg/deep/code.py", "edited")
    copy = orch.folder / "copy"
    assert orch.json("checkout", "last", copy)["files"] == 5
    assert (copy / "link/deep/code.py").read_text() == "original" and (
        copy / "weights"
    ).read_bytes() == weights
    assert orch.json("deploy", cwd=copy)["snapshot"] == orch.json("show")["snapshot"]
    assert "not an empty folder" in orch("checkout", "last", ".", status=2).stderr

    store = lab.container_path(200, "/root/.local/state/pct-orchestrator/runs/.store")
    for path in store.rglob("*"):
        if path.is_file() and b"original" in (data := path.read_bytes()):
            path.write_bytes(data.replace(b"original", b"tampered"))
    assert "no longer whole" in orch("checkout", "last", orch.folder / "bad", status=1).stderr
    assert os.listdir(orch.folder / "bad") == []
    shutil.rmtree(store)
    assert "--latest-code" in orch("rerun", status=125).stderr


def test_the_bundled_trainer_is_part_of_a_runs_code(local):
    gate = local.submit("sleep 600")
    first = local.json("train", "--detach", "--after", gate, "demo")["id"]
    again = local.json("rerun", "--detach", first)
    assert gate in again["queue_reason"]
    local("checkout", again["id"], "copy")
    assert (local.project / "copy/trainer/__main__.py").is_file()


def test_diff_shows_what_differs_and_masks_secrets(local):
    def launch(name, loss, error, token, version):
        local.write("job.py", FAILING % (loss, error))
        site = local.folder / name
        (site / f"tool-{version}.dist-info").mkdir(parents=True)
        (site / f"tool-{version}.dist-info/METADATA").write_text(f"Name: tool\nVersion: {version}\n")
        options = ("--name", name, "-e", f"HF_TOKEN={token}", "-e", "SAME=1", "-e", f"LR={loss}")
        local("run", *options, "--", "python3", "job.py", name, status=1, env={"PYTHONPATH": str(site)})

    local.write("same.txt", "same")
    local.write("gone/old.txt", "old")
    launch("one", 2.5, "KeyError('x')", "hunter1", "1.0")
    shutil.rmtree(local.project / "gone")
    local.write("blob", "\0")
    launch("two", 1.5, "ValueError('\x1b[2J')", "hunter2", "2.0")
    found = local.json("diff", "one", "two")
    assert [(c["path"], c["change"], bool(c["patch"])) for c in found["code"]] == [
        ("blob", "added", False),
        ("gone/old.txt", "removed", True),
        ("job.py", "modified", True),
    ]
    assert found["settings"] == {"command": ["python3 job.py one", "python3 job.py two"]}
    assert found["env"] == {"HF_TOKEN": ["********", "********"], "LR": ["2.5", "1.5"]}
    assert found["packages"] == {"tool": ["1.0", "2.0"]}
    assert (found["metrics"], found["same_failure"]) == ({"loss": [2.5, 1.5]}, False)
    text = local("diff", "one").stdout
    assert "-raise KeyError" in text and "+raise ValueError" in text and "\x1b" not in text
    assert "hunter" not in text + str(found)
    local("rerun", status=1, env={"PYTHONPATH": str(local.folder / "two")})
    text = local("diff", found["second"]["id"]).stdout
    assert "Both failed the same way" in text and "The same: code, command, environment, packages" in text


def test_diff_spans_containers_and_says_what_it_could_not_compare(orch, lab):
    orch.write("code.py", "a\n")
    orch.sh("true", "--name", "one")
    orch.write("code.py", "b\n")
    orch.sh("true", "-t", "b")
    assert "-a\n+b\n" in orch.json("diff", "one")["code"][0]["patch"]
    lab.stop_container(200)
    found = orch.json("diff", "one")
    assert (sorted(found["not_compared"]), found["settings"]) == (
        ["code", "packages"],
        {"target": ["a", "b"]},
    )
    assert "The same: command, environment." in orch("diff", "one").stdout
