"""`metrics` on the terminal."""

import json

import pexpect

REPORT = """
import json, os, sys
with open(os.environ["ORCHESTRATOR_METRICS"], "a") as file:
    for step in range(int(sys.argv[1]) + 1):
        print(json.dumps({"step": step, **eval(sys.argv[2])}), file=file)
"""


def report(person, name, steps, row):
    person.write("report.py", REPORT)
    person("run", "--name", name, "--", "python3", "report.py", steps, row)
    return person.json("show", name)["id"]


def chart(text):
    """Each row's label, and what is drawn in it."""
    return [
        (label.strip(), drawn)
        for label, bar, drawn in (line.partition("|") for line in text.splitlines())
        if bar
    ]


def table(text):
    return [line.split() for line in text.partition("METRIC")[2].splitlines()[1:]]


def test_a_falling_loss_is_drawn_falling_and_summed_up(local):
    report(local, "long", 50_000, "{'lr': 0.5, 'loss': 10 - step / 6250, 'note': 'text'}")
    shown = local("metrics").stdout
    rows = chart(shown)
    assert shown.startswith("loss by step\n")
    assert [round(float(label)) for label, _ in rows if label] == [10, 6, 2]
    indents = [len(drawn) - len(drawn.lstrip()) for _, drawn in rows]
    assert indents == sorted(set(indents)) and indents[0] == 0
    assert table(shown) == [["lr", "0.5", "0.5", "0.5"], ["loss", "2", "2", "10"]]
    assert len(chart(local("metrics", "--all").stdout)) == 2 * len(rows)
    assert "Did you mean 'loss'" in local("metrics", "-m", "los", status=2).stderr


def test_runs_are_compared_on_one_chart_and_can_be_told_apart_without_colour(local):
    low, high = report(local, "low", 10, "{'loss': 1}"), report(local, "high", 20, "{'loss': 100}")
    shown = local("metrics", "low", "high", "--log").stdout
    rows = chart(shown)
    assert f"* low ({low})" in shown and f"o high ({high})" in shown
    assert [label for label, _ in rows if label] == ["100", "10", "1"]
    assert (set(rows[0][1]), set(rows[-1][1])) == ({"o"}, {"*"})
    assert len(rows[-1][1]) * 2 in range(len(rows[0][1]) - 2, len(rows[0][1]) + 3)
    both = local.json("metrics", "low", "high")
    assert (len(both[low]), len(both[high])) == (11, 21)
    assert local.json("metrics", "low") == both[low] == [{"step": step, "loss": 1} for step in range(11)]
    terminal = local.terminal("metrics", "low", "high")
    terminal.expect(pexpect.EOF)
    assert "\x1b[36m⣀" in terminal.before and "\x1b[33m⠉" in terminal.before


def test_odd_metrics_are_told_of_and_stay_text(local):
    local.sh("true")
    assert "has no metrics" in local("metrics").stderr
    report(local, "odd", 3, "{'loss': [0, -1, 1e308, float('nan')][step], '\\x1b[2Jname': 1}")
    done = local("metrics", "--all", env={"PYTHONIOENCODING": "ascii"})
    assert "was NaN" in done.stderr and "\x1b" not in done.stdout and "?" not in done.stdout
    assert "no value above 0" in local("metrics", "--log").stderr
    assert json.loads(local("metrics", "--json").stdout)[-1]["loss"] == "NaN"
