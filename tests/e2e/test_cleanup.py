"""`rm` and `gc`."""

import contextlib
import os
import random
import shutil
import subprocess
import sys

import pexpect
import psutil
import pytest

from orchestrator.protocol.frames import encode
from tests.faults import product
from tests.researcher import lab_inventory, until

MEGABYTE = 10**6
HOME = "/root/.local/state/pct-orchestrator"
SWEEP = "steps:\n- sweep: {name: s, command: [sh, -c, 'echo {x} > out'], parameters: {x: [1, 2]}}"


def runs_dir(local):
    return local.home / "local/runs"


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def has_supervisor(local):
    with contextlib.suppress(psutil.Error):
        return any(process.name().startswith("orch-") for process in local.local_processes())
    return True


def add_ballast(person, seed):
    (person.project / "ballast").write_bytes(random.Random(seed).randbytes(MEGABYTE))


def ids(person):
    return {run["id"] for run in person.json("ps", "--all")}


def finished(person, script, *options):
    return person.json("run", *options, "--", "sh", "-c", script)["id"]


def test_rm_deletes_a_run_and_nothing_that_it_links_to(local, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/data").write_text("precious")
    local.configure("local", links={"data": str(tmp_path / "corpus")})
    base = finished(local, "echo 1 > model")
    run = finished(
        local, f"ln -s {tmp_path}/corpus mine; head -c 5000 /dev/zero > out", "--input", f"m={base}"
    )
    assert local.json("rm", "--dry-run", run)["removed"][0]["output_bytes"] == 5000
    assert local.state(run) == "succeeded"
    local("rm", run)
    assert ids(local) == {base} and not (runs_dir(local) / run).exists()
    assert local.json("show", "last")["id"] == base
    local("show", run, status=1)
    local("rm", run, status=1)
    assert local.json("pull", base)["sent"] == ["model"]
    assert (tmp_path / "corpus/data").read_text() == "precious"


def test_rm_refuses_what_is_unfinished_needed_or_anothers(orch, lab, new_researcher):
    idle, base = finished(orch, "true"), finished(orch, "touch model")
    user = orch.submit("sleep 600", "--input", f"m={base}")
    waiting = orch.submit("true", "--after", user)
    assert f"stop {user}" in orch("rm", idle, user, status=1).stderr
    assert f"needed by run {user}" in orch("rm", idle, base, status=1).stderr
    colleague = new_researcher(lab_inventory(lab), owner="grace")
    assert "--any-owner" in colleague("rm", idle, status=1).stderr
    assert ids(orch) == {idle, base, user, waiting}
    colleague("rm", "--any-owner", idle)
    orch("stop", waiting)
    orch("stop", "--grace", "0", user)
    lab.stop_container(200)
    orch("rm", base, status=1)
    lab.start_container(200)
    orch("rm", "--yes", base, user, waiting)
    assert ids(orch) == set()


def test_a_shared_working_folder_goes_with_the_last_run_that_shares_it(local):
    chain = [finished(local, "echo x >> steps")]
    chain += [local.json("rerun", "--resume")["id"] for _ in range(3)]
    for index, keeper in ((1, 3), (3, 2), (2, 0)):
        [removal] = local.json("rm", chain[index])["removed"]
        assert (removal["files_with"], removal["output_bytes"]) == (chain[keeper], 0)
        assert (runs_dir(local) / chain[0] / "work/steps").read_text() == "x\n" * 4
    last = local.json("rerun", "--resume")["id"]
    assert sum(removal["output_bytes"] for removal in local.json("rm", last, chain[0])["removed"]) == 10
    assert os.listdir(runs_dir(local)) == [".store"]


def test_a_folder_that_a_later_run_or_a_mount_is_using_stays(orch, lab):
    mounted = finished(orch, "mkdir data")
    data = f"{HOME}/runs/{mounted}/work/data/my set"
    lab.mount_small_disk(200, data, 1)
    lab.in_container(200, f"echo precious > '{data}/file'")
    first = finished(orch, "echo >> steps; [ $(wc -l < steps) -lt 3 ] || { echo busy; sleep 600; }")
    second = orch.json("rerun", "--resume")["id"]
    third = orch.json("rerun", "--resume", "--detach")["id"]
    orch.await_output(third, "busy")
    assert f"run {third}" in orch("rm", first, status=1).stderr
    assert "my set" in orch("rm", mounted, status=1).stderr
    assert set(orch.json("gc", "-t", "a", "--outputs")["spared"]) == {mounted, first, second}
    assert lab.in_container(200, f"cat '{data}/file'").stdout == "precious\n"


def test_rm_asks_a_person_before_deleting_outputs(local):
    run = finished(local, "echo x > model")
    for answer, left in (("n", {run}), ("y", set())):
        terminal = local.terminal("rm", "last")
        terminal.expect(f"Delete run {run}")
        terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
        assert ids(local) == left


def test_rm_of_a_sweep_takes_its_trials(local):
    local.write("plan.yaml", SWEEP)
    local("play", "plan.yaml")
    assert len(local.json("rm", "s")["removed"]) == 2
    assert ids(local) == set()
    local("show", "s", status=1)


def test_a_job_that_spans_containers_is_removed_whole_and_not_rerun_in_part(orch):
    job = orch.json("run", "--detach", "-t", "a,b", "--", "python3", "-c", "import time; time.sleep(600)")[
        "id"
    ]
    assert "spans containers" in orch("rerun", job, status=2).stderr
    orch("stop", "--grace", "0", job)
    assert len(orch.json("rm", job)["removed"]) == 2
    assert ids(orch) == set()


def test_launches_share_one_copy_of_the_code(local):
    add_ballast(local, 1)
    for number in range(8):
        local.write("code.py", str(number))
        local.sh("true")
    until(lambda: size_of(runs_dir(local)) < 2.5 * MEGABYTE)  # the store, and one folder made in advance


def test_gc_frees_what_it_says_and_every_run_can_still_be_repeated(local):
    add_ballast(local, 1)
    removed = finished(local, "true")
    add_ballast(local, 2)
    kept = finished(local, "wc -c < ballast; echo x > model")
    add_ballast(local, 3)
    local("deploy")
    local("rm", removed)
    work = runs_dir(local) / kept / "work"
    until(lambda: not has_supervisor(local) and list(runs_dir(local).glob(".store/spares/*/[!.]*")))
    (work / "ballast").write_bytes(random.Random(2).randbytes(MEGABYTE))
    os.utime(work / "ballast", (1000, 1000))  # as `shell --run` leaves it
    until(lambda: (runs_dir(local) / kept / "packages.json").exists())
    before = size_of(runs_dir(local))
    planned = local.json("gc", "--dry-run")
    assert size_of(runs_dir(local)) == before
    done = local.json("gc")
    assert done == {**planned, "dry_run": False}
    assert (done["freed"]["copies"], done["freed"]["code"] // MEGABYTE) == (2 * MEGABYTE, 1)
    assert abs(before - size_of(runs_dir(local)) - done["bytes"]) < 1000
    assert os.listdir(work) == ["model"]
    assert local.json("deploy")["bytes_sent"] == 0
    assert local("rerun", kept).stdout.strip() == str(MEGABYTE)
    add_ballast(local, 1)
    assert local.sh("wc -c < ballast").stdout.strip() == str(MEGABYTE)


def test_gc_takes_code_that_never_ran_only_when_told_and_when_it_is_old(local):
    add_ballast(local, 1)
    local("deploy")
    assert local.json("gc", "--unused-code")["bytes"] == 0
    for marker in runs_dir(local).glob(".store/snapshots/*"):
        os.utime(marker, (1000, 1000))
    assert local.json("gc")["bytes"] == 0
    assert local.json("gc", "--unused-code")["freed"]["code"] > MEGABYTE
    assert local.json("deploy")["bytes_sent"] == MEGABYTE


def test_gc_of_outputs_is_this_owners_and_spares_inputs_in_use(orch, lab, new_researcher):
    colleague = new_researcher(lab_inventory(lab), owner="grace")
    theirs, base = finished(colleague, "touch model"), finished(orch, "touch model")
    mine = finished(orch, "mkdir -p $TRITON_CACHE_DIR; echo k > $TRITON_CACHE_DIR/k")
    user = orch.submit("sleep 600", "--input", f"m={base}")
    lab.stop_container(201)
    orch("gc", "--older-than", "1d", status=2)
    assert "compile caches" in orch("gc", "--caches").stderr
    assert orch.json("gc", "--outputs", "--older-than", "1d")["removed"] == []
    done = orch.json("gc", "--outputs")
    assert [removal["id"] for removal in done["removed"]] == [mine]
    assert (done["spared"], done["unreachable"]) == ({base: f"run {user}"}, ["b"])
    assert ids(orch) == {theirs, base, user}
    orch("stop", "--grace", "0", user)
    assert orch.json("gc", "--outputs", "--any-owner", "--caches")["freed"]["caches"] == 2
    assert ids(orch) == set()


def test_gc_spares_the_code_of_a_schedule(orch, lab):
    lab.start_cron()
    add_ballast(orch, 1)
    orch.write("plan.yaml", "steps:\n- run: {command: ['true']}")
    orch("schedule", "add", "plan.yaml", "--cron", "0 3 1 1 *")
    orch("rm", finished(orch, "true"))
    assert orch.json("gc", "--unused-code")["freed"]["code"] == 0
    orch("schedule", "rm", orch.json("schedule", "ls")[0]["id"])
    assert orch.json("gc")["freed"]["code"] > MEGABYTE


def test_gc_spares_the_code_of_another_logins_waiting_run(orch, lab, new_researcher):
    def age_the_store():
        lab.in_container(200, f"find {HOME}/runs/.store -type f -exec touch -d 2001-01-01 {{}} +")

    lab.set_gpus(1)
    other = new_researcher(
        {**orch.inventory, "nodes": {lab.name: {**lab.node_entry(), "user": "alice"}}}, "al"
    )
    blocker = orch.submit("sleep 600")
    add_ballast(other, 1)
    waiting = other.submit("wc -c < ballast")
    age_the_store()
    assert orch.json("gc", "-t", "a", "--unused-code")["freed"]["code"] == 0
    orch("stop", "--grace", "0", blocker)
    other("wait", waiting)
    other("rm", waiting)
    assert other.json("gc", "-t", "a", "--unused-code")["freed"]["code"] > MEGABYTE
    other("deploy")
    age_the_store()
    assert orch.json("gc", "-t", "a", "--unused-code")["freed"]["code"] > MEGABYTE


def test_gc_of_outputs_takes_the_runs_that_held_this_owners_shells(orch, lab, new_researcher):
    colleague = new_researcher(lab_inventory(lab), owner="grace")
    lab.set_gpus(1)
    colleague("shell", "--gpus", "1", input="true")
    theirs = ids(orch)
    orch("shell", "--gpus", "1", input="true")
    assert len(orch.json("gc", "--outputs")["removed"]) == 1
    assert ids(orch) == theirs


def test_gc_removes_old_versions_that_no_process_or_schedule_uses(orch, lab, tmp_path):
    def versions():
        homes = lab.node_path(HOME), lab.container_path(200, HOME)
        return [set(os.listdir(home / "agents")) for home in homes]

    def upgrade(name):
        product.copy(tmp_path / name, [("agent/__init__.py", "import os\n", f"import os  # {name}\n")])
        orch.env["PYTHONPATH"] = str(tmp_path / name)
        before = versions()[0]
        orch("exec", "--", "true")
        return versions()[0] - before

    lab.start_cron()
    orch("exec", "--", "true")
    (idle,) = versions()[0]
    scheduled = upgrade("scheduled")
    orch.write("plan.yaml", "steps:\n- run: {command: ['true']}")
    orch("schedule", "add", "plan.yaml", "--cron", "0 3 1 1 *")
    busy = upgrade("busy")
    orch.submit("sleep 600")
    orch("disconnect")
    current = upgrade("current")
    assert orch.json("gc", "-t", "a")["freed"]["leftovers"] == 0
    lab.on_node(f"touch -d 2001-01-01 {HOME}/agents/*")
    lab.in_container(200, f"touch -d 2001-01-01 {HOME}/agents/*")
    assert orch.json("gc", "-t", "a", "--dry-run")["freed"]["leftovers"] > 0
    assert all(idle in found for found in versions())
    orch("gc", "-t", "a")
    assert versions() == [scheduled | busy | current, busy | current]


LINKING = "mkdir -p out; ln -sf ../alias out/config; ln -sfn $PWD/vocab out/vocab; cat out/config"


def project_to_link_to(person):
    for name in ("conf/base.yaml", "conf/other.yaml", "vocab/de/words", "code.py"):
        person.write(name, name)
    (person.project / "alias").symlink_to("conf/base.yaml")


def test_code_that_an_output_links_to_stays_and_is_pulled(local):
    project_to_link_to(local)
    run = finished(local, LINKING)
    work = runs_dir(local) / run / "work"
    until(lambda: not has_supervisor(local))
    local("gc")
    local("pull")
    for folder in (work, local.project / "pulled" / run):
        assert (folder / "out/config").read_text() == "conf/base.yaml"
        assert (folder / "out/vocab/de/words").read_text() == "vocab/de/words"
        assert not (folder / "code.py").exists() and not (folder / "conf/other.yaml").exists()


def test_linked_code_follows_the_run_that_has_the_working_folder(local):
    project_to_link_to(local)
    first = finished(local, LINKING)
    local.write("conf/base.yaml", "edited")
    assert local("rerun", "--resume", "--latest-code").stdout == "edited"
    local("rm", "last")
    assert (runs_dir(local) / first / "work/out/config").read_text() == "conf/base.yaml"


def test_linked_code_is_never_pulled_over_the_project(local):
    local.write("train.py", "old")
    run = finished(local, "ln -s train.py saved; echo 1 > model")
    local.write("train.py", "new")
    for force in ([], ["--force"]):
        assert local.json("pull", run, "-o", ".", *force)["skipped"] == ["train.py"]
    assert [(local.project / name).read_text() for name in ("train.py", "model")] == ["new", "1\n"]


def test_removing_a_run_that_resumed_gives_the_earlier_one_its_linked_code_back(local):
    local.write("init.pt", "weights")
    run = finished(local, "test -L best || ln -s init.pt best")
    (local.project / "init.pt").unlink()
    local("rerun", "--resume", "--latest-code", run)
    local("rm", "last")
    assert (runs_dir(local) / run / "work/best").read_text() == "weights"


def test_gc_spares_agents_that_only_another_container_can_see_in_use(orch, lab):
    orch("exec", "--", "true")
    (version,) = lab.container_path(200, f"{HOME}/agents").iterdir()
    other = shutil.copytree(version, version.with_name("other"))
    os.utime(other, (1000, 1000))
    argv = [sys.executable, "-B", other / "orchestrator/agent/main.py", "container", lab.folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outsider:
        outsider.stdin.write(encode({"id": 1, "op": "none.none", "args": {}}))
        outsider.stdin.flush()
        assert outsider.stdout.read(1), "it has started"
        orch("gc", "-t", "a")
        assert other.exists()
    orch("gc", "-t", "a")
    assert not other.exists()


@pytest.mark.parametrize("target", ["best", "best/model.pt"])
def test_a_link_to_itself_hinders_neither_pruning_nor_pulling(local, target):
    local.write("code.py", "")
    run = finished(local, f"mkdir ckpt; ln -s {target} ckpt/best")
    until(lambda: os.listdir(runs_dir(local) / run / "work") == ["ckpt"])
    done = local.json("pull", run, "ckpt/best")
    assert done["sent"] + done["skipped"] == ["ckpt/best"]


def test_gc_leaves_the_code_under_an_open_shell(local):
    local.write("code.py", "still here")
    run = finished(local, "true")
    until(lambda: not has_supervisor(local))
    script = "echo in; read go; cat code.py"
    with local.start("exec", "--run", run, "--", "sh", "-c", script, stdin=subprocess.PIPE) as shell:
        assert shell.stdout.readline() == "in\n"
        local("gc")
        assert shell.communicate("\n")[0] == "still here"


def test_a_shell_in_a_resumed_run_does_not_bring_its_old_code_back(local):
    local.write("code.py", "old")
    first = finished(local, "cat code.py")
    local.write("code.py", "new")
    second = local.json("rerun", "--resume", "--latest-code")["id"]
    until(lambda: not has_supervisor(local))
    local("exec", "--run", first, "--", "true")
    assert local("rerun", "--resume", second).stdout == "new"
