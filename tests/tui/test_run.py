"""One run's tabs."""

import gc
import venv

from textual.strip import Strip

from tests.tui.jobs import TRAIN, finish, gate, shell

RACE = """
    import os, threading, torch
    step = torch.compile(lambda x: x + 1, backend="eager")
    def traced(x):
        worker = threading.Thread(target=step, args=(torch.ones(1),))
        worker.start()
        worker.join()
        os._exit(1)
    torch.fx.symbolic_trace(traced)
"""


def test_the_log_follows_pauses_and_catches_up(local, sit, tmp_path):
    ui = sit(local)
    start = r"seq 50; printf '\033[31mwarning\033[0m\n\r10%%|#   |\r50%%|##  |'"
    run = shell(ui, "job", f"{start}; {gate(tmp_path / 'go')}; echo; seq 500000; echo finished")
    ui.see("job")
    ui.press("enter")
    ui.see(r"^ 50%\|##  \|", "following")
    assert "10%" not in ui.text and ui.style_of("warning").color != ui.style_of("49").color
    ui.press("space")
    (tmp_path / "go").touch()
    ui.client.wait(run)
    ui.see("succeeded", "paused", "^ warning")
    ui.press("space")
    ui.see("^ 500000\n finished\n end")
    ui.press("pageup")
    ui.see("^ 499982\n paused")
    ui.press("home")
    ui.see("Details\n 1\n 2\n")
    ui.press("end")
    ui.see("^ finished")


def test_search_and_the_error_reach_anywhere_in_a_long_log(local, sit):
    local.write("job.py", "raise KeyError('the cause')")
    ui = sit(local)
    script = "seq 90000; echo Mark one; seq 90000; python job.py; echo mark two; seq 90000; exit 1"
    finish(ui, "job", "sh", "-c", script)
    ui.see("job")
    ui.press("enter")
    ui.see("^ 90000")
    ui.press("slash")
    ui.type("MARK")
    ui.see("^ mark two\n 1\n")
    ui.press("n")
    ui.see("^ 90000\n Mark one")
    ui.press("n")
    ui.see("No earlier match")
    ui.press("N")
    ui.see("^ mark two")
    ui.press("home")
    ui.see("Details\n 1\n")
    ui.press("e")
    ui.see("^ KeyError: 'the cause'")
    assert ui.style_of("KeyError: ").underline


def test_lines_before_a_long_progress_bar_are_shown_and_long_lines_wrap(local, sit):
    ui = sit(local)
    finish(
        ui,
        "job",
        "python",
        "-c",
        "print('ab' * 60 + 'END'); [print(end=f'\\r{n} done') for n in range(30000)]",
    )
    ui.see("job")
    ui.press("enter")
    ui.see("^ (ab)+\n (ab)+END\n 29999 done")


def test_charts(local, sit, stored):
    local.write("train.py", TRAIN)
    ui = sit(local)
    finish(ui, "job", "python", "train.py", "1")
    ui.see("job +✓")
    ui.press("m")
    ui.see("[⠁-⣿]", "HIGHEST")
    assert ui.picture() == stored(name="linear")
    ui.press("l", "w")
    ui.see("smoothed 0.6 · log", " 0.3 ┫")
    assert ui.picture() == stored(name="log")
    ui.press("right")
    ui.see("^ accuracy 0.8", "^▌accuracy")
    ui.click("loss ")
    ui.see("^ loss 0.195")


def test_awkward_values_are_charted_on_both_scales(local, sit):
    series = ["0", "0 0 0", "-1 -2", "1e-300 2e-300", "1e140 -1e140", "1e-99 1e99", "5 5.0000001", "nan 1"]
    ui = sit(local)
    lines = (f"echo loss_{n}={value}" for n, values in enumerate(series) for value in values.split())
    finish(ui, "job", "sh", "-c", "; ".join(lines))
    ui.see("job +[✓⚠]")
    ui.press("m")
    for number in range(1, len(series) + 1):
        ui.see(f"  by report · {number}/8", "┫")
        ui.press("l")
        ui.see(f"log · by report · {number}/8", "┫")
        ui.press("l", "right")


def test_one_key_leads_from_a_red_row_to_the_raise_in_the_containers_torch(orch, sit):
    orch.write("race.py", RACE)
    ui = sit(orch)
    finish(ui, "race", "python", "race.py")
    ui.see("race +✗ failed .*thread-died")
    ui.press("d")
    ui.see(
        "fx-trace-race", r"▌raise \d+ +raise RuntimeError", r"guard \d+ +if config.error_on_nested_fx_trace"
    )
    ui.press("down", "down", "down")
    ui.see(r"▌reads .*_is_fx_tracing_flag", r"▶ \d+ +_is_fx_tracing_flag = False")
    ui.press("5")
    ui.type("def symbolic_trace(")
    ui.see("regular expression")
    ui.press("slash")
    ui.type(r"^def symbolic_trace\(")
    ui.see(r"torch/fx/_symbolic_trace.py:\d+", r"▶ \d+ +def symbolic_trace")


def test_sources_come_from_the_runs_own_venv(local, sit, tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    (packages,) = tmp_path.glob("own/lib/*/site-packages")
    (packages / "torch").mkdir()
    (packages / "torch/__init__.py").write_text("NEARBY = 1\nraise ValueError('a rare complaint')\n")
    ui = sit(local)
    ui.client.wait(ui.client.run(["python", "-c", "import torch"], name="job", venv=str(tmp_path / "own")))
    ui.see("job +✗")
    ui.press("d")
    ui.see("1 +NEARBY = 1")
    ui.press("5")
    ui.type("rare complaint")
    ui.see("1 line in torch", "1 +NEARBY = 1")


def test_closed_screens_leave_nothing_painted_behind(local, sit):
    ui = sit(local, (80, 100))
    finish(ui, "job", "seq", "200")
    ui.see("job +✓", "│ 200$")

    def strips():
        gc.collect()
        return sum(type(found) is Strip for found in gc.get_objects())

    before = strips()
    for _ in range(6):
        ui.press("enter")
        ui.see("^ 200$")
        ui.press("escape")
    ui.see("│ 200$")
    ui.until(lambda: strips() - before < 800)  # each of those screens painted several hundred


def test_live_stacks(local, sit):
    local.write("job.py", "import time\ndef linger():\n    print('ready')\n    time.sleep(600)\nlinger()")
    ui = sit(local)
    ui.client.run(["python", "job.py"], name="job")
    ui.see("job")
    ui.press("enter")
    ui.see("ready")
    ui.press("4")
    ui.see("Taken at", "linger")
