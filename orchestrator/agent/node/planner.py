"""Decides who runs next, and on which GPUs. Pure: it reads no file and asks no one."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from orchestrator.protocol.records import Place, Record, State, gpus_held, is_underway, is_waiting, site_of
from orchestrator.protocol.units import counted

# GPUs are not kept idle behind a run that has been going this long: it may go on for a week.
PATIENCE_SECONDS = 3600.0


class Site(NamedTuple):
    gpus: list[str]
    cpus: int
    fresh: bool = True  # just surveyed; nothing is placed on hearsay, though room is kept
    problem: str | None = None


class Earlier(NamedTuple):
    """A run or sweep that another waits for. A sweep stands for its best trial."""

    state: State
    run: str | None
    site: str | None


class World(NamedTuple):
    runs: list[Record]
    sites: dict[str, Site]
    taken: dict[str, str]  # GPUs in strangers' or other queues' hands, and whose
    earlier: dict[str, Earlier]
    paused: dict[str, str]  # sweeps that may start nothing, and why
    turns: dict[str, int]
    now: float


class Grant(NamedTuple):
    place: int
    gpus: list[str]
    threads: int
    inputs: dict[str, str]


class Plan(NamedTuple):
    grants: dict[str, Grant]
    reasons: dict[str, str]
    refusals: dict[str, str]  # runs that can never start
    turns: dict[str, int]


def needs_of(record: Record) -> list[str]:
    job = record["job"]
    return [*record["after"], *(wanted["source"] for wanted in job["inputs"])]


def _count(place: Place) -> int:
    return place["gpus"] if isinstance(place["gpus"], int) else 0


def _unit_of(record: Record) -> str:
    """The members of a job that spans containers are placed together."""
    gang = record["job"]["gang"]
    return gang["id"] if gang else record["id"]


def _lane(record: Record) -> str:
    """Within an owner's turn, each sweep and the single runs take turns too."""
    return f"{record['owner']}/{record['trial']['sweep'] if record['trial'] else ''}"


class _Planner:
    def __init__(self, world: World) -> None:
        self.world = world
        self.plan = Plan({}, {}, {}, dict(world.turns))
        self.holders = {gpu: record for record in world.runs for gpu in gpus_held(record)}
        self.underway = {record["id"] for record in world.runs if is_underway(record)}
        self.trials = Counter(
            record["trial"]["sweep"] for record in world.runs if record["trial"] and is_underway(record)
        )

    def run(self) -> Plan:
        units: dict[str, list[Record]] = {}
        for record in filter(is_waiting, self.world.runs):
            units.setdefault(_unit_of(record), []).append(record)
        for unit in units.values():
            gang = unit[0]["job"]["gang"]
            if gang and not unit[0]["held_until"] and len(unit) < gang["size"]:
                self.plan.refusals.update(
                    (record["id"], "another member of the job is gone") for record in unit
                )
        # Every member is asked, since asking notes why it waits.
        able = {record["id"] for unit in units.values() for record in unit if self.may_start(record)}
        ready = [unit for unit in units.values() if all(record["id"] in able for record in unit)]
        while placed := self.place_next(ready):
            ready.remove(placed)
        return self.plan

    def may_start(self, record: Record) -> bool:
        for name in needs_of(record):
            state = self.world.earlier[name].state
            if state in ("queued", "running"):
                self.plan.reasons[record["id"]] = f"waiting for {name} to succeed"
            elif state != "succeeded":
                self.plan.refusals[record["id"]] = f"{name} did not succeed"
        for name in self.underway.intersection(record["replaces"]):
            self.plan.reasons[record["id"]] = f"waiting for {name}, which it replaces, to end"
        if record["trial"] and (pause := self.world.paused.get(record["trial"]["sweep"])):
            self.plan.reasons[record["id"]] = pause
        waits = record["id"] in self.plan.reasons or record["id"] in self.plan.refusals
        if not waits and not self.places(record):
            self.plan.refusals[record["id"]] = "its inputs are missing, or in another container"
            return False
        return not waits

    def places(self, record: Record) -> list[tuple[int, Place]]:
        homes = {self.world.earlier[wanted["source"]].site for wanted in record["job"]["inputs"]}
        return [(index, place) for index, place in enumerate(record["places"]) if homes <= {site_of(place)}]

    def rank(self, unit: list[Record]) -> tuple[bool, int, int, float]:
        first, turns = unit[0], self.plan.turns
        return (
            not first["inherited"],
            turns.get(first["owner"], 0),
            turns.get(_lane(first), 0),
            first["created"],
        )

    def place_next(self, ready: list[list[Record]]) -> list[Record] | None:
        kept: dict[str, str] = {}
        for unit in sorted(ready, key=self.rank):
            grants: dict[str, Grant] = {}
            claimed = dict(kept)
            for record in unit:
                if grant := self.fit(record, claimed):
                    grants[record["id"]] = grant
                    claimed.update(dict.fromkeys(grant.gpus, record["id"]))
            if len(grants) == len(unit):
                for record in unit:
                    self.commit(record, grants[record["id"]])
                return unit
            for record in unit:
                if record["id"] in grants:
                    self.plan.reasons[record["id"]] = "waiting for room for the job's other members"
                kept.update({gpu: record["id"] for gpu in self.worth_keeping(record) if gpu not in kept})
        return None

    def free(self, record: Record, site: Site, kept: dict[str, str]) -> list[str]:
        usable = [gpu for gpu in site.gpus if gpu not in self.world.taken and gpu not in kept]
        own = [
            gpu for gpu in usable if gpu in self.holders and _unit_of(self.holders[gpu]) == _unit_of(record)
        ]
        return own + [gpu for gpu in usable if gpu not in self.holders]

    def limit(self, record: Record) -> int | None:
        """How many of its sweep's trials may run at once. Without GPUs to count, CPUs set the default."""
        trial = record["trial"]
        if trial is None:
            return None
        if trial["limit"] or any(map(_count, record["places"])):
            return trial["limit"]
        return max(self.world.sites[site_of(place)].cpus for place in record["places"])

    def at_limit(self, record: Record) -> bool:
        limit = self.limit(record)
        return bool(record["trial"] and limit and self.trials[record["trial"]["sweep"]] >= limit)

    def fit(self, record: Record, kept: dict[str, str]) -> Grant | None:
        if self.at_limit(record):
            self.plan.reasons[record["id"]] = f"its sweep runs {self.limit(record)} at a time"
            return None
        options, reasons = [], []
        for index, place in self.places(record):
            site = self.world.sites[site_of(place)]
            free = self.free(record, site, kept)
            if site.problem:
                reasons.append(f"{place['target']}: {site.problem}")
            elif len(free) < _count(place):
                reasons.append(self.shortage(place, site, kept))
            elif not site.fresh:
                reasons.append("starting")
            else:
                options.append((-len(set(free) & set(record["inherited"])), -len(free), index, free))
        if not options:
            self.plan.reasons[record["id"]] = "; ".join(dict.fromkeys(reasons))
            return None
        _, _, index, free = min(options)
        place = record["places"][index]
        site, count = self.world.sites[site_of(place)], _count(place)
        threads = site.cpus * count // len(site.gpus) if count else site.cpus // (self.limit(record) or 1)
        inputs = {
            wanted["name"]: self.world.earlier[wanted["source"]].run or ""
            for wanted in record["job"]["inputs"]
        }
        return Grant(index, free[:count], max(1, threads), inputs)

    def shortage(self, place: Place, site: Site, kept: dict[str, str]) -> str:
        causes = set()
        for gpu in site.gpus:
            if gpu in self.holders:
                causes.add(f"held by {self.holders[gpu]['owner']}")
            elif gpu in self.world.taken:
                causes.add(self.world.taken[gpu])
            elif gpu in kept:
                causes.add(f"kept for {kept[gpu]}")
        why = ", ".join(sorted(causes)) or f"it shows {len(site.gpus)}"
        return f"waiting for {counted(_count(place), 'GPU')} on {place['target']} ({why})"

    def worth_keeping(self, record: Record) -> list[str]:
        """The GPUs to hold back for a run that cannot start yet, so that smaller ones do not starve it."""
        if self.at_limit(record):
            return []
        options: list[list[str]] = []
        for _, place in self.places(record):
            site = self.world.sites[site_of(place)]
            soon = [gpu for gpu in site.gpus if gpu not in self.world.taken and self.comes_free(gpu, record)]
            if not site.problem and len(soon) >= _count(place):
                options.append(sorted(soon, key=lambda gpu: gpu in self.holders)[: _count(place)])
        return min(options, key=lambda gpus: sum(gpu in self.holders for gpu in gpus), default=[])

    def comes_free(self, gpu: str, waiter: Record) -> bool:
        placement = self.holders[gpu]["placement"] if gpu in self.holders else None
        # Only runs from before it was queued count as long ones, so its wait has an end.
        return not placement or placement["time"] > min(waiter["created"], self.world.now - PATIENCE_SECONDS)

    def commit(self, record: Record, grant: Grant) -> None:
        self.plan.grants[record["id"]] = grant
        self.plan.reasons.pop(record["id"], None)
        self.holders = {gpu: holder for gpu, holder in self.holders.items() if holder is not record}
        self.holders.update(dict.fromkeys(grant.gpus, record))
        if record["trial"]:
            self.trials[record["trial"]["sweep"]] += 1
        if grant.gpus:
            turn = max(self.plan.turns.values(), default=0) + 1
            self.plan.turns.update({record["owner"]: turn, _lane(record): turn})


def plan(world: World) -> Plan:
    """Owners take turns, the one served longest ago first."""
    return _Planner(world).run()
