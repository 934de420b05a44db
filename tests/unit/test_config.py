import datetime
import zoneinfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agent.node.clocks import next_time_of_day
from orchestrator.client.plans import deal
from orchestrator.config import inventory_file, playbook, search_space
from orchestrator.protocol.errors import UsageError

INVENTORY = """\
default: gpu-a
nodes:
  pve1:
    host: pve1.example
    port: 2222
targets:
  gpu-a:
    node: pve1
    vmid: 200
    env: {RATE: 1e-4, FLAG: no, PYTHON: 3.10}
    groups: [nightly, big]
notify: {url: "https://ntfy.example/lab"}
"""
SWEEP = """\
steps:
  - sweep:
      name: lr
      command: [python, train.py, "--lr={lr}"]
      parameters: {lr: [1e-4, 3e-4]}
      minimize: loss
"""
BOMB = "x-a0: &a0 [x]\n" + "".join(f"x-a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


def inventory(text, encoding="utf-8"):
    return inventory_file.parse(text.encode(encoding), "inventory.yaml")


def plan(text, **overrides):
    return playbook.parse(text.encode(), "p.yaml", overrides)


def test_values_are_kept_as_typed():
    found = inventory(INVENTORY)
    assert found["targets"]["gpu-a"]["place"]["env"] == {"RATE": "1e-4", "FLAG": "no", "PYTHON": "3.10"}
    assert found["notify"]["format"] == "ntfy"


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "  \n", "utf-16"),
        ("vmid: 200", 'VMID: "200"', "utf-8"),
        ("[nightly, big]", "nightly, big", "utf-8"),
        ("host: pve1.example\n    port: 2222", "Host: pve1.example:2222", "utf-8"),
        ("default", "---\ndefault", "utf-8"),
        ("    node: pve1", "    <<: {node: pve1, vmid: 999}", "utf-8"),
    ],
)
def test_an_inventory_as_people_save_it_reads_the_same(old, new, encoding):
    assert inventory(INVENTORY.replace(old, new), encoding) == inventory(INVENTORY)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("vmid", "vimd", "inventory.yaml:9: Unknown key 'vimd' in `gpu-a`.\nDid you mean 'vmid'?"),
        ("vmid: 200", "vmid:", "inventory.yaml:9: `vmid` is empty"),
        ("vmid: 200", "vmid: 200\n    vmid: 201", "inventory.yaml:10: `vmid` is given twice"),
        ("vmid: 200", "vmid: 2OO", "must be a number"),
        ("    vmid", "\tvmid", "not tabs"),
        ("node: pve1", "node: pve", "Did you mean 'pve1'?"),
        ("default: gpu-a", "default: gpu_a", "Did you mean 'gpu-a'?"),
        ("pve1.example", "\u201cpve1.example\u201d", "curly quotes"),
        ("pve1.example", "-oProxyCommand=x", "not a host name"),
        ("vmid: 200", "links: {../up: /mnt}", "would not be inside"),
        ("https://", "", "starts with https://"),
        ("ntfy.example", "[abc]", "inventory.yaml:12: `notify` needs a `url`"),
        ("ntfy.example", "ntfy.example:lab", "inventory.yaml:12: `notify` needs a `url`"),
        ("pve1.example", "pve1.example:0", "not a host name"),
        ("node: pve1", "node:\xa0pve1", "Line 8 has a no-break space"),
        ("default", "```yaml\ndefault", "Remove the ``` lines"),
        ("2222", "[" * 5000, "levels deep"),
    ],
)
def test_a_bad_inventory_gets_its_line_and_a_likely_fix(old, new, said):
    with pytest.raises(UsageError) as refusal:
        inventory(INVENTORY.replace(old, new))
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("sweep:", "swep:", "p.yaml:2: There is no verb 'swep'.\nDid you mean 'sweep'?"),
        ("minimize", "minimze", "p.yaml:6: Unknown key 'minimze' in `sweep`.\nDid you mean 'minimize'?"),
        ("={lr}", "={lrr}", "It has {lrr}. Did you mean 'lr'?"),
        ("      name", "    name", "p.yaml:"),
        ("[1e-4, 3e-4]", "{low: 1e-5, high: 1e-3}", "search: random"),
        ("[1e-4, 3e-4]", "{low: 0, high: 1}", "could mean 0 or 1"),
        ("{lr: [1e-4, 3e-4]}", "\n        lr: 1e-4, 3e-4", "one value or several"),
        (
            "[1e-4, 3e-4]",
            "[1]" + "".join(f", p{n}: {list(range(10))}" for n in range(9)),
            "1,000,000,000 trials",
        ),
        ("name: lr", "search: tpe", "needs `trials: N`"),
        ("steps:", "vars: {steps: 5}\nsteps:", "Nothing uses the variable `steps`"),
        ("steps:", "vars: {a: x, b: '{a}/y'}\nsteps:", "p.yaml:1: The variable `b` holds {a}"),
        ("name: lr", "metric_pattern: '(?P<s>.*)'", "no group named 'loss'"),
        ("name: lr", "until: 7", "time of day"),
        ("name: lr", "gpus: 0,1", "p.yaml:3: GPUs are a count"),
        ("name: lr", "storage: postgresql://me:pw@db.example/x", "holds a password"),
        ('[python, train.py, "--lr={lr}"]', "python a.py {lr} && python b.py", "needs a shell"),
        ("minimize: loss", "minimize: loss\n  - exec: ls\n  - run: ls", "cannot come between"),
        ("steps:", BOMB + "steps:\n  - run: *a12", "unfolds"),
        ("steps:", "steps: &me\n  - *me", "refers to itself"),
    ],
)
def test_a_bad_playbook_gets_its_line_and_a_likely_fix(old, new, said):
    with pytest.raises(UsageError) as refusal:
        plan(SWEEP.replace(old, new))
    assert said in str(refusal.value)


@given(st.data())
def test_no_slip_in_a_file_gives_anything_but_a_usage_error(data):
    read, text = data.draw(st.sampled_from([(inventory, INVENTORY), (plan, SWEEP)]))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        slip = data.draw(st.sampled_from(["", *":-[]{},\"'#&*!?|\t\n ", "~", "<<: ", "!!set "]))
        text = text[:at] + slip + text[at + data.draw(st.integers(0, 12)) :]
    try:
        assert read(text)
    except UsageError as error:
        assert ".yaml" in error.message


def test_a_variable_stays_one_word_in_a_command_given_as_a_line():
    text = "vars: {data: x}\nsteps:\n- run: python t.py --data {data} '{\"a\":1}'"
    assert plan(text, data="my file; ls").steps[0].command == [
        "python",
        "t.py",
        "--data",
        "my file; ls",
        '{"a":1}',
    ]
    with pytest.raises(UsageError, match="Did you mean 'data'"):
        plan(text, dta="x")


def test_only_a_command_is_split_into_words():
    text = """
    x-shared: &shared {command: "python t.py {command}"}
    steps:
    - sweep: {<<: *shared, env: {RUN: a b}, parameters: {command: "fit all"}}
    - pull: {run: "ada's  run"}
    """
    sweep, pull = plan(text).steps
    assert (sweep.command, sweep.options["env"]) == (["python", "t.py", "{command}"], {"RUN": "a b"})
    assert (sweep.search["params"], pull.arguments) == ([{"command": "fit all"}], {"run": "ada's  run"})


def test_a_sweep_over_the_trainer_passes_parameters_as_settings():
    text = "- sweep: {train: {config: demo, settings: {steps: 5}}, parameters: {lr: [1e-4]}, until: 7 pm}"
    (step,) = plan(text, **{"1.train.settings.steps": "9"}).steps
    assert (step.trainer, step.command, step.search["until"]) == (
        True,
        ["demo", "steps=9", "lr={lr}"],
        "19:00:00",
    )


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_random_draws_stay_in_range_and_repeat_with_the_seed(seed, log, integer):
    space = {"x": {"low": 2.0, "high": 5.0, "log": log, "integer": integer}}
    drawn = search_space.sample(space, 4, seed)
    assert drawn == search_space.sample(space, 4, seed)
    assert all(2 <= (int if integer else float)(trial["x"]) <= 5 for trial in drawn)


@given(st.integers(1, 40), st.lists(st.integers(1, 8), min_size=1, max_size=4), st.none() | st.integers(1, 9))
def test_dealing_gives_each_trial_to_one_node_within_max_parallel(size, weights, limit):
    numbers = search_space.running_order(size)
    search = {"numbers": numbers, "params": [{"n": number} for number in numbers], "max_parallel": limit}
    shares = [share for share in deal(search, weights) if share["numbers"]]
    assert sorted(number for share in shares for number in share["numbers"]) == list(range(size))
    assert all([params["n"] for params in share["params"]] == share["numbers"] for share in shares)
    assert (
        limit is None
        or 0 < min(s["max_parallel"] for s in shares) <= sum(s["max_parallel"] for s in shares) <= limit
    )


def test_a_deadline_is_by_the_submitters_clock_even_when_it_changes_overnight():
    berlin = zoneinfo.ZoneInfo("Europe/Berlin")
    evening = datetime.datetime(2027, 3, 27, 18, tzinfo=berlin).timestamp()
    assert next_time_of_day("07:00:00", "Europe/Berlin 3600", evening) == evening + 12 * 3600
    assert next_time_of_day("07:00:00", "Nowhere/Known 3600", evening) == evening + 13 * 3600
