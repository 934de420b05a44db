"""What travels to the target, and what stays at home."""

import os

import pytest

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n-----END OPENSSH PRIVATE KEY-----\n"


def files_in_run(person):
    return sorted(
        person.sh(r"find . ! -type d -printf '%P\0'", text=False)
        .stdout.decode(errors="surrogateescape")
        .split("\0")[:-1]
    )


def test_run_bits_links_and_odd_names_survive(anywhere):
    anywhere.write("bin/go.sh", "#!/bin/sh\ncat 'données/a b.txt' link; readlink dangling\n").chmod(0o755)
    anywhere.write("données/a b.txt", "é\n")
    (anywhere.project / "link").symlink_to("données/a b.txt")
    (anywhere.project / "dangling").symlink_to("/no/where")
    odd = ["-rf", "new\nline", os.fsdecode(b"latin\xe9"), "quote'\""]
    for name in odd:
        anywhere.write(name, "")
    assert anywhere("run", "--", "bin/go.sh").stdout == "é\né\n/no/where\n"
    assert set(odd) <= set(files_in_run(anywhere))


def test_only_what_changed_is_sent(orch, lab):
    for number in range(20):
        orch.write(f"pkg/{number}.py", f"value = {number}\n")
    preview = orch.json("deploy", "--dry-run")
    assert not lab.container_path(200, "/root/.local/state/pct-orchestrator/runs").exists()
    first = orch.json("deploy")
    assert (first["files"], first["files_sent"], first["bytes_sent"]) == (20, 20, 210)
    assert {**preview, "dry_run": False} == first
    assert orch.json("deploy")["files_sent"] == 0
    orch.write("pkg/3.py", "value = 7777\n")
    (orch.project / "pkg/4.py").rename(orch.project / "moved.py")
    second = orch.json("deploy")
    assert (second["sent"], second["bytes_sent"]) == (["pkg/3.py"], 13)
    assert second["snapshot"] != first["snapshot"]


def test_an_edit_that_keeps_size_and_time_is_noticed(local):
    path = local.write("a.txt", "one")
    for text in ("two", "six", "ten"):
        before = path.stat()
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert local.sh("cat a.txt").stdout == text


def test_a_large_file_travels_in_chunks_and_only_the_changed_one_again(orch):
    data = bytearray(os.urandom(9 << 20))
    (orch.project / "weights").write_bytes(data)
    orch("deploy")
    data[-1] ^= 1
    (orch.project / "weights").write_bytes(data)
    assert orch.json("deploy")["bytes_sent"] == 1 << 20
    assert orch.sh("cat weights", text=False).stdout == data


@pytest.mark.parametrize("in_git", [True, False])
def test_orchignore_has_the_last_word(local, in_git):
    for name in (
        "code.py",
        "notes.md",
        "out.log",
        "keep.log",
        "data/big.bin",
        "data/small.jsonl",
        "x/__pycache__/a.pyc",
    ):
        local.write(name, name)
    local.write(".gitignore", "*.log\ndata/\n")
    (local.project / ".orchignore").write_bytes(
        b"\xef\xbb\xbf*.md\r\n!keep.log\r\n!data/small.jsonl\r\n.*ignore\r\n"
    )
    if in_git:
        local.git("add", "notes.md")
    else:
        os.rename(local.project / ".git", local.folder / "away")
    for _ in range(2):  # the second time from the cache
        assert files_in_run(local) == ["code.py", "data/small.jsonl", "keep.log"]


def test_submodules_are_included_and_deleted_files_are_not(local):
    library = local.folder / "library"
    library.mkdir()
    (library / "lib.py").write_text("")
    for command in (["init"], ["add", "."], ["commit", "-m", "x"]):
        local.git(*command, cwd=library)
    local.git("submodule", "add", library, "vendor/library")
    local.write("vendor/library/new.py", "")
    local.write("gone.py", "")
    local.git("add", "gone.py")
    (local.project / "gone.py").unlink()
    assert files_in_run(local) == [".gitmodules", "vendor/library/lib.py", "vendor/library/new.py"]


def test_env_files_and_keys_stay_home_unless_named(local):
    for name, text in {
        ".env": "A=1",
        "conf/.env.prod": "A=2",
        "conf/deploy": KEY,
        ".env.example": "A=",
    }.items():
        local.write(name, text)
    local.git("add", "-f", ".")
    local.write(".orchignore", "!conf/\n!*\n")
    assert local.json("deploy")["held_back"] == [".env", "conf/.env.prod", "conf/deploy"]
    local.write(".orchignore", "!/.env\n")
    assert files_in_run(local) == [".env", ".env.example", ".orchignore"]
    local.write(".orchignore", "")
    assert ".env" not in files_in_run(local)


def test_a_folder_that_became_a_link_does_not_bring_what_is_behind_it(local):
    local.write("data/file", "inside")
    local.git("add", ".")
    os.rename(local.project / "data", local.folder / "outside")
    (local.project / "data").symlink_to("../outside")
    assert local.json("deploy")["bytes_sent"] == 0


def test_an_oversized_project_is_refused_with_its_largest_files(local):
    with open(local.project / "model.ckpt", "wb") as file:
        file.truncate(3 * 10**9)
    said = local("deploy", status=2).stderr
    assert "3.0 GB  model.ckpt" in said and ".orchignore" in said


def test_a_target_that_lost_or_damaged_its_store_is_mended(orch, lab):
    store = "/root/.local/state/pct-orchestrator/runs/.store"
    orch.write("a.txt", "precious")
    orch("deploy")
    lab.in_container(200, f"rm -r {store}")
    orch.write("b.txt", "")
    orch("deploy")
    lab.in_container(200, f"truncate -s 3 $(grep -rl precious {store})")
    assert "damaged" in orch.sh("cat a.txt", status=125).stderr
    assert orch.sh("cat a.txt").stdout == "precious"


def test_a_run_records_its_commit_and_whether_the_tree_was_dirty(local):
    local.write("a.py", "")
    local.git("add", ".")
    local.git("commit", "-m", "first")
    commit = local.git("rev-parse", "HEAD").strip()
    assert local.json("run", "--", "true")["git"] == {"commit": commit, "dirty": False}
    local.write("b.py", "")
    assert local.json("run", "--", "true")["git"] == {"commit": commit, "dirty": True}


def test_the_inventory_in_use_stays_home(local):
    local.env["ORCHESTRATOR_INVENTORY"] = str(
        local.write("inventory.yaml", "notify: https://ntfy.example/secret")
    )
    assert files_in_run(local) == []
