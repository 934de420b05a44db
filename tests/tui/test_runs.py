"""The table of runs, and the actions on one."""

import asyncio
import re

from textual.command import CommandList
from textual.events import Key

from tests.tui.jobs import TRAIN, finish, shell


def names(ui):
    return re.findall(r"^[ ▌](?:◆ )?(\w+) +\S (?:succeeded|failed|running)", ui.text, re.MULTILINE)


def test_the_table_from_empty_to_sorted_filtered_and_compared(local, sit, stored):
    local.write("train.py", TRAIN)
    ui = sit(local)
    ui.see("No runs yet", "orchestrator run -- python train.py")
    ui.press("enter", "d", "s", "r", "p", "x", "space", "down")  # with nothing to act on
    slow = finish(ui, "slow", "python", "train.py", "0.1")
    finish(ui, "broken", "python", "train.py", "9")
    local.write("train.py", TRAIN.replace("8 /", "6 /"))
    finish(ui, "fast", "python", "train.py", "1")
    ui.see("broken.*the rate is too|broken.*ValueError", "slow.*▁$", "fast.*▁$")
    assert ui.picture() == stored(name="runs")

    ui.press("o")
    assert names(ui) == ["broken", "fast", "slow"]
    ui.press("O")
    assert names(ui) == ["slow", "fast", "broken"]
    ui.click("METRIC")
    assert names(ui) == ["fast", "slow", "broken"]
    ui.press("slash")
    ui.type("TRAIN.py -valid -fast")
    assert names(ui) == ["slow", "broken"]
    ui.press("slash")
    ui.type("no such thing")
    ui.see("No run matches")
    ui.press("escape", "space", "space", "c")
    ui.see(r"loss  ━ fast 0.14634  ━ slow 1.6", r"^ \+ python train.py 0.1", "[⠁-⣿]")
    assert ui.picture() == stored(name="compare")
    ui.press("tab", "end")
    ui.see(r"^ -.*6 / \(1", r"^ \+.*8 / \(1")

    ui.press("escape", "escape")
    local("rm", "--yes", slow["id"])
    ui.until(lambda: names(ui) == ["fast", "broken"])


def test_the_cursor_stays_on_its_run_as_others_arrive(local, sit):
    ui = sit(local)
    finish(ui, "first", "true")
    finish(ui, "second", "true")
    ui.until(lambda: names(ui) == ["second", "first"])
    ui.click("first  ")
    finish(ui, "third", "true")
    ui.see("^ third", "^▌first")
    ui.click("first  ")
    ui.see("^ first .* ada on local", "It printed nothing")
    ui.click("Details")
    ui.see("command +true")
    ui.click("Back")
    ui.see("3 Sweeps")


def test_the_preview_never_keeps_another_runs_chart(local, sit):
    ui = sit(local, (140, 40))
    finish(ui, "silent", "echo", "no numbers")
    finish(ui, "learning", "sh", "-c", "echo loss=9; echo loss=7")
    for _ in range(2):
        ui.see("^ loss 7 ", " 8 ┫", "[⠁-⣿]")
        ui.press("down")
        ui.see("No metrics yet", "│ no numbers")
        assert "┫" not in ui.text
        ui.press("up")


def test_stop_asks_first_then_pull_resume_and_rerun(local, sit):
    ui = sit(local)
    script = 'echo x >> count; echo "visit $(wc -l < count)"; [ "$(wc -l < count)" = 2 ] || exec sleep 600'
    run = shell(ui, "job", script)
    ui.see("job +● running")
    ui.press("s")
    ui.see(r"Stop job\?", "What it has not saved is lost")
    ui.press("enter", "n", "enter")
    ui.see("visit 1")
    assert ui.client.show(run)["state"] == "running"
    ui.press("s", "y")
    ui.see("job has ended")
    assert ui.client.show(run)["state"] == "stopped"
    ui.press("p")
    ui.see("Pulled 1 file")
    assert (local.project / "pulled" / run["id"] / "count").read_text() == "x\n"
    for key, output in (("R", b"visit 2\n"), ("r", b"visit 1\n")):
        before = {run["id"] for run in ui.client.ps()}
        ui.press(key, "y")
        (new,) = ui.until(lambda: {run["id"] for run in ui.client.ps()} - before)  # noqa: B023
        assert next(ui.client.logs(new, follow=True)) == output


def test_a_colleagues_run_is_stopped_only_after_saying_whose_it_is(local, sit):
    run = local.submit("sleep 600", env={"ORCHESTRATOR_USER": "other"})
    ui = sit(local)
    ui.see("running +other")
    ui.press("s")
    ui.see("It is other's, not yours")
    ui.click("y Stop")
    ui.see(f"{run} +■ stopped")


def test_quitting_during_an_action_asks_first(local, sit):
    ui = sit(local)
    script = (
        "import signal, time; signal.signal(15, lambda *_: print('told')); print('ready'); time.sleep(600)"
    )
    ui.client.run(["python", "-c", script], name="stubborn")
    ui.see("stubborn")
    ui.press("enter")
    ui.see("ready")
    ui.press("s", "y")
    ui.see("told")
    ui.press("q")
    ui.see("An action is still under way")
    ui.press("n")
    ui.see("told")


def test_help_palette_and_themes(local, sit):
    ui = sit(local)
    ui.press("question_mark")
    ui.see(r"d +Diagnose the run", r"R +Run it again in its own working folder")
    ui.press("escape", "ctrl+p", *"theme")
    ui.see("Switch between dark and light")
    ui.lose("Diagnose the run")
    ui.press("enter")
    ui.until(lambda: ui.app.theme == "light")
    assert sit(local).app.theme == "light"


def test_remote_words_are_never_markup_or_control_sequences(local, sit):
    words = "[/x][@click=app.quit]\x1b]0;t\x07"
    local.write(
        "job.py",
        f"""
        import json, os
        print(json.dumps({{{words!r}: 1}}), file=open(os.environ["ORCHESTRATOR_METRICS"], "a"), flush=True)
        raise ValueError({words!r})  # {words}
        """,
    )
    ui = sit(local, (160, 40))
    ui.client.wait(ui.client.run(["python", "job.py", words], env={"NOTE": words}))
    ui.see("ValueError")
    for key, landmark in (
        ("up", "NEWS"),
        ("enter", "Traceback"),
        ("2", "LAST"),
        ("3", "▶ 3"),
        ("6", "NOTE="),
    ):
        ui.press(key)
        ui.see(landmark, re.escape("[/x][@click=app.quit]"))
        assert not re.search("[\x07\x1b]", ui.text)


def test_paging_in_the_palette_before_its_list_is_laid_out(local, sit):
    ui = sit(local)
    ui.see("No runs yet")

    async def hold_page_up_while_it_opens():
        ui.app.post_message(Key("ctrl+p", None))
        while ui.app.is_running and not any(found.size for found in ui.app.screen.query(CommandList)):
            ui.app.post_message(Key("pageup", None))
            await asyncio.sleep(0)

    ui.do(asyncio.wait_for(hold_page_up_while_it_opens(), 15))
    ui.see("Clear the filter")
    ui.press("pagedown", "pagedown")
    ui.lose("Clear the filter")
    ui.press("pageup", "pageup")
    ui.see("Clear the filter")
