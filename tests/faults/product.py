"""Copies of the product, so that an edit of the checkout changes no history under way."""

import compileall
import shutil
from pathlib import Path

import orchestrator
from tests.faults import saboteur


def copy(folder, changes):
    """A change is a file, a text in it, and what replaces that."""
    package = shutil.copytree(Path(orchestrator.__file__).parent, folder / "orchestrator")
    for name, before, after in changes:
        text = (package / name).read_text()
        assert before in text, f"{name} no longer has {before!r}"
        (package / name).write_text(text.replace(before, after))
    return package


def copy_versions(folder, changes=()):
    """Two versions, whose agents differ, each with the saboteur in it."""
    old, new = folder / "old", folder / "new"
    package = copy(old, changes)
    # Every process of ours imports this package.
    with open(package / "protocol/__init__.py", "a") as file:
        file.write(Path(saboteur.__file__).read_text() + "\ninstall()\n")
    compileall.compile_dir(old, quiet=1)
    shutil.copytree(old, new)
    with open(new / "orchestrator/agent/__init__.py", "a") as file:
        file.write("# A later release.\n")
    return [old, new]
