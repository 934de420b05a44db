"""The parts of a root folder that the node and its containers have in common."""

import importlib.metadata
import os
import shutil
import stat
import sys
from pathlib import Path

STAND_INS = Path(__file__).with_name("stand_ins")
# Where a machine keeps its stand-ins and their state. Links in /usr lead here, and dangle when one is absent.
LAB_FOLDER = "opt/lab"


def write_files(root: Path, files: dict[str, str], mode: int = 0o644) -> None:
    """Each file is replaced in one step, since a running machine may be reading it."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(text)
        draft.chmod(mode)
        draft.replace(path)


def install_stand_in(root: Path, name: str) -> None:
    write_files(root / LAB_FOLDER, {name: (STAND_INS / name).read_text()}, mode=0o755)


def remove_stand_in(root: Path, name: str) -> None:
    (root / LAB_FOLDER / name).unlink(missing_ok=True)


def make_root_folder(root: Path, hostname: str, address: str) -> None:
    for name in ("usr", "etc", "root", "home", "mnt", "proc", "sys", "dev", "run", "var/lib", LAB_FOLDER):
        (root / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (root / name).mkdir()
        (root / name).chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "var/run").symlink_to("/run")
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
    for name in ("ld.so.cache", "os-release", "profile"):
        shutil.copy(f"/etc/{name}", root / "etc")
    write_files(
        root / "etc",
        {
            "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/sh\n",
            "group": "root:x:0:\nnogroup:x:65534:\n",
            "hostname": f"{hostname}\n",
            "hosts": f"127.0.0.1 localhost\n::1 localhost\n{address} {hostname}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        },
    )


def hide(layer: Path, name: Path) -> None:
    """An overlay takes the device 0:0 to mean that a lower layer's file is gone."""
    (layer / name).parent.mkdir(parents=True, exist_ok=True)
    os.mknod(layer / name, stat.S_IFCHR, 0)


def make_usr_layer(layer: Path, *, with_python: bool) -> None:
    for name in ("sbin/pct", "bin/nvidia-smi"):
        (layer / name).parent.mkdir(parents=True)
        (layer / name).symlink_to(f"/{LAB_FOLDER}/{Path(name).name}")
    if not with_python:
        for program in (*Path("/usr").glob("bin/python*"), *Path("/usr").glob("local/bin/python*")):
            hide(layer, program.relative_to("/usr"))


def make_venv_layer(layer: Path) -> None:
    """Hide this project from the venv: the far side must work without it."""
    layer.mkdir(parents=True)
    installed = set()
    for distribution in importlib.metadata.distributions(name="pct-orchestrator"):
        for file in distribution.files:
            entry = file if file.parts[0] == ".." else file.parts[0]
            installed.add(Path(os.path.normpath(distribution.locate_file(entry))))
    for path in installed:
        if path.is_relative_to(sys.prefix):
            hide(layer, path.relative_to(sys.prefix))


def interpreter_folders() -> list[Path]:
    """Where the venv's base interpreter lives, under each of its names, unless /usr covers it."""
    base = Path(sys.base_prefix)
    return [folder for folder in {base, base.resolve()} if not folder.is_relative_to("/usr")]
