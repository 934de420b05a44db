"""Provoke real failures on a GPU, and check that each log is diagnosed as what it is.

    python benchmarks/gpu_failures.py FOLDER [CASE...]

Needs torch 2.11 or later, Triton and one GPU with 4 GB free. The cases run side by side, each in a process
of its own, and their logs are saved in FOLDER/gpu-failures.tar.gz. Exits 1 if a diagnosis is wrong.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from orchestrator.diagnosis.analysis import diagnose

DEADLINE_SECONDS = 80
PRELUDE = """\
import faulthandler, os, threading, time
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

def heads(length, size, **options):
    return [torch.randn(1, 2, length, size, device="cuda", **options) for _ in range(3)]

def causal(batch, head, query, key):
    return query >= key

def run_threads(*targets):
    threads = [threading.Thread(target=target) for target in targets]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]

print("step 0 loss 2.31")
"""
TRITON = """
    import triton, triton.language as tl
    @triton.jit
    def write(pointer, offset):
        tl.store(pointer + offset, 1.0)
    x = torch.zeros(4, device="cuda")
"""
ONE_RANK = """
    import datetime, torch.distributed as dist
    dist.init_process_group(
        "nccl", store=dist.HashStore(), rank=0, world_size=1, timeout=datetime.timedelta(seconds=4)
    )
    x = torch.ones(4, device="cuda")
    dist.all_reduce(x)
"""


@dataclass(frozen=True)
class Case:
    kind: str
    code: str
    env: dict[str, str] = field(default_factory=dict)


CASES = {
    "oom": Case("cuda-oom", 'torch.empty(1 << 42, device="cuda")'),
    "bad-token": Case(
        "device-assert",
        """
        net = torch.nn.Sequential(torch.nn.Embedding(8, 64), torch.nn.Linear(64, 64)).cuda()
        print(net(torch.full((4, 32), 9, device="cuda")).sum().item())
        """,
    ),
    "bad-label": Case(
        "device-assert",
        """
        logits = torch.randn(4, 3, device="cuda")
        print(torch.nn.functional.cross_entropy(logits, torch.full((4,), 7, device="cuda")).item())
        """,
    ),
    "bad-index-under-nccl": Case(
        "device-assert",
        ONE_RANK + '    x[torch.tensor([99], device="cuda")]\n    dist.all_reduce(x)\n    x.cpu()',
    ),
    "wild-store": Case("illegal-memory-access", TRITON + "    write[(1,)](x, 1 << 40)\n    x.cpu()"),
    "no-compiler": Case(
        "compile-toolchain",
        TRITON + '    os.environ.pop("CC", 0); os.environ["PATH"] = ""\n    write[(1,)](x, 0)',
    ),
    "hidden-gpu": Case("no-cuda-device", 'torch.ones(1, device="cuda")', {"CUDA_VISIBLE_DEVICES": ""}),
    "missing-gpu": Case("no-cuda-device", "torch.cuda.set_device(63)"),
    "two-devices": Case("tensor-mismatch", 'torch.nn.Linear(4, 4)(torch.ones(2, 4, device="cuda"))'),
    "graph-overwritten": Case(
        "cudagraph-overwrite",
        """
        step = torch.compile(lambda x: x.sin() * 2, mode="reduce-overhead")
        print([step(torch.ones(8, device="cuda")) for _ in range(5)])
        """,
    ),
    # Later releases of torch have mended this one, and then it does not fail.
    "graph-in-thread": Case(
        "cudagraph-thread",
        """
        import torch._inductor.cudagraph_trees
        step = torch.compile(lambda x: x.sin() * 2, mode="reduce-overhead")
        run_threads(lambda: step(torch.ones(8, device="cuda")))
        """,
    ),
    "huge-tiles": Case(
        "triton-resources",
        """
        options = {"BLOCK_M": 128, "BLOCK_N": 128, "num_stages": 8}
        torch.compile(flex_attention)(*heads(1024, 256, dtype=torch.bfloat16), kernel_options=options)
        """,
    ),
    "flex-mask-length": Case(
        "flex-attention-constraint",
        """
        mask = create_block_mask(causal, 1, 1, 256, 256)
        torch.compile(flex_attention)(*heads(512, 64), block_mask=mask)
        """,
    ),
    "flex-head-size": Case("flex-attention-constraint", "torch.compile(flex_attention)(*heads(256, 8))"),
    "flex-block-size": Case(
        "flex-attention-constraint",
        """
        mask = create_block_mask(causal, 1, 1, 256, 256, BLOCK_SIZE=16)
        options = {"BLOCK_M": 64, "BLOCK_N": 64}
        torch.compile(flex_attention)(*heads(256, 64), block_mask=mask, kernel_options=options)
        """,
    ),
    "nccl-timeout": Case(
        "nccl-failure",
        ONE_RANK + "    torch.cuda._sleep(20 * 10**9)\n    dist.all_reduce(x)\n    time.sleep(30)",
        {"TORCH_NCCL_DUMP_ON_TIMEOUT": "0", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500"},
    ),
    "nccl-no-network": Case("nccl-failure", ONE_RANK, {"NCCL_SOCKET_IFNAME": "=absent0"}),
    "recovered-oom": Case(
        "none",
        """
        import logging
        def attempt(size):
            try:
                return torch.empty(size, device="cuda")
            except torch.OutOfMemoryError:
                logging.exception("batch of %d is too large", size)
        for step, size in enumerate((1 << 42, 1 << 10, 1 << 10), 1):
            attempt(size)
            print(f"step {step} loss 2.1")
        """,
    ),
}


def start(name: str, case: Case, folder: Path) -> subprocess.Popen[bytes]:
    script = folder / f"{name.replace('-', '_')}.py"
    script.write_text(PRELUDE + textwrap.dedent(case.code) + "\n")
    env = {
        **os.environ,
        "PYTHONUNBUFFERED": "1",
        "NCCL_SOCKET_IFNAME": "lo",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / name / "inductor"),
        "TRITON_CACHE_DIR": str(folder / name / "triton"),
        **case.env,
    }
    with (folder / f"{name}.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, script], stdout=log, stderr=log, env=env, start_new_session=True
        )


def exit_code(process: subprocess.Popen[bytes], deadline: float) -> int | None:
    """As a shell would give it, or None if the process had to be ended."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        status = process.wait(max(0.0, deadline - time.monotonic()))
        return status if status >= 0 else 128 - status
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + DEADLINE_SECONDS
    wrong = 0
    archive_path = arguments.folder / "gpu-failures.tar.gz"
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive_path, "w:gz") as archive:
        processes = {name: start(name, CASES[name], Path(scratch)) for name in arguments.cases}
        for name, process in processes.items():
            status = exit_code(process, deadline)
            log = Path(scratch) / f"{name}.log"
            archive.add(log, log.name)
            # From the log alone, which is the harder task.
            with log.open("rb") as stream:
                found = diagnose(stream)
            expected = CASES[name].kind
            verdict = "ok" if found.kind == expected else "WRONG"
            if verdict == "WRONG" and not status and b"Traceback" not in log.read_bytes():
                verdict = "too slow" if status is None else "no fault"
            wrong += verdict == "WRONG"
            print(f"{verdict:8} {name:21} exit {status!s:4} expected {expected}, found {found.kind}")
            print(f"{'':9}{found.exception}: {(found.message or '')[:150]}")
    print(f"{wrong} of {len(processes)} wrong; logs in {archive_path}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
