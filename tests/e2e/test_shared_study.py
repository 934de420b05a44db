"""TPE on two nodes, through a real PostgreSQL."""

import glob
import json
import os
import shutil
import subprocess
import tempfile

import optuna
import pytest

from tests.lab.ports import reserve_port
from tests.researcher import lab_inventory

PASSWORD = "correct-horse"


@pytest.fixture
def database():
    programs = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
    if not programs or os.geteuid() != 0:
        pytest.skip("needs root and PostgreSQL: apt install postgresql")
    with tempfile.TemporaryDirectory() as folder, reserve_port() as reserved:
        shutil.chown(folder, "nobody")
        port = reserved.getsockname()[1]

        def run(program, *args, **options):
            argv = [f"{programs[-1]}/{program}", "-D", f"{folder}/data", *args]
            subprocess.run(argv, user="nobody", cwd=folder, check=True, stdout=subprocess.DEVNULL, **options)

        with open(f"{folder}/password", "w") as file:
            file.write(PASSWORD)
        run("initdb", "--no-sync", "-U", "optuna", "-A", "scram-sha-256", f"--pwfile={folder}/password")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql+psycopg2://optuna@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def test_nodes_share_a_study(new_lab, new_researcher, database, monkeypatch):
    first, second = new_lab(), new_lab(name="pve2")
    person = new_researcher(lab_inventory(first))
    person.inventory["nodes"]["pve2"] = second.node_entry()
    # The nodes themselves, which share this machine's loopback.
    person.configure("machine", groups=["pair"])
    person.configure("other", node="pve2", venv=str(second.venv), groups=["pair"])
    step = {
        "name": "s",
        "command": "echo loss={x}",
        "parameters": {"x": {"low": 0.0, "high": 1.0}},
        "minimize": "loss",
    }
    step |= {"search": "tpe", "trials": 6, "storage": database, "secret": "PGPASSWORD"}
    person.write("p.yaml", json.dumps({"target": "pair", "steps": [{"sweep": step}]}))
    person("play", "p.yaml", env={"PGPASSWORD": PASSWORD})
    found = person.json("sweep", "show", "s")
    assert sorted(trial["target"] for trial in found["trials"]) == ["machine"] * 3 + ["other"] * 3
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    study = optuna.load_study(study_name=f"s-{found['id']}", storage=database)
    assert {t.user_attrs["run"]: t.value for t in study.trials} == {
        t["run"]: t["value"] for t in found["trials"]
    }
