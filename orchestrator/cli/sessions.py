"""`exec`, `shell` and `forward`."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import LogWriter, say, show, show_json
from orchestrator.client.streams import STDERR, Session
from orchestrator.protocol.parallel import in_background

_surroundings = common.options(
    click.option(
        "--run", metavar="RUN", shell_complete=common.complete_run, help="In that run's working folder."
    ),
    common.env_option,
    common.venv_option,
)


def _read_input() -> bytes:
    return os.read(0, 1 << 20)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_surroundings
@common.reporting
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def exec_(
    command: tuple[str, ...],
    run: str | None,
    env: tuple[str, ...],
    venv: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Run a short command in the target's environment, now.

    There is no snapshot, queue or record, and it ends with the connection. Piped input is passed on.

    \b
      orchestrator exec -- nvidia-smi
      orchestrator exec --run last -- ls -l
    """
    with (
        contextlib.closing(LogWriter(sys.stdout)) as stdout,
        contextlib.closing(LogWriter(sys.stderr)) as stderr,
    ):
        done = common.client().exec(
            command,
            target=target,
            run=run,
            env=common.assignments(env, "-e"),
            venv=venv,
            stdin=b"" if sys.stdin is None or sys.stdin.isatty() else _read_input,
            stdout=None if as_json else stdout,
            stderr=None if as_json else stderr,
        )
    if as_json:
        show_json(
            {
                "exit_code": done.exit_code,
                "stdout": done.stdout.decode(errors="replace"),
                "stderr": done.stderr.decode(errors="replace"),
            }
        )
    raise click.exceptions.Exit(done.exit_code)


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(0)
    return rows or 24, columns or 80


@contextlib.contextmanager
def _handed_over(session: Session) -> Iterator[None]:
    """Every key, Ctrl-C too, goes to the far side's terminal, which is kept the size of this one."""
    import termios
    import tty

    saved = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: in_background(lambda: session.resize(*_size())))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        tty.setraw(0, termios.TCSADRAIN)  # keeps what was typed ahead
        session.resize(*_size())  # it may have changed in the queue
        yield
    finally:
        with contextlib.suppress(termios.error):  # the window was closed
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--gpus", metavar="N|all", help="Wait for that many, and hold them until the shell ends.")
@_surroundings
@common.target_option
@common.inventory_option
@click.argument("command", nargs=-1, metavar="[-- CMD...]")
def shell(command: tuple[str, ...], env: tuple[str, ...], **options: Any) -> None:
    """Open a terminal in the target's environment.

    \b
      orchestrator shell
      orchestrator shell --run last --gpus 1
      orchestrator shell --run last -- python -m pdb train.py
    """
    on_terminal = os.isatty(0) and os.isatty(1)
    variables, terminal = common.assignments(env, "-e"), _size() if on_terminal else None
    with (
        common.client().shell(command, env=variables, terminal=terminal, **options) as session,
        _handed_over(session) if on_terminal else contextlib.nullcontext(),
    ):
        session.feed(_read_input)
        for channel, data in session.output():
            stream = (sys.stderr if channel == STDERR else sys.stdout).buffer
            stream.write(data)
            stream.flush()
    if session.note:
        say(session.note)
    raise click.exceptions.Exit(session.status or 0)


@click.command()
@click.argument("ports", metavar="[LOCAL:]PORT")
@click.option("--run", metavar="RUN", shell_complete=common.complete_run, help="In that run's container.")
@common.reporting
def forward(ports: str, run: str | None, target: str | None, as_json: bool) -> None:
    """Reach a port of the container's loopback from this machine.

    It listens on 127.0.0.1 only, until Ctrl-C.

    \b
      orchestrator forward 6006              TensorBoard
      orchestrator forward 9000:8000         vLLM, as port 9000 here
    """
    if not (found := re.fullmatch(r"(?:(\d{1,9}):)?(?:localhost:|127\.0\.0\.1:)?(\d{1,9})", ports)):
        raise click.UsageError(f"{ports!r} is not PORT or LOCAL:PORT, such as 6006 or 9000:8000.")
    port, local_port = int(found[2]), int(found[1]) if found[1] else None
    with common.client().forward(port, local_port=local_port, target=target, run=run) as opened:
        if as_json:
            show_json({"port": port, "local_port": opened.port, "url": opened.url})
        else:
            show(opened.url)
        say(f"Port {opened.port} here leads to port {port} there. Ctrl-C ends that.")
        opened.wait()
