"""Calls to the client block, so each gets a thread while the screen goes on."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from textual.dom import DOMNode

from orchestrator.protocol.errors import explained

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# A long poll is renewed this often. One whose screen has closed lingers no longer.
WAIT_SECONDS = 10.0
RETRY_SECONDS = 2.0


def start_work(
    owner: DOMNode, task: Callable[..., Coroutine[Any, Any, None]], *args: object, alone: bool = True
) -> None:
    """It ends with its owner. If `alone`, it takes the place of the owner's other work."""
    # Not yet a coroutine: one that is cancelled before it starts would print a warning over the screen.
    work: Callable[[], Any] = functools.partial(task, *args)
    owner.run_worker(work, name=task.__name__, description=task.__name__, exclusive=alone)


async def in_thread(
    function: Callable[Arguments, Result], *args: Arguments.args, **keywords: Arguments.kwargs
) -> Result:
    """Any failure comes as an `OrchestratorError`. Unlike a pool's, the thread never holds up quitting."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[Result] = loop.create_future()

    def deliver(settle: Callable[..., None], value: object) -> None:
        with contextlib.suppress(RuntimeError):  # the dashboard has closed
            loop.call_soon_threadsafe(lambda: None if outcome.done() else settle(value))

    def work() -> None:
        try:
            deliver(outcome.set_result, function(*args, **keywords))
        except Exception as error:
            deliver(outcome.set_exception, explained(error))

    threading.Thread(target=work, daemon=True).start()
    return await outcome
