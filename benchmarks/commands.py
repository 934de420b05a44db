"""Every command, through the CLI and the Python API, warm and cold, beside what people do without us.

    python -m benchmarks.commands [--round-trips 0 40 150] [--repeats 5] [--ansible DIR]

The expert has one line for each command: one `pct exec` over an open ControlMaster. By hand, each step is
a new ssh or scp. DIR is a venv with `ansible` and `paramiko`, for `proxmox_pct_remote` with pipelining.
Cold means no open connection, with the agents already on the node.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import Bench, Step, bench, header, medians, nothing, row, verdict

MESSAGE = "Detected that you are using FX to symbolically trace"
LOG_MEGABYTES = 1000
_EMPTY_VENV = "/root/empty-venv"


class Case(NamedTuple):
    words: list[str]
    api: Step
    expert: str  # a script for the container
    prepare: Step = nothing
    upload: bool = False
    then: str = ""  # what the expert pipes the output into


def cases(rig: Bench) -> list[Case]:
    client, person, venv = rig.client(), rig.person, rig.lab.venv
    (torch,) = venv.glob("lib/*/site-packages/torch")
    person.write(
        "fail.py",
        "import os\nfor n in range(99): print(f'loss={n}')\nopen('out', 'w')\nos.environ['NOPE']\n",
    )
    person.write(
        "sweep.yaml",
        "- sweep: {name: s, command: 'echo loss={x}', parameters: {x: [1, 2, 3, 4]}, minimize: loss}",
    )
    client.play("sweep.yaml")
    person.write("one.yaml", "- run: {command: python job.py}")
    person.write("requirements.txt", "")
    client.env_sync(venv=_EMPTY_VENV)
    for name in ("older", "failed"):
        person.write("pkg0/sub0/changed.py", f"NAME = {name!r}\n")
        failed = client.wait(client.run(["python", "fail.py"], name=name))
    folder = f"/root/.local/state/pct-orchestrator/runs/{failed['id']}"
    client.run(["sh", "-c", "exec python -c 'import time; time.sleep(9999)' sleeper"], name="live")
    client.wait(client.run(["python", "job.py"], name="good"))
    log, job, grep = (
        f"{folder}/output.log",
        f"cd /root/code && {venv}/bin/python job.py",
        "LC_ALL=C grep -rn --include='*.py'",
    )
    scratch = person.folder / "scratch"

    def edit() -> None:
        time.sleep(0.6)
        rig.edit()

    def doomed() -> None:
        client.run(["sleep", "9998"], name="doomed", replace=True)
        time.sleep(0.5)

    def finished() -> None:
        client.wait(client.run(["true"], name="spent"))
        time.sleep(0.5)

    def in_shell() -> None:
        with client.shell(["uname"]) as session:
            list(session.output())

    def clear() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()

    return [
        Case(
            ["run", "--", "python", "job.py"],
            lambda: client.run(["python", "job.py"], follow=bytes),
            job,
            edit,
            upload=True,
        ),
        Case(["deploy"], client.deploy, "true", edit, upload=True),
        Case(["rerun", "good"], lambda: client.rerun("good", follow=bytes), job, lambda: time.sleep(0.6)),
        Case(["ps"], client.ps, "ps ax"),
        Case(["show", "failed"], lambda: client.show("failed"), f"cat {folder}/status.json"),
        Case(["wait", "good"], lambda: client.wait("good"), f"cat {folder}/status.json"),
        Case(["logs", "failed"], lambda: list(client.logs("failed")), f"cat {log}"),
        Case(["metrics", "failed"], lambda: client.metrics("failed"), f"grep loss {log}"),
        Case(["why", "failed"], lambda: client.diagnose("failed"), f"tail -30 {log}"),
        Case(
            ["stacks", "live"],
            lambda: client.stacks("live"),
            (f"{venv}/bin/py-spy dump --pid $(pgrep -f '^python.*sleeper')"),
        ),
        Case(
            ["src", "grep", "_is_fx_tracing_flag"],
            lambda: client.src_grep("_is_fx_tracing_flag"),
            f"{grep} _is_fx_tracing_flag {torch}",
        ),
        Case(["src", "locate", MESSAGE], lambda: client.src_locate(MESSAGE), f"{grep} '{MESSAGE}' {torch}"),
        Case(
            ["src", "show", "_dynamo/eval_frame.py:990"],
            lambda: client.src_show("_dynamo/eval_frame.py:990"),
            f"sed -n 970,1010p {torch}/_dynamo/eval_frame.py",
        ),
        Case(["exec", "--", "uname"], lambda: client.exec(["uname"]), "uname"),
        Case(["targets", "-t", "a"], lambda: client.targets("a"), "df /"),
        Case(["stop", "doomed"], lambda: client.stop("doomed"), "pkill -f '^sleep 9998'", doomed),
        Case(
            ["pull", "failed", "-o", str(scratch)],
            lambda: client.pull("failed", output=scratch),
            f"tar -c -C {folder}/work .",
            clear,
            then=f"tar -x -C {scratch}",
        ),
        Case(
            ["push", "job.py", "/root/pushed/"],
            lambda: client.push("job.py", "/root/pushed/"),
            "true",
            edit,
            upload=True,
        ),
        Case(
            ["checkout", "failed", str(scratch)],
            lambda: client.checkout("failed", scratch),
            "tar -c -C /root/code .",
            clear,
            then=f"tar -x -C {scratch}",
        ),
        Case(
            ["diff", "older", "failed"],
            lambda: client.diff("older", "failed"),
            "diff -r /root/code/pkg0 /root/code/pkg0",
        ),
        Case(["rm", "spent"], lambda: client.rm("spent"), "rm -rf /root/nothing", finished),
        Case(
            ["gc", "-t", "a", "--dry-run"], lambda: client.gc(target="a", dry_run=True), "du -s /root/.local"
        ),
        Case(["sweep", "show", "s"], lambda: client.sweep_show("s"), f"tail -qn1 {log}"),
        Case(["play", "one.yaml"], lambda: client.play("one.yaml", follow=bytes), job, edit, upload=True),
        Case(["shell", "--", "uname"], in_shell, "uname"),
        Case(
            ["env", "sync", "--venv", _EMPTY_VENV],
            lambda: client.env_sync(venv=_EMPTY_VENV),
            f"{venv}/bin/uv pip install --no-cache -p {_EMPTY_VENV} -r /dev/null",
        ),
        Case(
            ["doctor", "-t", "a"],
            lambda: client.doctor("a"),
            f"df / /dev/shm; {venv}/bin/python -c 'import torch; torch.cuda.is_available()'",
        ),
    ]


def expert(rig: Bench, case: Case, *, cold: bool = False) -> Step:
    line = rig.inside(f"tar -x -C /root/code && {case.expert}" if case.upload else case.expert, cold=cold)
    return rig.shell(" | ".join(filter(None, ("tar -c job.py" if case.upload else "", line, case.then))))


def by_hand(rig: Bench) -> Step:
    scp = [
        "scp",
        *("-P" if word == "-p" else word for word in rig.plain_options),
        "job.py",
        f"{rig.destination}:/tmp/",
    ]
    steps = [
        shlex.join(scp),
        rig.ssh("pct push 200 /tmp/job.py /root/code/job.py", cold=True),
        rig.inside(f"cd /root/code; nohup {rig.lab.venv}/bin/python job.py >log 2>&1 &", cold=True),
        rig.inside("cat /root/code/log", cold=True),
    ]
    return rig.shell(" && ".join(steps), "loss=")


def ansible(rig: Bench, venv: Path) -> Step:
    settings = {
        "ansible_connection": "community.proxmox.proxmox_pct_remote",
        "ansible_host": "127.0.0.1",
        "ansible_port": rig.lab.port,
        "ansible_user": "root",
        "ansible_private_key_file": str(rig.lab.identity_file),
        "ansible_host_key_checking": False,
        "ansible_paramiko_record_host_keys": False,
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_pipelining": True,
        "proxmox_vmid": 200,
    }
    tasks = [
        {"copy": {"src": str(rig.person.project / "job.py"), "dest": "/root/code/job.py"}},
        {"command": f"{rig.lab.venv}/bin/python /root/code/job.py"},
    ]
    play = rig.person.folder / "ansible.yaml"
    play.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "vars": settings, "tasks": tasks}]))
    return rig.shell(
        f"HOME={rig.person.folder} ANSIBLE_PIPELINING=1 {venv}/bin/ansible-playbook -v -i gpu, {play}",
        "loss=",
    )


def race(rig: Bench, case: Case, repeats: int) -> None:
    ours = rig.cli(*case.words)
    case.prepare()
    ours()
    warm = medians({"expert": expert(rig, case), "CLI": ours, "API": case.api}, repeats, case.prepare)

    def chill() -> None:
        case.prepare()
        rig.person("disconnect")

    cold = medians({"expert": expert(rig, case, cold=True), "CLI": ours}, max(1, repeats // 3), chill)
    name = " ".join(case.words[: 2 if case.words[0] in ("src", "sweep", "env") else 1])
    target = 3 if name in ("src grep", "src locate") else 2
    faster = verdict(warm["expert"] / warm["CLI"], target), verdict(cold["expert"] / cold["CLI"], 1)
    row(
        f"`{name}`",
        warm["expert"],
        warm["CLI"],
        warm["API"],
        faster[0],
        cold["expert"],
        cold["CLI"],
        faster[1],
    )


def read_large_log(rig: Bench, run: str) -> None:
    def count(line: str) -> Step:
        return rig.shell(f"{line} | wc -c", f"{LOG_MEGABYTES * 10**6}\n")

    peer = rig.inside(f"cat /root/.local/state/pct-orchestrator/runs/{run}/output.log")
    took = medians({"cat": count(peer), "logs": count(f"orchestrator logs {run}")}, 1)
    rates = {name: LOG_MEGABYTES / milliseconds * 1000 for name, milliseconds in took.items()}
    print(
        f"A 1 GB log: `ssh cat` {rates['cat']:.0f} MB/s, `logs` {rates['logs']:.0f} MB/s: "
        f"{verdict(rates['logs'] / rates['cat'], 1)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trips", type=float, nargs="+", default=[0, 40, 150])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--ansible", type=Path)
    parser.add_argument(
        "--only", nargs="+", help="the commands' first words; `log` and `peers` are the two extras"
    )
    given = parser.parse_args()

    def wanted(word: str) -> bool:
        return not given.only or word in given.only

    with bench() as rig:
        rig.make_project(500)
        every = cases(rig)
        flood = f"yes 'step 100 loss=2.345 lr=0.0003 tokens/s=123456' | head -c {LOG_MEGABYTES * 10**6}"
        large = rig.person.json("wait", rig.person.submit(flood))["id"] if wanted("log") else ""
        subprocess.run(["sync"], check=True)
        for round_trip in given.round_trips:
            rig.lab.relay.set_delay(round_trip / 1000)
            header(
                f"At {round_trip:g} ms",
                "Expert",
                "CLI",
                "API",
                "Faster by",
                "Expert, cold",
                "CLI, cold",
                "Faster by",
            )
            for case in every:
                if wanted(case.words[0]):
                    race(rig, case, given.repeats)
            print()
            if wanted("peers"):
                others = {
                    "by hand": by_hand(rig),
                    **({"Ansible": ansible(rig, given.ansible)} if given.ansible else {}),
                }
                print(
                    "`run`",
                    ", ".join(
                        f"{name}: {took:,.0f} ms" for name, took in medians(others, 1, rig.edit).items()
                    ),
                )
            if large:
                read_large_log(rig, large)


if __name__ == "__main__":
    main()
