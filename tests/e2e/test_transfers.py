"""`pull` and `push`."""

import json
import os
import random
import shutil
import zlib
from pathlib import Path

import pytest

from orchestrator import Reporter
from orchestrator.client.results import routes
from orchestrator.client.transfers import TransferIncomplete
from orchestrator.protocol.copying import sending
from orchestrator.protocol.copying.items import PIECE_BYTES, link_stays_inside
from orchestrator.protocol.copying.receiving import Receiver
from orchestrator.protocol.errors import OrchestratorError

BIG = 30 * PIECE_BYTES + 5


def noise(seed, size=BIG):
    return random.Random(seed).randbytes(size)


def write_noise(name, seed, size=BIG):
    return (
        f"python3 -c \"import random; open('{name}', 'wb').write(random.Random({seed}).randbytes({size}))\""
    )


def contents(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_symlink() or path.is_file()
    }


def work_of(local, run):
    return local.home / "local/runs" / run / "work"


class Meddler(Reporter):
    """Does something once, in the middle of a transfer."""

    def __init__(self, action):
        self.action = action

    def progress(self, label, done, total):
        if self.action and done >= 3 * PIECE_BYTES:
            action, self.action = self.action, None
            action()


def interrupt():
    raise KeyboardInterrupt


def test_pull_fetches_what_the_job_made_and_nothing_else(anywhere):
    anywhere.write("code.py", "unchanged")
    anywhere.write("notes.txt", "before\n")
    anywhere.sh(
        "mkdir -p ckpt/1 empty; echo w > 'ckpt/1/a b'; echo after >> notes.txt; : > none;"
        "echo x > tool; chmod +x tool; ln -s 1 ckpt/last; ln -s $PWD/ckpt/1 best;"
        "ln -s /etc outside; mkfifo pipe; mkdir .git; echo > .git/config"
    )
    done = anywhere.json("pull")
    folder = anywhere.project / "pulled" / done["run"]
    assert contents(folder) == {
        "ckpt/1/a b": b"w\n",
        "notes.txt": b"before\nafter\n",
        "none": b"",
        "tool": b"x\n",
        "ckpt/last": "1",
        "best": "ckpt/1",
    }
    assert (folder / "empty").is_dir() and os.access(folder / "tool", os.X_OK)
    assert done["skipped"] == [".git/config", "outside"]
    assert anywhere.json("pull")["sent"] == []
    assert anywhere.json("deploy")["files"] == 2


def test_a_path_or_glob_starts_where_the_job_did(local):
    local.write("exp/code.py", "")
    script = "mkdir -p a/b; touch a/1.pt a/b/2.pt a/b/3.txt '[x].pt' ../up.txt; ln -s a/b latest"
    local.sh(script, cwd=local.project / "exp")

    def pulled(path):
        output = local.folder / f"out-{random.random()}"
        local("pull", "last", path, "-o", output)
        return sorted(contents(output))

    assert pulled("a/b/") == ["a/b/2.pt", "a/b/3.txt"]
    assert pulled("a/*.pt") == ["a/1.pt"]
    assert pulled("**/*.pt") == ["[x].pt", "a/1.pt", "a/b/2.pt"]
    assert pulled("[x].pt") == ["[x].pt"]
    assert pulled("latest") == ["a/b/2.pt", "a/b/3.txt", "latest"]
    assert pulled("latest/2.pt") == ["a/b/2.pt", "latest"]
    assert pulled("../up.txt") == ["_project/up.txt"]
    for nothing in ("missing*", "code.py", "../../order.json"):
        assert "made nothing at" in local("pull", "last", nothing, status=1).stderr
    local("pull", "last", "/etc/passwd", status=2)
    local("pull", "-o", "exp/code.py", status=2)


def test_pull_leaves_linked_data_and_inputs_where_they_are(local, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/huge").write_text("data")
    local.configure("local", links={"data": str(tmp_path / "corpus")})
    local.sh("echo 1 > model", "--name", "base")
    local.sh("cat data/huge inputs/m > made", "--input", "m=base:model")
    done = local.json("pull")
    assert (done["sent"], done["skipped"]) == (["made"], [])


def test_outputs_can_be_pulled_when_the_code_is_lost(local):
    local.write("code.py", "")
    local.sh("touch model")
    shutil.rmtree(local.home / "local/runs/.store/objects")
    assert "model" in local.json("pull")["sent"]


def test_pull_updates_its_own_files_and_keeps_edits(local):
    output = local.folder / "out"
    local.sh("for name in edited touched plain; do echo old > $name; done")
    local("pull", "-o", output)
    (output / "edited").write_text("my!\n")
    (output / "touched").touch()
    (output / "theirs").write_text("my!\n")
    (output / "equal").write_text("new\n")
    local.sh("for name in edited touched plain theirs equal; do echo new > $name; done")
    done = local.json("pull", "-o", output, status=1)
    assert (done["kept"], done["sent"]) == (["edited", "theirs"], ["plain", "touched"])
    assert (output / "edited").read_text() == (output / "theirs").read_text() == "my!\n"
    assert "--force" in local("pull", "-o", output, status=1).stderr
    local("pull", "-o", output, "--force")
    assert set(contents(output).values()) == {b"new\n"}


def test_pull_never_writes_through_a_link(local):
    output, elsewhere = local.folder / "out", local.folder / "elsewhere"
    output.mkdir()
    elsewhere.mkdir()
    (elsewhere / "file").write_text("precious")
    (output / "folder").symlink_to(elsewhere)
    (output / "file").symlink_to(elsewhere / "file")
    local.sh("mkdir folder; echo x > folder/file; echo x > file")
    assert local.json("pull", "-o", output, "--force", status=1)["kept"] == ["folder/file"]
    assert contents(elsewhere) == {"file": b"precious"}
    assert (output / "file").read_text() == "x\n"


@pytest.mark.parametrize("name", ["../up", "/absolute", "a/../../up", "", "a//b", "nul\0", "\ud800"])
def test_a_listing_with_a_bad_name_is_refused_whole(tmp_path, name):
    (tmp_path / "file").touch()
    [item] = sending.walk(str(tmp_path), "")
    with pytest.raises(OrchestratorError, match="would leave the folder"):
        routes.unpack_listing(zlib.compress(json.dumps([item, {**item, "path": name}]).encode()))


def test_only_links_that_stay_inside_are_made():
    assert all(link_stays_inside("a/link", target) for target in ("b", "../b", "./b/c", ".."))
    assert not any(link_stays_inside("a/link", target) for target in ("/etc", "../..", "b/../..", ""))


def test_a_damaged_piece_is_not_stored(tmp_path):
    (tmp_path / "file").write_text("good")
    [item] = sending.walk(str(tmp_path), "")
    piece = {"item": item, "offset": 0, "hash": None}
    [piece["hash"]] = sending.read(str(tmp_path), [piece]).result
    arrival = {"item": item, "replaces": None, "whole": "", "how": "inline"}
    receiver = Receiver(str(tmp_path / "home"), {"root": str(tmp_path / "out"), "origin": ""})
    with pytest.raises(OrchestratorError, match="damaged"):
        receiver.write([piece], [True], [arrival], b"evil")
    assert contents(tmp_path / "out") == {}


def test_a_checkpoint_being_written_waits_and_a_log_comes_as_far_as_it_goes(orch):
    orch.write("code.py", "unchanged")
    run = orch.submit(
        "exec 3> model.pt 4> train.log; echo half >&3; echo step >&4; echo whole > old.pt; echo ready;"
        "until [ -e ~/go ]; do sleep 0.1; done; echo rest >&3"
    )
    orch.await_output(run, "ready")
    output = orch.folder / "out"
    assert orch.json("pull", "-o", output)["busy"] == ["model.pt"]
    assert contents(output) == {"old.pt": b"whole\n", "train.log": b"step\n"}
    assert "being written" in orch("pull", run, "model.pt", "-o", output, status=1).stderr
    orch("exec", "--", "touch", "go")
    orch("wait", run)
    assert orch.json("pull", "-o", output)["sent"] == ["model.pt"]
    assert (output / "model.pt").read_text() == "half\nrest\n"


def test_a_file_rewritten_during_a_pull_arrives_as_one_version(local, monkeypatch):
    local.sh(write_noise("model.pt", 1))
    source = work_of(local, local.json("show")["id"]) / "model.pt"

    def rewrite():
        with source.open("r+b") as file:
            file.write(noise(2))

    with local.client(monkeypatch, reporter=Meddler(rewrite)) as client:
        client.pull(output="out")
    assert contents(local.project / "out") == {"model.pt": noise(2)}


def test_an_edit_made_during_a_pull_is_kept(local, monkeypatch):
    local.sh(write_noise("model.pt", 1))
    meddler = Meddler(lambda: local.write("out/model.pt", "mine"))
    with local.client(monkeypatch, reporter=meddler) as client, pytest.raises(TransferIncomplete):
        client.pull(output="out")
    assert contents(local.project / "out") == {"model.pt": b"mine"}


def test_an_interrupted_pull_resumes_and_mends_what_was_damaged_meanwhile(local, monkeypatch):
    local.sh(write_noise("model.pt", 1))
    output = local.project / "out"
    with local.client(monkeypatch, reporter=Meddler(interrupt)) as client, pytest.raises(KeyboardInterrupt):
        client.pull(output=output)
    [partial] = output.iterdir()
    assert partial.name != "model.pt"
    with partial.open("r+b") as file:
        file.write(b"damage")
    assert local.json("pull", "-o", output)["bytes_sent"] == BIG - 2 * PIECE_BYTES
    assert contents(output) == {"model.pt": noise(1)}


def test_both_ways_ride_out_a_cut_and_then_send_only_what_changed(orch, lab, monkeypatch):
    source = orch.folder / "data.bin"
    source.write_bytes(noise(1))
    meddler = Meddler(lab.relay.cut)
    with orch.client(monkeypatch, reporter=meddler) as client:
        client.push(source, "/root/set/")
        assert meddler.action is None
        assert contents(lab.container_path(200, "/root/set")) == {"data.bin": noise(1)}
        with source.open("ab") as file:
            file.write(b"more")
        assert client.push(source, "/root/set/")["bytes_sent"] == 5 + 4
        orch.sh("cp /root/set/data.bin .")
        meddler.action = lab.relay.cut
        client.pull(output="out")
        assert meddler.action is None
    assert contents(orch.project / "out") == {"data.bin": noise(1) + b"more"}


def test_push_puts_things_where_a_user_expects(orch, lab):
    orch.configure("a", links={"data": "/root/sets"})
    orch.write("corpus/deep/one", "1")
    (orch.project / "corpus" / os.fsdecode(b"odd \xff\n$name")).write_text("2")
    corpus = contents(orch.project / "corpus")
    for source, destination, there in [
        ("corpus", "/root/a", "/root/a"),
        ("corpus", "/root/a", "/root/a"),
        ("corpus", "b/", "/root/b/corpus"),
        ("corpus/", "~/c/", "/root/c"),
        ("corpus", "data/text", "/root/sets/text"),
    ]:
        orch("push", source, destination)
        assert contents(lab.container_path(200, there)) == corpus
    orch("push", "corpus/deep/one", "/root/files/renamed")
    orch("push", "corpus/deep/one", "/root/files")
    assert contents(lab.container_path(200, "/root/files")) == {"renamed": b"1", "one": b"1"}
    orch("push", "missing", "/root/x", status=2)
    orch("push", "corpus", "/root/files/one", status=2)
    orch("push", "-t", "both", "corpus", "/root/x", status=2)

    lab.container_path(200, "/root/a/deep/one").write_text("a job's")
    assert orch.json("push", "corpus", "/root/a", status=1)["kept"] == ["deep/one"]
    assert orch.json("push", "--force", "corpus", "/root/a")["sent"] == ["deep/one"]

    lab.mount_small_disk(200, "/mnt/small", 1)
    (orch.project / "large").write_bytes(noise(1, 3 << 20))
    assert "are needed" in orch("push", "large", "/mnt/small/", status=1).stderr
    assert contents(lab.container_path(200, "/mnt/small")) == {}
