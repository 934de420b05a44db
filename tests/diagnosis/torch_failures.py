"""Fail for real, in many ways: `python torch_failures.py FOLDER` writes NAME.log and NAME.status for each.

torch is imported once. Each case then runs in a forked child, whose exception reaches the interpreter.
"""

import argparse
import ctypes
import faulthandler
import logging
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch._dynamo
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.data import DataLoader


class Rows(torch.utils.data.Dataset):
    def __init__(self, make_row):
        self.make_row = make_row

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return self.make_row(index)


def load(make_row, batch_size=2):
    return list(DataLoader(Rows(make_row), batch_size=batch_size, num_workers=1))


def fx_race():
    step = torch.compile(lambda x: x + 1, backend="eager")

    def traced(x):
        workers = [threading.Thread(target=step, args=(torch.ones(1),)) for _ in range(3)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        return x

    torch.fx.symbolic_trace(traced)
    print("training finished")


def recompiles():
    torch._dynamo.config.recompile_limit = 1
    step = torch.compile(lambda x: x + 1, backend="eager", fullgraph=True, dynamic=False)
    step(torch.ones(2))
    step(torch.ones(3))


def wrong_mask():
    mask = create_block_mask(lambda b, h, q, k: q >= k, 1, 1, 128, 128, device="cpu")
    x = torch.ones(1, 1, 256, 16)
    flex_attention(x, x, x, block_mask=mask)


def in_place():
    y = torch.ones(2, requires_grad=True).exp()
    y += 1
    y.sum().backward()


def nan_gradient():
    with torch.autograd.detect_anomaly():
        (torch.zeros(1, requires_grad=True).sqrt() * 0).backward()


def load_damaged(keep):
    torch.save(torch.ones(100_000), f"{keep}.pt")
    os.truncate(f"{keep}.pt", keep)
    torch.load(f"{keep}.pt")


def unsafe_checkpoint():
    torch.save(argparse.Namespace(), "unsafe.pt")
    torch.load("unsafe.pt")


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
    load(lambda index: torch.ones(1), batch_size=1)


def null_pointer():
    faulthandler.enable()
    ctypes.string_at(0)


def multiply_badly():
    return torch.ones(2, 3) @ torch.ones(2, 3)


def in_process_pool():
    with ProcessPoolExecutor(1) as pool:
        pool.submit(multiply_badly).result()


def handled():
    for step in range(3):
        try:
            multiply_badly()
        except RuntimeError:
            logging.exception("bad batch")
        print(f"step {step} loss 1.0")


CASES = {
    "fx-trace-race.threads": fx_race,
    "recompile-limit.fullgraph": recompiles,
    "flex-attention-constraint.mask": wrong_mask,
    "autograd-inplace.add": in_place,
    "nan-loss.anomaly": nan_gradient,
    "checkpoint-load.empty": lambda: load_damaged(0),
    "checkpoint-load.short": lambda: load_damaged(20_000),
    "checkpoint-load.half": lambda: load_damaged(200_000),
    "checkpoint-load.unsafe": unsafe_checkpoint,
    "disk-full.save": lambda: torch.save(torch.ones(100_000), "/dev/full"),
    "too-many-open-files.loader": few_descriptors,
    "segfault.main": null_pointer,
    "segfault.worker": lambda: load(lambda index: ctypes.string_at(0)),
    "host-oom.worker": lambda: load(lambda index: os.kill(os.getpid(), signal.SIGKILL)),
    "host-oom.allocator": lambda: torch.empty(1 << 60, dtype=torch.uint8),
    "shm-exhausted.worker": lambda: load(lambda index: os.kill(os.getpid(), signal.SIGBUS)),
    "tensor-mismatch.collate": lambda: load(lambda index: torch.ones(index + 1)),
    "tensor-mismatch.pool": in_process_pool,
    "user-error.worker": lambda: load(lambda index: {}["label"]),
    "import-error.library": lambda: torch.ops.load_library("libabsent.so"),
    "none.handled": handled,
}

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name, case in CASES.items():
        child = os.fork()
        if child == 0:
            log = os.open(f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(log, 1)
            os.dup2(log, 2)
            try:
                case()
            except Exception:
                # What the interpreter would print, without the second that it takes to unload torch.
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        Path(f"{name}.status").write_text(str(status if status >= 0 else 128 - status))
