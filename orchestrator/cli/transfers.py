"""`pull` and `push`."""

from __future__ import annotations

from collections.abc import Callable

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import show, show_json
from orchestrator.client.transfers import Transfer, TransferIncomplete
from orchestrator.protocol.units import counted, format_size


def _describe(done: Transfer, as_json: bool) -> None:
    if as_json:
        show_json(done)
        return
    if not (done["files"] or done["kept"] or done["busy"]):
        show(f"Run {done['run']} has made no files." if done["run"] else "There are no files to push.")
        return
    verb, where = ("Pulled", "") if done["run"] else ("Pushed", f" on {done['target']}")
    same = done["files"] - done["files_sent"]
    show(
        f"{verb} {counted(done['files_sent'], 'file')} ({format_size(done['bytes_sent'])}) "
        f"into {done['destination']}{where}." + (f" Up to date already: {same:,}." if same else "")
    )


def _report(copy: Callable[[], Transfer], as_json: bool) -> None:
    try:
        _describe(copy(), as_json)
    except TransferIncomplete as error:
        _describe(error.transfer, as_json)
        raise


@click.command()
@common.run_argument
@click.argument("path", required=False)
@click.option(
    "-o", "--output", metavar="DIR", type=click.Path(), help="Default: pulled/ID, which git ignores."
)
@click.option("--force", is_flag=True, help="Replace files that were edited here.")
@common.reporting
def pull(
    run: str, path: str | None, output: str | None, force: bool, target: str | None, as_json: bool
) -> None:
    """Fetch what a job made, or a path or glob of it.

    Only what has changed is sent, and an interrupted pull goes on from where it was. A file that the job is
    still writing is left for next time; its logs come as far as they go.

    \b
      orchestrator pull
      orchestrator pull base 'checkpoints/*.pt' -o results
    """
    _report(lambda: common.client().pull(run, path, output=output, force=force, target=target), as_json)


@click.command()
@click.argument("source", metavar="SRC", type=click.Path())
@click.argument("destination", metavar="DEST")
@click.option("--force", is_flag=True, help="Replace files there that no push wrote, or that changed since.")
@common.reporting
def push(source: str, destination: str, force: bool, target: str | None, as_json: bool) -> None:
    """Copy data to a target.

    DEST becomes a copy of SRC; if only DEST ends with a slash, SRC goes inside it. A relative DEST starts at
    one of the target's `links`, or else at home. Only what has changed is sent, and nothing is deleted.

    \b
      orchestrator push corpus /mnt/datasets/corpus
      orchestrator push -t gpu-a chat.jsonl data/
    """
    _report(lambda: common.client().push(source, destination, force=force, target=target), as_json)
