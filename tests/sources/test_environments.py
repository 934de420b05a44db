"""Finding packages, never answering from stale data, and surviving what goes wrong around the worker."""

import concurrent.futures
import contextlib
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest

import orchestrator
from orchestrator.agent.container.sources.search import SourceSearch
from orchestrator.protocol.errors import OrchestratorError, UsageError


def files_with(search, pattern, package):
    return [match["file"] for match in search.grep(pattern, package)["matches"]]


def test_packages_of_every_layout_are_found_and_never_imported(environment, tmp_path):
    bomb = "raise SystemExit('needle')\n"
    hook = f"""
        import sys, importlib.util
        class Finder:
            def find_spec(name, path, target=None):
                if name == "hooked":
                    return importlib.util.spec_from_file_location(name, "{tmp_path}/b/hooked/__init__.py")
        sys.meta_path.append(Finder)
    """
    environment.install({"single.py": bomb, "space/part/__init__.py": bomb, "hook.py": hook})
    environment.install({"Long_Name-1.0.dist-info/RECORD": "single.py,,\n"})
    environment.install({tmp_path / "a/linked/__init__.py": bomb, tmp_path / "b/hooked/__init__.py": bomb})
    environment.install({"editable.pth": f"{tmp_path}/a\nimport hook; print('noise')\n"})
    for package, file in {
        "single": "single.py",
        "long-name": "single.py",
        "space": "space/part/__init__.py",
        "space.part": "space/part/__init__.py",
        "linked": "linked/__init__.py",
        "hooked": "hooked/__init__.py",
    }.items():
        assert files_with(environment.search, "needle", package) == [file]
        assert environment.search.locate("SystemExit: needle", package)["sites"][0]["file"] == file


def test_an_unknown_package_gets_the_likely_name(environment):
    environment.install({"torch-2.11.0+cu130.dist-info/RECORD": ""})
    with pytest.raises(UsageError, match="Did you mean `--package torch`"):
        environment.search.grep("x", "troch")
    with pytest.raises(UsageError, match="No package named 'orchestrator'"):
        environment.search.grep("x", "orchestrator")


def test_an_edit_that_keeps_size_and_mtime_is_seen(environment):
    environment.install({"pack/a.py": "raise OSError('the first wording')"})
    path = environment.site_packages / "pack/a.py"
    # Past the moment in which a fresh file is read again anyway.
    time.sleep(0.05)
    assert environment.search.locate("the first wording", "pack")["sites"]
    before = path.stat()
    path.write_text("raise OSError('one other message')")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.05)
    assert not environment.search.locate("the first wording", "pack")["sites"]
    assert environment.search.locate("one other message", "pack")["sites"]


def test_new_files_reinstalls_and_new_import_paths_are_seen(environment, tmp_path):
    search = environment.search
    environment.install({"pack/a.py": "needle", "Pack.Age-1.0.dist-info/RECORD": ""})
    assert search.package_versions() == {"pack-age": "1.0"}
    assert files_with(search, "needle", "pack") == ["pack/a.py"]
    environment.install({"pack/new/b.py": "needle"})
    assert files_with(search, "needle", "pack") == ["pack/a.py", "pack/new/b.py"]

    for name in ("pack", "Pack.Age-1.0.dist-info"):
        shutil.rmtree(environment.site_packages / name)
    environment.install({tmp_path / "src/pack/c.py": "needle", "pack.pth": f"{tmp_path}/src"})
    environment.install({"pack_age-2.0+cpu.dist-info/RECORD": ""})
    assert files_with(search, "needle", "pack") == ["pack/c.py"]
    assert search.package_versions() == {"pack-age": "2.0+cpu"}


def test_works_with_a_damaged_or_unwritable_cache(environment):
    environment.install({"pack/a.py": "needle"})
    environment.search.grep("needle", "pack")
    environment.search.close()
    (table,) = environment.cache.iterdir()
    table.write_bytes(table.read_bytes()[:20])
    assert files_with(environment.search, "needle", "pack") == ["pack/a.py"]
    with contextlib.closing(SourceSearch(environment.python, str(table / "not-a-folder"))) as search:
        assert files_with(search, "needle", "pack") == ["pack/a.py"]


def test_threads_get_their_own_answers_and_a_killed_worker_is_replaced(environment):
    environment.install({f"pack/f{number}.py": f"needle{number}" for number in range(8)})
    others = set(psutil.Process().children())
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: files_with(environment.search, f"needle{n}", "pack"), range(8)))
    assert answers == [[f"pack/f{number}.py"] for number in range(8)]
    (worker,) = set(psutil.Process().children()) - others
    worker.kill()
    assert files_with(environment.search, "needle0", "pack") == ["pack/f0.py"]


def test_a_missing_or_broken_interpreter_is_reported(environment, tmp_path):
    with pytest.raises(OrchestratorError, match=r"Cannot start .*absent"):
        SourceSearch(str(tmp_path / "absent"), str(tmp_path)).package_versions()
    environment.install({"broken.pth": "import os; os.write(2, b'no luck'); os._exit(1)"})
    with pytest.raises(OrchestratorError, match=r"ended early .*no luck"):
        environment.search.package_versions()


def test_runs_from_a_zip_with_only_the_standard_library(environment, tmp_path):
    environment.install({"pack/a.py": "raise OSError('out of a zip')"})
    package = Path(orchestrator.__file__).parent
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        for path in package.rglob("*.py"):
            archive.write(path, path.relative_to(package.parent))
    script = (
        f"import sys; sys.path.insert(0, '{tmp_path}/agent.zip'); from {SourceSearch.__module__} import *;"
        f"search = SourceSearch('{environment.python}', '{tmp_path}');"
        "print(search.locate('out of a zip', 'pack')['sites'][0]['file'])"
    )
    assert subprocess.check_output([sys.executable, "-I", "-S", "-c", script], text=True) == "pack/a.py\n"
