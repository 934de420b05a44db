"""Diagnoses and checkups, in words."""

from __future__ import annotations

import sys
import textwrap

from orchestrator.cli.source_report import show_excerpt, show_site
from orchestrator.cli.terminal import show, show_table
from orchestrator.client.diagnoses import Checkup, Diagnosis, Finding
from orchestrator.client.phrases import comparison, headline, where

_WIDTH = 100
_MARKS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}


def _paragraph(text: str, label: str = "") -> None:
    if text:
        show(textwrap.fill(label + text, _WIDTH, break_on_hyphens=False, break_long_words=False))


def show_brief(diagnosis: Diagnosis) -> None:
    """The few lines with which a failed run ends."""
    if diagnosis["kind"] == "none":
        return
    site, relay, own = diagnosis["raise_site"], diagnosis["passed_on_by"], diagnosis["own_code"]
    show((f"{diagnosis['kind']}: ", "red"), textwrap.shorten(headline(diagnosis), 300), to=sys.stderr)
    relayed = f"; {relay['file']}:{relay['line']} only passes it on." if relay else ""
    lines = [
        own and f"Your code: {own['file']}:{own['line']}",
        site and f"Raised at {where(site)}{relayed}",
        comparison(diagnosis),
        diagnosis["advice"],
        f"More: orchestrator why {diagnosis['run']}",
    ]
    for line in filter(None, lines):
        show(f"  {line}", to=sys.stderr)


def show_finding(finding: Finding) -> None:
    colour = "green" if finding["kind"] == "none" else "red"
    show((finding["kind"], colour), f"  {headline(finding)}".rstrip())
    _paragraph(finding["explanation"])


def show_diagnosis(diagnosis: Diagnosis) -> None:
    show_finding(diagnosis)
    _paragraph(comparison(diagnosis))
    if diagnosis["evidence"]:
        show("\n", ("Evidence", "bold"))
        for evidence in diagnosis["evidence"]:
            show((f"  {evidence['line'] or '':>6}  ", "dim"), evidence["text"])
    if own := diagnosis["own_code"]:
        show("\n", ("Your code", "bold"), " as it ran: ", (f"{own['file']}:{own['line']}", "magenta"))
        show_excerpt(own)
    elif diagnosis["frames"]:
        show("\n", ("Last frames", "bold"))
        for frame in diagnosis["frames"][-4:]:
            show((f"  {frame['file']}:{frame['line']}", "magenta"), f" in {frame['function']}")
    if relay := diagnosis["passed_on_by"]:
        title = "The traceback's last frame only passes the error on"
        show("\n", (title, "bold"), ": ", (where(relay), "magenta"))
        show(textwrap.indent(relay["source"], "    "))
    if site := diagnosis["raise_site"]:
        show_site(site, "It is raised at " if relay else "\nRaised at ")
    if diagnosis["compiled"]:
        show(f"\nThe message comes from compiled code: {', '.join(diagnosis['compiled'])}.")
    if diagnosis["consequences"]:
        show("\n", ("Followed by", "bold"))
        for consequence in diagnosis["consequences"]:
            show(f"  {consequence}")
    if diagnosis["facts"]:
        show()
        show_table(None, [[(name, "dim"), value] for name, value in diagnosis["facts"].items()])
    if diagnosis["advice"]:
        show("\n", ("What to do", "bold"))
        _paragraph(diagnosis["advice"])


def show_checkups(checkups: list[Checkup]) -> None:
    for checkup in checkups:
        show((checkup["target"], "bold"))
        for check in checkup["checks"]:
            status = check["status"]
            show((f"  {status:<8}", _MARKS[status]), f"{check['name']:<14}{check['detail']}")
            if check["fix"]:
                show(f"{'':<24}", (check["fix"], "bold"))
