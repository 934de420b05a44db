"""Diagnoses, sources and checkups, in words."""

from __future__ import annotations

import sys
import textwrap

from orchestrator.cli.terminal import show, show_table
from orchestrator.client.diagnoses import Checkup, Diagnosis, Finding
from orchestrator.client.phrases import comparison, headline, where
from orchestrator.client.sources import RaiseSite, SourceExcerpt, SourceMatch

_WIDTH = 100
_SHOWN_STATE = 3
_MARKS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}


def _paragraph(text: str, label: str = "") -> None:
    if text:
        show(textwrap.fill(label + text, _WIDTH, break_on_hyphens=False, break_long_words=False))


def show_excerpt(excerpt: SourceExcerpt) -> None:
    width = len(str(excerpt["first_line"] + len(excerpt["lines"])))
    for number, text in enumerate(excerpt["lines"], excerpt["first_line"]):
        chosen = number == excerpt["line"]
        show(
            (f"{'>' if chosen else ' '} {number:>{width}} ", "red" if chosen else "dim"),
            (text, "bold" if chosen else None),
        )


def show_site(site: RaiseSite, label: str = "", *, with_state: bool = True) -> None:
    show(label, (where(site), "magenta"))
    show(textwrap.indent(site["source"], "    "))
    for guard in site["guards"]:
        show((f"  when (line {guard['line']}): ", "dim"), " ".join(guard["text"].split()))
    for state in site["state"][: _SHOWN_STATE if with_state else 0]:
        through = f", through {' > '.join(state['via'])}" if state["via"] else ""
        reach = " It is process-wide: any thread can change it." if state["process_wide"] else ""
        show(
            "  reads ",
            (state["name"], "bold"),
            f" ({state['file']}:{state['line']}{through}).",
            (reach, "yellow"),
        )
        for assignment in state["assignments"]:
            inside = f" in {assignment['function']}" if assignment["function"] else ""
            show(
                (f"    set at {assignment['file']}:{assignment['line']}{inside}: ", "dim"), assignment["text"]
            )


def show_brief(diagnosis: Diagnosis) -> None:
    """The few lines with which a failed run ends."""
    if diagnosis["kind"] == "none":
        return
    site, relay, own = diagnosis["raise_site"], diagnosis["passed_on_by"], diagnosis["own_code"]
    show((f"{diagnosis['kind']}: ", "red"), textwrap.shorten(headline(diagnosis), 300), to=sys.stderr)
    lines = [
        own and f"Your code: {own['file']}:{own['line']}",
        site
        and f"Raised at {where(site)}"
        + (f"; {relay['file']}:{relay['line']} only passes it on." if relay else ""),
        comparison(diagnosis),
        diagnosis["advice"],
        f"More: orchestrator why {diagnosis['run']}",
    ]
    for line in filter(None, lines):
        show(f"  {line}", to=sys.stderr)


def show_finding(finding: Finding) -> None:
    show(
        (finding["kind"], "green" if finding["kind"] == "none" else "red"), f"  {headline(finding)}".rstrip()
    )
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
        show(
            "\n",
            ("The traceback's last frame only passes the error on", "bold"),
            ": ",
            (where(relay), "magenta"),
        )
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


def show_matches(matches: list[SourceMatch], *, parted: bool = False) -> None:
    lines: dict[tuple[str, int], tuple[str, str]] = {}
    for match in matches:
        for number, text in enumerate(
            [*match["before"], match["text"], *match["after"]], match["line"] - len(match["before"])
        ):
            lines.setdefault((match["file"], number), ("-", text))
        lines[match["file"], match["line"]] = (":", match["text"])
    for index, ((file, number), (mark, text)) in enumerate(lines.items()):
        if parted and index and (file, number - 1) not in lines:
            show(("--", "dim"))
        show((file, "magenta"), mark, (str(number), "green"), mark, text)


def show_checkups(checkups: list[Checkup]) -> None:
    for checkup in checkups:
        show((checkup["target"], "bold"))
        for check in checkup["checks"]:
            show(
                (f"  {check['status']:<8}", _MARKS[check["status"]]), f"{check['name']:<14}{check['detail']}"
            )
            if check["fix"]:
                show(f"{'':<24}", (check["fix"], "bold"))
