"""The daily loop, on every kind of target."""

import json
import signal

from tests.researcher import until

AWKWARD = ["", "two words", "$HOME", "a;b|c", "'\"", "*", "--", "é日本", "line\nbreak", "\\", "-x"]


def test_a_script_gets_its_exact_arguments_and_its_status_comes_back(anywhere):
    anywhere.write("job.py", "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)")
    done = anywhere("run", "--", "python3", "job.py", *AWKWARD, status=7)
    assert json.loads(done.stdout) == AWKWARD
    run = anywhere.json("show", "last")
    assert (run["state"], run["exit_code"], run["command"][2:]) == ("failed", 7, AWKWARD)


def test_a_signal_is_128_plus_its_number(anywhere):
    anywhere.sh("kill -USR1 $$", status=128 + signal.SIGUSR1)
    assert anywhere.json("wait", "last", status=128 + signal.SIGUSR1)["signal"] == signal.SIGUSR1


def test_the_log_is_byte_exact_and_reopening_stderr_does_not_truncate_it(anywhere):
    script = r"printf 'one\r\n\377\000\033[31m'; echo two > /dev/stderr; printf end"
    expected = b"one\r\n\xff\0\x1b[31mtwo\nend"
    assert anywhere.sh(script, text=False).stdout == expected
    assert anywhere("logs", "last", text=False).stdout == expected


def test_a_job_starts_in_the_same_subfolder_and_is_told_who_it_is(anywhere):
    anywhere.write("deep/er/note.txt", "here")
    script = "cat note.txt; echo; echo $ORCHESTRATOR_RUN_ID $ORCHESTRATOR_ATTEMPT $X"
    done = anywhere.sh(script, "-e", "X=a=b", cwd=anywhere.project / "deep/er")
    assert done.stdout == f"here\n{anywhere.json('show')['id']} 1 a=b\n"


def test_a_job_that_overwrites_its_files_changes_no_other_run(anywhere):
    anywhere.write("data.txt", "original\n")
    for _ in range(3):
        assert anywhere.sh("cat data.txt; echo spoiled >> data.txt; sleep 0.4").stdout == "original\n"


def test_an_edit_does_not_reach_a_run_that_was_submitted_before_it(anywhere):
    anywhere.write("data.txt", "first\n")
    gate = anywhere.submit("sleep 1.5")
    waiting = anywhere.submit("cat data.txt", "--after", gate)
    anywhere.write("data.txt", "second\n")
    assert anywhere.sh("cat data.txt").stdout == "second\n"
    assert anywhere("logs", "-f", waiting).stdout == "first\n"


def test_stop_asks_first_and_then_kills_the_whole_tree(anywhere):
    anywhere.write(
        "job.py",
        """
        import os, signal, time
        signal.signal(signal.SIGTERM, lambda *_: print("asked"))
        if os.fork() == 0:
            os.setsid()
            if os.fork():
                os._exit(0)
            print("escaped", os.getpid())
        while True:
            time.sleep(1)
        """,
    )
    run = anywhere.json("run", "--detach", "--", "python3", "job.py")["id"]
    anywhere.await_output(run, "escaped")
    stopped = anywhere.json("stop", "--grace", "1s", run)
    log = anywhere("logs", run).stdout
    assert (stopped["state"], stopped["exit_code"]) == ("stopped", 137)
    assert "asked" in log
    anywhere("exec", "--", "test", "-e", f"/proc/{log.split()[1]}", status=1)


def test_a_stopped_run_never_exits_0(anywhere):
    run = anywhere.submit("trap 'exit 0' TERM; echo up; sleep 100 & wait")
    anywhere.await_output(run, "up")
    anywhere("stop", run)
    assert anywhere.json("wait", run, status=143)["state"] == "stopped"


def test_ctrl_c_detaches_and_the_run_goes_on(anywhere):
    with anywhere.start("run", "--", "sh", "-c", "echo up; sleep 2; echo done") as attached:
        assert attached.stdout.readline() == "up\n"
        attached.send_signal(signal.SIGINT)
        assert attached.wait() == 130
        assert "Detached" in attached.stderr.read()
    anywhere("disconnect")
    assert anywhere("logs", "-f", "last").stdout == "up\ndone\n"


def test_tail_and_grep(anywhere):
    anywhere.sh("seq 1 300000; printf 299999x")
    assert anywhere("logs", "--tail", "2").stdout == "300000\n299999x"
    assert anywhere("logs", "--tail", "0").stdout == ""
    assert anywhere("logs", "--grep", "^29999[89]").stdout == "299998\n299999\n299999x\n"
    assert anywhere("logs", "-f", "--grep", "77777", "--tail", "2").stdout == "177777\n277777\n"
    assert anywhere.json("logs", "--tail", "1") == {"log": "299999x"}
    assert "regular expression" in anywhere("logs", "--grep", "(", status=2).stderr


def test_metrics_are_the_lines_that_the_job_wrote(anywhere):
    lines = (
        '{"step": 1, "loss": 2.5}\nnot json\n{"step": 2, "loss": NaN, "note": "x"}\n{"step": 3, "loss": 1e-4}'
    )
    anywhere.write("lines", lines)
    anywhere.sh("cat lines >> $ORCHESTRATOR_METRICS")
    expected = [
        {"step": 1, "loss": 2.5},
        {"step": 2, "loss": "NaN", "note": "x"},
        {"step": 3, "loss": 0.0001},
    ]
    assert anywhere.json("metrics", "last") == expected
    assert anywhere.json("ps")[-1]["latest"] == {"step": 3, "loss": 0.0001}


def test_exec_keeps_streams_apart_and_passes_input(anywhere):
    done = anywhere("exec", "--", "sh", "-c", "wc -c; echo oops >&2; exit 3", input="x" * 3_000_000, status=3)
    assert (done.stdout.strip(), done.stderr) == ("3000000", "oops\n")
    assert "Command not found" in anywhere("exec", "--", "no-such-program", status=127).stderr


def test_a_missing_command_says_so(anywhere):
    assert "Command not found" in anywhere("run", "--", "no-such-program", status=127).stderr
    anywhere.write("plain.sh", "#!/bin/sh\n")
    assert "chmod +x" in anywhere("run", "--", "./plain.sh", status=126).stderr


def test_retries_share_a_working_folder(anywhere):
    done = anywhere.sh(
        "echo $ORCHESTRATOR_ATTEMPT >> tries; cat tries; [ $(wc -l < tries) = 3 ]", "--retries", "5"
    )
    assert done.stdout.split() == ["1", "1", "2", "1", "2", "3"]
    assert anywhere.json("show")["attempt"] == 3


def test_a_run_is_found_by_name_prefix_or_last(anywhere):
    first, second = anywhere.submit("true", "--name", "base line"), anywhere.submit("true")
    found = [anywhere.json("show", reference)["id"] for reference in ("base line", first[:7], "last")]
    assert found == [first, first, second]
    assert "No run" in anywhere("show", "nothing", status=1).stderr


def test_another_owners_run_is_visible_but_not_theirs_to_stop(orch, new_researcher):
    colleague = new_researcher(orch.inventory, owner="bo")
    run = orch.submit("sleep 100", "--name", "mine")
    assert [listed["id"] for listed in colleague.json("ps")] == [run]
    colleague("show", "mine", status=1)
    colleague("show", "last", status=1)
    assert "--any-owner" in colleague("stop", run, status=1).stderr
    assert colleague.json("stop", "--any-owner", run)["stop_reason"] == "stopped by bo"


def test_what_is_left_after_a_run_is_its_output(orch, lab):
    for name in ("kept.py", "changed.txt", "sub/also.py"):
        orch.write(name, "same size")
    orch.sh("printf 'SAME SIZE' > changed.txt; touch -r kept.py changed.txt; mkdir out; echo 1 > out/new")
    work = lab.container_path(200, f"/root/.local/state/pct-orchestrator/runs/{orch.json('show')['id']}/work")
    until(
        lambda: (
            sorted(str(path.relative_to(work)) for path in work.rglob("*"))
            == ["changed.txt", "out", "out/new"]
        )
    )


def test_processes_left_behind_are_ended_and_mentioned(local):
    done = local.sh("sleep 100 & echo $!")
    assert "left processes behind" in done.stderr
    local("exec", "--", "test", "-e", f"/proc/{done.stdout.strip()}", status=1)


def test_env_links_and_runs_dir_come_from_the_inventory(orch, lab):
    lab.in_container(200, "mkdir -p /mnt/sets && echo rows > /mnt/sets/train")
    orch.write("data/.gitkeep", "")
    orch.configure(
        "a", env={"RATE": "1e-4", "PATH": "/opt/bin:$PATH"}, links={"data": "/mnt/sets"}, runs_dir="/mnt/fast"
    )
    lines = orch.sh("cat data/train; echo $RATE; echo $PATH; pwd; env | grep -c SSH_ || true").stdout.split()
    assert lines[:2] == ["rows", "1e-4"] and lines[4] == "0"
    assert lines[2].startswith(f"{lab.venv}/bin:/opt/bin:/usr/local/sbin")
    assert lines[3].startswith("/mnt/fast/")
    orch.write("data/loader.py", "")
    assert ".orchignore" in orch.sh("true", status=125).stderr


def test_with_no_inventory_the_target_is_this_machine_and_the_command_says_so(local):
    local.inventory_file.unlink()
    del local.env["ORCHESTRATOR_INVENTORY"]
    done = local.sh("echo $FROM_MY_SHELL", env={"FROM_MY_SHELL": "yes"})
    assert done.stdout == "yes\n" and "`local`" in done.stderr
    assert not any(b"FROM_MY_SHELL=" in path.read_bytes() for path in local.home.rglob("*.json"))


def test_a_log_cannot_command_the_terminal(local):
    screen = local.terminal("run", "--", "printf", r"a\033]52;c;Zm9v\007b\033[31mc\033[2J\033[6nd")
    assert "ab\x1b[31mcd" in screen.read()


def test_ps_imports_neither_paramiko_nor_textual(orch):
    orch("ps")
    imported = orch("ps", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imported
    assert not [name for name in ("paramiko", "textual", "torch", "yaml", "rich") if f" {name}\n" in imported]


def test_a_file_that_the_job_rewrites_alike_is_still_its_output(local):
    local.write("vocab.txt", "vocab\n")
    local.write("code.py", "")
    local.sh("echo vocab > vocab.txt", "--name", "gen")
    assert local.sh("ls inputs/all/", "--input", "all=gen").stdout == "vocab.txt\n"


def test_an_editable_install_of_an_older_checkout_does_not_stand_in_for_the_snapshot(orch, lab):
    lab.in_container(
        200,
        "python3 -m venv --without-pip /root/venv && mkdir -p /root/old/lab && echo 'age = 0' > "
        "/root/old/lab/__init__.py",
    )
    lab.in_container(200, "cd /root/venv/lib/*/site-packages && echo /root/old > __editable__.lab-1.pth")
    orch.write("src/lab/__init__.py", "age = 1")
    assert (
        orch("run", "--venv", "/root/venv", "--", "python", "-c", "import lab; print(lab.age)").stdout
        == "1\n"
    )


def test_replace_and_stop_pick_the_run_that_is_meant(local):
    older, newer = (local.submit("sleep 100", "--name", "long") for _ in range(2))
    local.sh("true", "--replace")
    assert [local.json("stop", "long")["id"] for _ in range(2)] == [newer, older]
    assert local.json("show", newer)["stop_reason"] == "stopped by ada"


def test_a_run_is_not_resumed_under_another_that_reads_it(local):
    local.sh("touch weights", "--name", "base")
    local.submit("sleep 100", "--input", "w=base:weights")
    assert "as its input" in local("rerun", "--resume", "base", status=2).stderr
