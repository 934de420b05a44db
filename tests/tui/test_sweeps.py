from tests.tui.jobs import TRAIN


def sweep(command, **parameters):
    search = {"name": "rates", "command": command, "parameters": parameters, "minimize": "loss"}
    return {"steps": [{"sweep": search}]}


def test_leaderboard_parameters_and_failures(local, sit, stored):
    local.write("train.py", TRAIN)
    ui = sit(local)
    ui.press("3")
    ui.see("No sweeps yet")
    ui.press("enter", "d", "a", "s", "r")
    ui.client.play(
        sweep(["python", "train.py", "{rate}", "{mode}"], rate=[0.1, 1, 9], mode=["[b]", "c"]), detach=True
    )
    ui.see(
        "rates +✓ succeeded", "6 of 6 trials done  best 0.19512", "2  .*ValueError: the rate is too high", "★"
    )
    assert ui.picture() == stored(name="sweep")
    ui.press("a")
    ui.see("loss against mode", r"\[b\] +c$")
    ui.press("c")
    ui.see("Compare  rate=1 ", "[⠁-⣿]")
    ui.press("escape", "tab", "d")
    ui.see(r'▶ 4 +raise ValueError\("the rate is too high"\)')


def test_a_running_sweep_shows_live_values_and_can_be_stopped_and_retried(local, sit):
    ui = sit(local)
    ui.client.play(sweep(["sh", "-c", "echo loss={x}.5; sleep 600"], x=[7]), detach=True)
    ui.press("3")
    ui.see("7.5  ● running")
    ui.press("s", "y")
    ui.see("rates +■ stopped")
    ui.press("r", "y")
    ui.see("rates +● running", "7.5  ● running")
