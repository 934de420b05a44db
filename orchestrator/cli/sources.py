"""`src grep`, `src show` and `src locate`."""

from __future__ import annotations

import sys
from typing import Any

import click

from orchestrator.cli import common, source_report
from orchestrator.cli.terminal import say, show, show_json

_search_options = common.options(
    click.option("-p", "--package", default="torch", show_default=True, help="Any installed package."),
    common.venv_option,
    common.reporting,
)


@click.group()
def src() -> None:
    """Search the sources installed on the target."""


@src.command()
@click.argument("pattern", metavar="RE")
@click.option("-i", "--ignore-case", is_flag=True)
@click.option("-C", "--context", type=int, default=0, metavar="N", help="Lines before and after each match.")
@click.option("--limit", type=int, default=1000, show_default=True, help="Matches at most.")
@_search_options
def grep(pattern: str, as_json: bool, **query: Any) -> None:
    """Print the lines that match a Python regular expression.

    \b
      orchestrator src grep _is_fx_tracing_flag
      orchestrator src grep -C 3 --package transformers 'def sdpa_'
    """
    matches = common.client().src_grep(pattern, **query)
    if as_json:
        show_json(matches)
        return
    source_report.show_matches(matches, parted=bool(query["context"]))
    if not matches:
        say(f"Nothing in {query['package']} matches.")
        raise click.exceptions.Exit(1)


@src.command("show")
@click.argument("location", metavar="FILE:LINE")
@click.option("-C", "--context", type=int, default=20, show_default=True, help="Lines before and after.")
@_search_options
def show_(location: str, as_json: bool, **query: Any) -> None:
    """Print the source around a line of a traceback.

    \b
      orchestrator src show _dynamo/eval_frame.py:990
    """
    excerpt = common.client().src_show(location, **query)
    if as_json:
        show_json(excerpt)
        return
    show((excerpt["path"], "magenta"))
    source_report.show_excerpt(excerpt)


@src.command()
@click.argument("words", nargs=-1, required=True, metavar="MESSAGE")
@click.option("--limit", type=int, default=5, show_default=True, help="Sites at most.")
@_search_options
def locate(words: tuple[str, ...], as_json: bool, **query: Any) -> None:
    """Find the raise behind a message, and the state that its guard reads.

    \b
      orchestrator src locate 'Detected that you are using FX to symbolically trace'
    """
    message = sys.stdin.read(1 << 16) if words == ("-",) else " ".join(words)
    sites = common.client().src_locate(message, **query)
    if as_json:
        show_json(sites)
        return
    for index, site in enumerate(sites):
        if index:
            show()
        source_report.show_site(site, with_state=index == 0)
    if not sites:
        raise click.exceptions.Exit(1)
