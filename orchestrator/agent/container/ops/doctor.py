"""The checks made inside the container, from its disk down to CUDA."""

from __future__ import annotations

import platform
import re
import shutil
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from orchestrator.agent import devices, nvidia
from orchestrator.agent.container import environment, resources
from orchestrator.agent.container.scripts import run_script
from orchestrator.protocol import checks
from orchestrator.protocol.checks import Check
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation
from orchestrator.protocol.units import counted, format_size

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_SMALL_SHM_BYTES = 1 << 30
_SAME_VERSION = (
    "Install exactly the node's driver version in the container, without kernel modules "
    "(--no-kernel-modules)."
)
_CUDA_FIXES = {
    100: (
        "No GPU is passed in: on the node, `pct set VMID --devN /dev/nvidia0`, and likewise nvidiactl and "
        "nvidia-uvm."
    ),
    803: _SAME_VERSION,
    804: f"{_SAME_VERSION} Remove cuda-compat packages too.",
}


def _storage(runs_dir: str) -> Iterator[Check]:
    free, low = resources.disk(runs_dir)
    detail = f"{format_size(free)} free for {runs_dir}"
    fix = "Run `orchestrator gc`, or set `runs_dir` to a larger disk."
    yield checks.failed("disk", detail, fix) if low else checks.ok("disk", detail)
    if sys.platform != "linux":
        return
    try:
        room = shutil.disk_usage("/dev/shm").free
    except FileNotFoundError:
        room = 0
    fix = "Loader workers and NCCL need it. Clear it, or: mount -o remount,size=16G /dev/shm"
    detail = f"{format_size(room)} free"
    is_small = room < _SMALL_SHM_BYTES
    yield checks.warning("/dev/shm", detail, fix) if is_small else checks.ok("/dev/shm", detail)


def _nvidia_smi() -> Check:
    try:
        names = [gpu["name"] for gpu in nvidia.gpus()]
    except OrchestratorError as error:
        fix = _SAME_VERSION if "mismatch" in error.message else _CUDA_FIXES[100]
        return checks.failed("nvidia-smi", error.message, fix)
    if not names:
        return checks.failed("nvidia-smi", "it lists no GPU, or is missing, so runs get none", _SAME_VERSION)
    return checks.ok("nvidia-smi", ", ".join(names))


def check_driver(module: str | None, library: dict[str, Any]) -> Check:
    if "problem" in library:
        return checks.failed("driver", library["problem"], _SAME_VERSION)
    found = re.search(r"libcuda\.so\.(\d+\.\d+(?:\.\d+)?)", library["path"])
    if not (module and found):
        return checks.skipped(
            "driver", f"versions cannot be compared: module {module}, library {library['path']}"
        )
    detail = f"kernel module {module}, libraries {found[1]}"
    return (
        checks.ok("driver", detail) if module == found[1] else checks.failed("driver", detail, _SAME_VERSION)
    )


def check_cuda(library: dict[str, Any], vmid: int | None) -> Check:
    if "problem" in library:
        return checks.skipped("CUDA", "there is no driver library to start")
    if library["code"] == 0:
        return checks.ok(
            "CUDA",
            f"it starts; the driver supports CUDA {library['cuda'] // 1000}.{library['cuda'] % 1000 // 10}",
        )
    fix = _CUDA_FIXES.get(library["code"], devices.PASS_UVM.format(vmid=vmid or "VMID"))
    return checks.failed("CUDA", f"cuInit fails with {library['code']} {library['name']}", fix)


def check_torch(torch: dict[str, Any] | None, with_gpus: bool) -> Check:
    if torch is None:
        return checks.warning(
            "torch", "not installed", "Set `venv` in the inventory, or run `orchestrator env sync`."
        )
    if "problem" in torch:
        return checks.failed(
            "torch",
            torch["problem"],
            "Mend any failure above, then install a build for the driver's CUDA version.",
        )
    if with_gpus and not torch["cuda"]:
        return checks.failed(
            "torch", f"{torch['version']} is built for CPU only", "Install a CUDA build of torch."
        )
    built = [
        (kind, divmod(int(number), 10))
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.get("architectures", [])))
    ]
    for major, minor in torch.get("capabilities", []):
        # Machine code runs on later minors of its major; PTX on anything later.
        if not any(
            version <= (major, minor) and (kind == "compute" or version[0] == major)
            for kind, version in built
        ):
            return checks.failed(
                "torch",
                f"{torch['version']} has no kernels for sm_{major}{minor}",
                "Install a build that lists it.",
            )
    detail = torch["version"]
    if "capabilities" in torch:
        detail += f", CUDA {torch['cuda']}, {counted(len(torch['capabilities']), 'GPU')}"
    return checks.ok("torch", detail)


def _compiler(env: dict[str, str], report: dict[str, Any]) -> Check:
    compilers = [env.get("CC") or "gcc", env.get("CXX") or "g++"]
    missing = [name for name in compilers if not shutil.which(name.split()[0], path=env["PATH"])]
    missing += [] if report["headers"] else ["Python.h"]
    if missing:
        fix = (
            "torch.compile needs them: apt install build-essential "
            f"python{report['python'].rpartition('.')[0]}-dev"
        )
        return checks.failed("compiler", f"missing: {', '.join(missing)}", fix)
    return checks.ok("compiler", f"{', '.join(compilers)} and Python.h")


@operation
def container(agent: ContainerAgent, place: Place, ambient: dict[str, str] | None) -> list[Check]:
    found = [
        checks.ok("python", f"{platform.python_version()} at {sys.executable}"),
        *_storage(agent.runs_dir(place)),
    ]
    with_gpus = devices.are_present() or bool(shutil.which("nvidia-smi")) or bool(place["gpus"])
    if with_gpus:
        found += [devices.check_nodes(place["vmid"]), _nvidia_smi()]
    else:
        found.append(checks.skipped("GPUs", "no /dev/nvidia* and no nvidia-smi, so runs here use the CPU"))
    try:
        env = environment.variables(place, ambient)
        report = run_script("probe", place, env, with_gpus, timeout=120)
    except OrchestratorError as error:
        fix = error.hint or "Try `orchestrator exec -- python3 -c 'import torch'`."
        return [*found, checks.failed("environment", error.message, fix)]
    found.append(
        checks.ok("environment", f"Python {report['python']} at {environment.python_of(place, env)}")
    )
    if with_gpus:
        found += [
            check_driver(devices.driver_version(), report["library"]),
            check_cuda(report["library"], place["vmid"]),
        ]
    return [*found, check_torch(report["torch"], with_gpus), _compiler(env, report)]
