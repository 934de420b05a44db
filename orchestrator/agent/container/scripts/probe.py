"""Tries what a job would: starting CUDA, importing torch, and finding the Python headers."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import platform
import sys
import sysconfig
from typing import Any


def driver_library() -> dict[str, Any]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"problem": str(error)}
    with open("/proc/self/maps") as maps:
        path = next((line.split()[-1] for line in maps if "libcuda.so" in line), "")
    code, name, version = cuda.cuInit(0), ctypes.c_char_p(), ctypes.c_int()
    cuda.cuGetErrorName(code, ctypes.byref(name))
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {"path": path, "code": code, "name": (name.value or b"").decode(), "cuda": version.value}


def torch_state(with_gpus: bool) -> dict[str, Any] | None:
    if importlib.util.find_spec("torch") is None:
        return None
    found: dict[str, Any] = {}
    try:
        torch = importlib.import_module("torch")
        found.update(version=torch.__version__, cuda=torch.version.cuda)
        if with_gpus and torch.version.cuda:
            torch.cuda.init()
            # Asks without making a context, which would take memory from whoever is using the card.
            found["capabilities"] = [
                torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())
            ]
            found["architectures"] = torch.cuda.get_arch_list()
    except Exception as error:
        found["problem"] = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
    return found


if __name__ == "__main__":
    with_gpus = json.load(sys.stdin)
    report = {
        "python": platform.python_version(),
        "headers": os.path.exists(os.path.join(sysconfig.get_paths()["include"], "Python.h")),
        "library": driver_library() if with_gpus else None,
        "torch": torch_state(with_gpus),
    }
    print("\n" + json.dumps(report))
