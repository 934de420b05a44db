"""Threads that each own one device and one stream."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")


class Lane:
    """Its thread starts with the first task, so all warm-up can be done before."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._name = name
        self._executor = ThreadPoolExecutor(1, name)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work on this lane's stream: after what the main thread has queued, and finished on leaving."""
        if self.stream is None:
            yield
            return
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            self.stream.wait_stream(torch.cuda.default_stream(self.device))
            yield
            self.stream.synchronize()

    def submit(self, task: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def run() -> T:
            try:
                with self.entered():
                    return task(*args, **kwargs)
            except Exception as error:
                error.add_note(f"(in thread {self._name}, on {self.device})")
                raise

        return self._executor.submit(run)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def results(futures: Sequence[Future[T]]) -> list[T]:
    """All results, or the first failure as soon as it happens, with its own thread's traceback."""
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
    return [future.result() for future in futures]
