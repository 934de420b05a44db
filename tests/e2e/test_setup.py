"""The first five minutes: `init`, `targets start` and `stop`, and completion."""

import codecs
import json
import os
import shutil
import subprocess

import pexpect
import pytest
import yaml

from orchestrator.config import inventory_file
from orchestrator.config.editing import Editor
from tests.lab.root_folders import write_files
from tests.researcher import ORCHESTRATOR, lab_inventory


def way_in(lab, user="root"):
    return [f"{user}@127.0.0.1:{lab.port}", "-i", lab.identity_file, "--known-hosts", lab.known_hosts]


def by_vmid(done, node="pve1"):
    return {found["vmid"]: found for found in done["targets"] if found["node"] == node}


def make_venv(lab, vmid, folder, torch=None):
    lab.in_container(vmid, f"python3 -m venv --without-pip '{folder}'")
    if torch:
        lab.in_container(vmid, f"cd '{folder}'/lib/python3*/site-packages && mkdir torch-{torch}.dist-info")


def test_init_takes_a_newcomer_from_nothing_to_a_first_run(new_lab, local):
    lab = new_lab(gpus=3)
    lab.set_gpus(3, {200: [0], 201: [1, 2], 202: [0], 203: [0]})
    make_venv(lab, 201, "/root/a-tools")
    make_venv(lab, 201, "/opt/ml #1/.venv", torch="2.11.0+cu128")
    lab.in_container(200, "mkdir -p /root/miniforge3/envs/ml/conda-meta")
    del local.env["ORCHESTRATOR_INVENTORY"]
    local.inventory_file.unlink()
    assert "init root@" in local("init", status=2).stderr
    assert local.json("init", *way_in(lab), "--dry-run")["changed"]
    assert not (local.folder / "config").exists()

    local("disconnect")
    lab.known_hosts.write_text("")
    terminal = local.terminal("init", *way_in(lab))
    terminal.setwinsize(24, 200)
    terminal.expect("yes/no")
    terminal.sendline("yes")
    terminal.expect(pexpect.EOF)
    for words in ("2 x NVIDIA", "torch 2.11.0+cu128", "203 has no python3", "default target is ct201"):
        assert words in terminal.before
    path = local.folder / "config/pct-orchestrator/inventory.yaml"
    assert yaml.safe_load(path.read_text())["targets"] == {
        "ct200": {"node": "pve1", "vmid": 200, "conda": "ml"},
        "ct201": {"node": "pve1", "vmid": 201, "venv": "/opt/ml #1/.venv"},
        "ct202": {"node": "pve1", "vmid": 202},
    }
    assert local.sh("cat /etc/hostname; echo $VIRTUAL_ENV").stdout == "ct201\n/opt/ml #1/.venv\n"

    written = path.read_bytes()
    for again in ([], ["pve1"], way_in(lab)):
        assert not local.json("init", *again)["changed"] and path.read_bytes() == written
    local("targets", "start", "ct202")
    make_venv(lab, 202, "/root/venv", torch="2.9.0")
    assert by_vmid(local.json("init"))[202]["action"] == "updated"
    assert path.read_bytes() == written + b"    venv: /root/venv\n"


def test_init_keeps_what_the_user_wrote_and_stays_out_of_containers_without_gpus(new_lab, local, monkeypatch):
    lab = new_lab(gpus=1)
    lab.set_gpus(1, {200: [0], 202: [0]})
    with lab.node_path("/etc/pve/lxc/202.conf").open("a") as config:
        config.write("lock: snapshot-delete\ntemplate: 1\n")
    lines = [
        "# ours\r\n",
        f"nodes:\r\n    box: {json.dumps(lab.node_entry())}  # in the cellar\r\n",
        "targets:\r\n    ct201:  # misnamed\r\n        node: box\r\n        vmid: 200\r\n",
        "# the end",
    ]
    real = local.folder / "dotfiles.yaml"
    real.write_bytes(codecs.BOM_UTF8 + "".join(lines).encode())
    real.chmod(0o664)
    local.inventory_file.unlink()
    local.inventory_file.symlink_to(real)
    found = by_vmid(local.json("init"), "box")
    assert [found[vmid]["action"] for vmid in sorted(found)] == ["kept", "left out", "left out", "left out"]
    assert "template" in found[202]["note"] and not lab.container_path(201, "/root/.local").exists()

    with local.client(monkeypatch) as client:
        # By another port, and yet known as the same node.
        files = {"identity_file": str(lab.identity_file), "known_hosts": str(lab.known_hosts)}
        assert client.init("root@127.0.0.1", port=lab.direct_port, all=True, **files)["nodes"] == ["box"]
        assert client.exec(["cat", "/etc/hostname"], target="ct201-201").stdout == b"ct201\n"
    lines[3:3] = ["    ct201-201:\r\n      node: box\r\n      vmid: 201\r\ndefault: ct201\r\n"]
    assert real.read_bytes() == codecs.BOM_UTF8 + "".join(lines).encode()
    assert real.stat().st_mode & 0o777 == 0o664

    real.write_text(f"nodes:\n  box: {json.dumps(lab.node_entry())}\nx-none: &none {{}}\ntargets: *none\n")
    before = real.read_text()
    assert "vmid: 200" in local("init", status=1).stderr and real.read_text() == before


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only comments\n# nodes:\n",
        "---\ndefault: local # here\n\n# more",
        "nodes:\n  # none yet\ntargets: ~ # none\n",
        "Nodes: {}\ntargets: {old: {node: local, env: {A: 'b'}},}\n",
        '{"default": "local", "nodes": null}',
        "  targets:\n    old:\n      node: local\n      env:\n"
        "        A: |\n          # text\n\n  default: old\n",
        "x-base: &base\n  node: local\ntargets:\n  old: *base\n  é: # 日本\n"
        "    <<: *base\n    groups:\n    - g\n...\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_any_layout_of_the_inventory_takes_additions_and_loses_nothing(text, encoding):
    editor, venv = Editor(text.encode(encoding)), '/root/"a": #b, {c}\\ é'
    editor.set(["nodes", "no"], {"host": "::1", "port": 2222})
    editor.set(["targets", "007"], {"node": "no"})
    editor.set(["targets", "007", "venv"], venv)
    before, after = (inventory_file.parse(data, "file") for data in (text.encode(), editor.data()))
    assert after["nodes"].pop("no")["host"] == "::1" and after["targets"].pop("007")["place"]["venv"] == venv
    assert after == before
    edited = editor.data().decode(encoding)
    assert all(f"#{line.partition('#')[2]}" in edited for line in text.splitlines())


def test_init_searches_the_cluster_and_follows_a_container_that_migrated(new_lab, local):
    first, second = new_lab(), new_lab(name="pve2")
    second.reconfigure_sshd(ListenAddress=f"127.0.0.2:{first.port}")
    second.node_path("/root/.ssh/authorized_keys").write_text(
        first.identity_file.with_suffix(".pub").read_text()
    )
    with first.known_hosts.open("a") as known:
        known.write(
            f"[127.0.0.2]:{first.port} {second.known_hosts.read_text().splitlines()[0].split(' ', 1)[1]}\n"
        )
    nodes = {
        "pve1": {"online": 1, "ip": "127.0.0.1"},
        "pve2": {"online": 1, "ip": "127.0.0.2"},
        "pve3": {"online": 0, "ip": "127.0.0.3"},
    }
    homes = {200: "pve1", 201: "pve2", 202: "pve3", 203: "pve3"}
    for lab in (first, second):
        ids = {vmid: {"node": node, "type": "lxc"} for vmid, node in homes.items()}
        documents = {".members": {"nodename": lab.name, "nodelist": nodes}, ".vmlist": {"ids": ids}}
        write_files(lab.node_path("/etc/pve"), {name: json.dumps(value) for name, value in documents.items()})
        for vmid in (vmid for vmid, node in homes.items() if node != lab.name):
            lab.node_path(f"/etc/pve/lxc/{vmid}.conf").unlink()
    local.inventory_file.write_text(
        f"default: b\nnodes:\n  main: {json.dumps(first.node_entry())}\n"
        "targets:\n  b:\n    node: main  # for now\n    vmid: 201\n  c: {node: main, vmid: 202}\n"
    )
    assert "now on the node pve2" in local("exec", "--", "true", status=125).stderr
    done = local.json("init", "main")
    assert done["nodes"] == ["main", "pve2"] and by_vmid(done, "pve2")[201]["action"] == "moved"
    assert "pve3 was not searched" in done["problems"][0] and "target c is now on pve3" in done["problems"][1]
    assert "    node: pve2  # for now\n" in local.inventory_file.read_text()
    local("exec", "--", "touch", "/arrived")
    assert second.container_path(201, "/arrived").exists()
    assert not local.json("init")["changed"]


def test_init_works_through_sudo_and_on_a_machine_without_proxmox(lab, local):
    before = local.inventory_file.read_text()
    assert "sudo -n pct" in local("init", *way_in(lab, "bob"), status=1).stderr
    assert local.inventory_file.read_text() == before
    done = local.json("init", *way_in(lab, "alice"))
    assert by_vmid(done)[200]["action"] == "added" and "Only root" in done["problems"][0]
    assert done["default"] == "local"
    with lab.without_pct():
        local("init", *way_in(lab, "bob"), "--name", "workstation")
    assert local("exec", "-t", "pve1", "--", "id", "-un").stdout == "bob\n"
    assert "not a host name" in local("init", "two words", status=2).stderr


def test_init_mends_a_listed_login_that_fails_and_lists_no_node_twice(orch, lab):
    orch.inventory["nodes"][lab.name]["user"] = "nobody"
    orch.save_inventory()
    orch("init", *way_in(lab))
    assert yaml.safe_load(orch.inventory_file.read_text())["nodes"] == {lab.name: lab.node_entry()}


def test_only_force_stops_a_container_in_which_someone_uses_a_gpu_by_hand(new_lab, new_researcher):
    lab = new_lab(gpus=1)
    orch = new_researcher(lab_inventory(lab))
    with lab.occupy_gpu(0, 4000, vmid=200):
        assert "is using a GPU in it" in orch("targets", "stop", "a", status=1).stderr
        assert orch.json("targets", "stop", "b")[0]["state"] == "stopped"
        assert orch.json("targets", "stop", "a", "--force")[0]["state"] == "stopped"


def test_an_unprivileged_container_runs_jobs_and_shells(new_lab, new_researcher):
    orch = new_researcher(lab_inventory(new_lab(unprivileged=True)))
    assert orch.sh("cat /proc/self/uid_map > /dev/stdout").stdout.split() == ["0", "100000", "65536"]
    orch.terminal("shell", "--", "tty").expect("/dev/pts/")


def test_a_container_is_started_and_stopped_but_not_under_anyones_job(orch, lab, new_researcher):
    def state(*arguments):
        return [report["state"] for report in orch.json("targets", *arguments)]

    run = orch.submit("sleep 600")
    for options in ([], ["--force"]):
        assert run in orch("targets", "stop", "a", *options, status=1).stderr
    inventory = lab_inventory(lab)
    inventory["nodes"][lab.name]["user"] = "alice"
    colleague = new_researcher(inventory, "alice")
    assert run in colleague("targets", "stop", "a", status=1).stderr
    assert orch.state(run) == "running"
    orch("stop", run)
    assert state("stop", "both") == state("stop", "both") == ["stopped", "stopped"]
    assert lab.on_node("pct status 200").stdout == "status: stopped\n"
    assert colleague.json("targets", "start", "-t", "a")[0]["state"] == "up"
    assert state("start", "both") == ["up", "up"]
    assert orch.sh("echo back").stdout == "back\n"

    with lab.node_path("/etc/pve/lxc/200.conf").open("a") as config:
        config.write("lock: backup\n")
    assert "locked by Proxmox (backup)" in orch("targets", "stop", "a", status=1).stderr
    assert "Name one target" in orch("targets", "stop", status=2).stderr
    assert "not a container" in orch("targets", "stop", "machine", status=2).stderr


def test_tab_completes_commands_targets_and_runs_in_bash(local):
    local.configure("gpu-alpha", node="local")
    local.submit("true", "--name", "baseline")
    script = subprocess.run(
        [ORCHESTRATOR],
        env={**local.env, "_ORCHESTRATOR_COMPLETE": "bash_source"},
        capture_output=True,
        check=True,
    )
    (local.folder / "bashrc").write_bytes(b"PS1='ready> '; unset HISTFILE\n" + script.stdout)
    env = {**local.env, "TERM": "dumb", "INPUTRC": os.devnull}
    bash = pexpect.spawn(
        shutil.which("bash"),
        ["--rcfile", str(local.folder / "bashrc")],
        cwd=local.project,
        env=env,
        timeout=60,
    )
    for typed, completed in {
        "forw": "forward",
        "run -t gpu-": "gpu-alpha",
        "targets stop gp": "gpu-alpha",
        "metrics last base": "baseline",
        "shell --run bas": "baseline",
    }.items():
        bash.expect("ready> ")
        bash.send(f"orchestrator {typed}\t")
        bash.expect(completed)
        bash.send("\x15\n")
    bash.close(force=True)
