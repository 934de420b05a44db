"""Raises a real threading fault of torch.compile, on a CPU, for `orchestrator why` to explain.

One thread is inside an FX trace, as any thread is while it compiles. Three workers call a compiled
function meanwhile, and all of them die. The process still exits 0.
"""

import threading

import torch

tracing, workers_done = threading.Event(), threading.Event()


def traced_slowly(x: torch.Tensor) -> torch.Tensor:
    tracing.set()
    workers_done.wait()
    return x


@torch.compile(backend="eager")
def step(batch: torch.Tensor) -> torch.Tensor:
    return (batch * batch).mean()


def work() -> None:
    print(f"loss={step(torch.ones(8)).item()}")


work()
tracer = threading.Thread(target=torch.fx.symbolic_trace, args=(traced_slowly,))
tracer.start()
tracing.wait()
for number in range(3):
    worker = threading.Thread(target=work, name=f"worker-{number}")
    worker.start()
    worker.join()
workers_done.set()
tracer.join()
print("Training finished.")
