"""What the commands share: options, the client, and its voice on the terminal."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from orchestrator.cli.terminal import say
from orchestrator.client import Client
from orchestrator.client.phrases import printable
from orchestrator.client.reporter import Reporter
from orchestrator.config import inventory as inventories
from orchestrator.protocol.errors import OrchestratorError

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

Function = TypeVar("Function", bound=Callable[..., Any])
_PROGRESS_AFTER_SECONDS = 0.4


def _new_bars() -> Progress:
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


class TerminalReporter(Reporter):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._working_since: float | None = None
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    def notice(self, text: str) -> None:
        with self._lock:
            say(text)

    def progress(self, label: str, done: int, total: int) -> None:
        self._working_since = self._working_since or time.monotonic()
        if time.monotonic() - self._working_since < _PROGRESS_AFTER_SECONDS or not sys.stderr.isatty():
            return
        with self._lock:
            if self._bars is None:
                self._bars = _new_bars()
                self._bars.start()
            if label not in self._tasks:
                self._tasks[label] = self._bars.add_task(printable(label), completed=done)
            self._bars.update(self._tasks[label], completed=done, total=total)

    def progress_ended(self) -> None:
        with self._lock:
            if self._bars:
                self._bars.stop()
            self._working_since, self._bars, self._tasks = None, None, {}

    def ask(self, question: str, secret: bool) -> str | None:
        # A script that has redirected both is not to be held up by a terminal somewhere behind it.
        if not (sys.stdin.isatty() or sys.stderr.isatty()):
            return None
        import getpass

        with (
            contextlib.suppress(OSError, EOFError),
            open("/dev/tty") as keys,
            open("/dev/tty", "w") as screen,
        ):
            if secret:
                return getpass.getpass(printable(question))
            print(printable(question), end="", file=screen, flush=True)
            return keys.readline()
        return None


def _inventory_option(ctx: click.Context | None) -> str | None:
    while ctx:
        if chosen := ctx.meta.get("inventory") or ctx.params.get("inventory"):
            return str(chosen)
        ctx = ctx.parent
    return None


def client() -> Client:
    return Client(_inventory_option(click.get_current_context()), reporter=TerminalReporter())


def _completions(ctx: click.Context, start: str, names: Callable[[Client], list[str]]) -> list[str]:
    with contextlib.suppress(OrchestratorError):
        found = names(Client(_inventory_option(ctx)))
        return sorted({name for name in found if name.startswith(start) and name.isprintable()})
    return []


def complete_target(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    def names(found: Client) -> list[str]:
        targets = found.inventory["targets"]
        groups = [group for target in targets.values() for group in target["groups"]]
        return [inventories.LOCAL, *targets, *groups]

    return _completions(ctx, start, names)


def complete_run(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """From the cache: a Tab must not wait for the network."""

    def names(found: Client) -> list[str]:
        runs = [run for node in found.nodes() for run in found.last_seen(node)]
        mine = [run for run in runs if (run["owner"], run["project"]) == (found.owner, found.project)]
        return ["last", *(run["id"] for run in runs), *(run["name"] for run in mine if run["name"])]

    return _completions(ctx, start, names)


def _keep_inventory(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    if value:
        ctx.meta["inventory"] = value


def options(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


inventory_option = click.option(
    "--inventory", metavar="FILE", expose_value=False, callback=_keep_inventory, help="The inventory to use."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
target_option = click.option(
    "-t", "--target", metavar="TARGET", shell_complete=complete_target, help="A target or group."
)
any_owner_option = click.option("--any-owner", is_flag=True, help="Even if it is someone else's.")
detach_option = click.option("-d", "--detach", is_flag=True, help="Print the id and return at once.")
env_option = click.option("-e", "--env", multiple=True, metavar="K=V", help="Set a variable.")
venv_option = click.option("--venv", metavar="DIR", help="Use this venv on the target.")
reporting = options(target_option, json_option, inventory_option)
run_argument = click.argument("run", default="last", shell_complete=complete_run)


def assignments(pairs: tuple[str, ...], option: str, *, from_environment: bool = False) -> dict[str, str]:
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            advice = ""
            if from_environment and name in os.environ:
                advice = f" To pass a variable of yours unrecorded, use --secret {name}."
            raise click.UsageError(f"{option} takes NAME=VALUE, not {printable(pair)!r}.{advice}")
        values[name] = value
    return values
