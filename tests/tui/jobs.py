"""Jobs for the dashboard to show, started through the client that it uses."""

TRAIN = """
    import json, os, sys
    rate = float(sys.argv[1])
    if rate > 5:
        raise ValueError("the rate is too high")
    with open(os.environ["ORCHESTRATOR_METRICS"], "a") as file:
        for step in range(1, 41):
            print(json.dumps({"step": step, "loss": 8 / (1 + rate * step), "accuracy": step / 50}), file=file)
"""


def finish(ui, name, *command):
    return ui.client.wait(ui.client.run(command, name=name))


def shell(ui, name, script, **options):
    return ui.client.run(["sh", "-c", script], name=name, **options)


def gate(path):
    """Shell code that waits until the test makes this file."""
    return f"until [ -e {path} ]; do sleep 0.05; done"
