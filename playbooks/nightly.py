"""A night's work through the Python API: sweep, and fetch the best trial's outputs or explain the failures.

python playbooks/nightly.py playbooks/nightly-sweep.yaml data=/data/chat.jsonl
"""

import sys

from orchestrator import Client, OrchestratorError


def main(playbook: str, *overrides: str) -> int:
    with Client() as client:
        played = client.play(playbook, detach=True, overrides=dict(pair.split("=", 1) for pair in overrides))
        sweep = client.sweep_show(client.wait(played)["steps"][-1]["id"] or "last")
        for group in sweep["failures"]:
            print(f"{group['count']} x {group['kind']}: {client.diagnose(group['runs'][0])['advice']}")
        if not (sweep["best"] and sweep["best"]["run"]):
            print(f"No good trial: {sweep['note'] or sweep['state']}")
            return 1
        print(f"Best: {sweep['best']['params']} with {sweep['metric']} {sweep['best']['value']}")
        client.pull(sweep["best"]["run"], output=f"results/{sweep['id']}")
        return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except OrchestratorError as error:
        sys.exit(str(error))
