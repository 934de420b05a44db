"""The finding, the places that it points to, and the source at each."""

from __future__ import annotations

from typing import NamedTuple

from rich.console import Group
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.containers import Container, Vertical, VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

from orchestrator.client.diagnoses import Diagnosis
from orchestrator.client.phrases import comparison, headline
from orchestrator.client.sources import RaiseSite, SourceExcerpt
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.text import Piece, labelled, paragraphs, place_cell, trouble, words
from orchestrator.tui.widgets.source_view import SourceView, Spot
from orchestrator.tui.widgets.table import Column, Table

_SHOWN_STATE = 3
_SHOWN_ASSIGNMENTS = 5


class Lead(NamedTuple):
    role: Piece
    spot: Spot
    remark: str
    installed: bool = True  # else it is the run's own code, and came with the diagnosis


def _spot(file: str, path: str, line: int, colour: str, source: str | None = None) -> Spot:
    known = SourceExcerpt(file=file, path=path, line=line, first_line=line, lines=(source or "").splitlines())
    return Spot(file, path, line, {line: ("▶", colour)}, known if source else None)


def _site_leads(site: RaiseSite) -> list[Lead]:
    marks = {guard["line"]: ("guard", "yellow") for guard in site["guards"]}
    marks |= dict.fromkeys(range(site["line"], min(site["end_line"], site["line"] + 40) + 1), ("", "red"))
    marks[site["line"]] = ("raise", "red")
    raised = _spot(site["file"], site["path"], site["line"], "red", site["source"])._replace(marks=marks)
    leads = [Lead(("raised at", "red"), raised, site["function"] or "")]
    for guard in site["guards"]:
        spot = raised._replace(line=guard["line"])
        leads.append(Lead(("guard", "yellow"), spot, " ".join(guard["text"].split())))
    for state in site["state"][:_SHOWN_STATE]:
        reach = ", process-wide" if state["process_wide"] else ""
        spot = _spot(state["file"], state["file"], state["line"], "yellow")
        leads.append(Lead(("reads", "yellow"), spot, state["name"] + reach))
        for each in state["assignments"][:_SHOWN_ASSIGNMENTS]:
            if (each["file"], each["line"]) == (state["file"], state["line"]):
                continue
            spot = _spot(each["file"], each["file"], each["line"], "yellow", each["text"])
            leads.append(Lead(("set at", "yellow"), spot, each["text"]))
    return leads


def leads_of(found: Diagnosis) -> list[Lead]:
    """The guiltiest first, then the frames from the innermost out."""
    leads = _site_leads(found["raise_site"]) if found["raise_site"] else []
    own, relay = found["own_code"], found["passed_on_by"]
    if own:
        spot = _spot(own["file"], own["path"], own["line"], "red")._replace(known=own)
        remark = "".join(own["lines"][own["line"] - own["first_line"] :][:1]).strip()
        leads.append(Lead(("your code", "cyan"), spot, remark, installed=False))
    for depth, frame in enumerate(reversed(found["frames"])):
        file = frame["file"].rpartition("site-packages/")[2].rpartition("/work/")[2]
        spot = _spot(file, frame["file"], frame["line"], "magenta", frame["source"])
        role: Piece = ("passes on", "magenta") if relay and not depth else ("frame", "dim")
        if own and (frame["file"], frame["line"]) == (own["path"], own["line"]):
            leads.append(Lead(role, spot._replace(known=own), frame["function"], installed=False))
        else:
            leads.append(Lead(role, spot, frame["function"]))
    return leads


def _account(found: Diagnosis) -> Group:
    def section(title: str, *texts: str) -> list[Text]:
        return [words((f"\n{title}\n", "bold"), "\n".join(texts))] if any(texts) else []

    tint = "bold green" if found["kind"] == "none" else "bold red"
    parts = [words((found["kind"], tint), "  ", headline(found))]
    if found["advice"]:
        parts.append(words(("What to do  ", "bold green"), found["advice"]))
    parts += [
        *section("What happened", *filter(None, (found["explanation"], comparison(found)))),
        *section("Evidence", *(f"{each['line'] or '':>6}  {each['text']}" for each in found["evidence"])),
        *section("From compiled code", *found["compiled"]),
        *section("Followed by", *found["consequences"]),
    ]
    return Group(paragraphs(parts), "", labelled(found["facts"].items()))


_COLUMNS: list[Column[Lead]] = [
    Column("", 9, lambda lead, _: [lead.role]),
    Column("WHERE", 24, lambda lead, width: [place_cell(lead.spot.file, lead.spot.line, width)], grow=1),
    Column("", 16, lambda lead, _: [(lead.remark, "dim")], grow=1),
]


class DiagnosisPane(Pane):
    def compose(self) -> ComposeResult:
        self._account = Static(words(("Reading the log…", "dim")))
        self._leads = Table(_COLUMNS, id, id="leads")
        self._source = SourceView(self.client, self.run)
        self._diagnosed: object = None
        finding = Vertical(VerticalScroll(self._account, classes="prose"), self._leads, id="finding")
        yield Container(finding, self._source, classes="split")

    def start(self) -> Widget:
        if self.run["state"] == "running" or self._diagnosed != self.run["state"]:
            self.outdated()
        return self._leads

    def outdated(self) -> None:
        start_work(self, self._diagnose)

    async def _diagnose(self) -> None:
        state = self.run["state"]
        try:
            found = await in_thread(self.client.diagnose, self.run)
        except OrchestratorError as error:
            self._account.update(trouble(error))
            return
        self._diagnosed, leads = state, leads_of(found)
        self._account.update(_account(found))
        self.set_class(not leads, "-no-leads")
        self._leads.show(leads, from_top=True)
        if self.display:
            (self._leads if leads else self.query_one(VerticalScroll)).focus()

    @on(Table.Moved, "#leads")
    def _show_source(self) -> None:
        if lead := self._leads.current:
            self._source.visit(lead.spot, fetch=lead.installed)
