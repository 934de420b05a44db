"""The command line. It only presents: every verb is a method of `Client`."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING

gc.disable()  # until the imports are done: collecting during them costs a command several milliseconds

import click  # noqa: E402

from orchestrator.cli.terminal import say  # noqa: E402
from orchestrator.protocol.errors import NotFound, UsageError, explained  # noqa: E402

if TYPE_CHECKING:
    from collections.abc import Sequence

# Each command's module is imported only when that command is used.
_SECTIONS: dict[str, dict[str, str]] = {
    "Set up": {"init": "setup", "doctor": "diagnosis", "targets": "targets", "env": "environments"},
    "Launch": {"deploy": "launch", "run": "launch", "train": "launch", "rerun": "repeats"},
    "Watch": {
        "ps": "watch",
        "show": "watch",
        "wait": "watch",
        "logs": "watch",
        "metrics": "metrics",
        "dashboard": "dashboard",
    },
    "Explain": {"diagnose": "diagnosis", "stacks": "diagnosis", "src": "sources"},
    "Manage": {
        "stop": "watch",
        "pull": "transfers",
        "checkout": "repeats",
        "diff": "repeats",
        "rm": "cleanup",
        "gc": "cleanup",
        "disconnect": "targets",
    },
    "Reach in": {"exec": "sessions", "shell": "sessions", "forward": "sessions", "push": "transfers"},
    "Automate": {"play": "playbooks", "sweep": "sweeps", "schedule": "playbooks", "examples": "playbooks"},
}
_ALIASES = {"why": "diagnose"}
# Their own status is the job's, so the orchestrator's faults need one that jobs seldom use.
_JOB_COMMANDS = ("run", "train", "exec", "wait", "rerun", "shell")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in _SECTIONS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = _ALIASES.get(cmd_name, cmd_name)
        for section in _SECTIONS.values():
            if name in section:
                module = importlib.import_module(f"orchestrator.cli.{section[name]}")
                return next(
                    found
                    for found in vars(module).values()
                    if isinstance(found, click.Command) and found.name == name
                )
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (args[0].startswith("-") or ctx.resilient_parsing or self.get_command(ctx, args[0])):
            from orchestrator.config.document import likely

            ctx.fail(f"There is no command {args[0]!r}. {likely(args[0], self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in section))
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<10}", each.get_short_help_str(66)) for each in commands])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort) as interruption:
            _say_goodbye(interruption)
            ctx.exit(130)
        except BrokenPipeError:
            ctx.exit(141)
        except Exception as error:
            if os.environ.get("ORCHESTRATOR_DEBUG"):
                raise
            known = explained(error)
            say(known.message, "error")
            if known.hint:
                say(known.hint, "hint")
            if ctx.invoked_subcommand in _JOB_COMMANDS:
                ctx.exit(2 if isinstance(known, UsageError | NotFound) else 125)
            ctx.exit(2 if isinstance(known, UsageError) else 1)


def _say_goodbye(interruption: BaseException) -> None:
    from orchestrator.client.submissions import Detached

    if sys.stderr.isatty():
        print(file=sys.stderr)
    if isinstance(interruption, Detached):
        run = interruption.run_id
        if interruption.confirmed:
            say(
                f"Detached: {run} goes on. `orchestrator {interruption.resume} {run}` follows it, "
                f"`orchestrator stop {run}` ends it."
            )
        else:
            say(
                f"Interrupted during the launch, so it is not known whether {run} was started. "
                f"Look: orchestrator show {run}"
            )


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option("--inventory", metavar="FILE", help="The inventory to use.")
@click.version_option(package_name="pct-orchestrator")
def orchestrator(inventory: str | None) -> None:
    """Run ML experiments in Proxmox GPU containers as if they were local.

    \b
      orchestrator init root@pve1.example    find its containers
      orchestrator run -- python train.py    deploy, queue, start, follow
      orchestrator why                       explain the last failure
    """
    gc.freeze()
    gc.enable()


def main(argv: Sequence[str] | None = None) -> None:
    try:
        orchestrator.main(argv)
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except OSError as error:
            status = status or (141 if isinstance(error, BrokenPipeError) else 1)
        os._exit(status)  # nothing is left to save, and tearing the interpreter down takes 10 ms
