"""Installed sources, in words: excerpts, raise sites and matches."""

from __future__ import annotations

import textwrap

from orchestrator.cli.terminal import show
from orchestrator.client.phrases import where
from orchestrator.client.sources import RaiseSite, SourceExcerpt, SourceMatch

_SHOWN_STATE = 3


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
            place = f"{assignment['file']}:{assignment['line']}{inside}"
            show((f"    set at {place}: ", "dim"), assignment["text"])


def show_matches(matches: list[SourceMatch], *, parted: bool = False) -> None:
    lines: dict[tuple[str, int], tuple[str, str]] = {}
    for match in matches:
        nearby = [*match["before"], match["text"], *match["after"]]
        for number, text in enumerate(nearby, match["line"] - len(match["before"])):
            lines.setdefault((match["file"], number), ("-", text))
        lines[match["file"], match["line"]] = (":", match["text"])
    for index, ((file, number), (mark, text)) in enumerate(lines.items()):
        if parted and index and (file, number - 1) not in lines:
            show(("--", "dim"))
        show((file, "magenta"), mark, (str(number), "green"), mark, text)
