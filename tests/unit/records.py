"""Records for tests of the pure parts."""

from orchestrator.protocol.records import blank_status


def place(target="a", gpus=1, vmid=200):
    return {
        "target": target,
        "vmid": vmid,
        "runs_dir": None,
        "venv": None,
        "conda": None,
        "env": {},
        "links": {},
        "gpus": gpus,
    }


def record(name, owner="ada", created=0.0, places=None, **fields):
    job = {
        "command": ["true"],
        "snapshot": "s",
        "subfolder": "",
        "env": {},
        "secrets": [],
        "retries": 0,
        "stall_after": 600,
    }
    job |= {
        "stop_on": [],
        "inputs": [],
        **dict.fromkeys(("trainer", "timeout", "resume", "metric_pattern", "gang")),
    }
    empty = (
        "name",
        "parent",
        "git",
        "trial",
        "private",
        "webhook",
        "held_until",
        "queue_reason",
        "placement",
        "stop",
    )
    return {
        **dict.fromkeys((*empty, "status", "verdict", "value")),
        "schema": 1,
        "id": name,
        "owner": owner,
        "project": "/p",
        "created": created,
        "job": job,
        "latest": {},
        "places": places or [place()],
        "after": [],
        "replaces": [],
        "inherited": [],
        **fields,
    }


def start(run, gpus, now=0.0, index=0):
    run["placement"] = {
        "place": index,
        "gpus": gpus,
        "gpu_names": [],
        "driver": None,
        "threads": 1,
        "inputs": {},
    }
    run["placement"] |= {"time": now, "released": False}
    run["status"] = blank_status(started=now or 1.0, attempt=1)
    return run
