import random

import pytest

from orchestrator.agent.node.planner import PATIENCE_SECONDS, Site, World, plan
from orchestrator.protocol.records import gpus_held, is_waiting, site_of
from tests.unit.records import place, record, start

SITES = {"200:": Site(["A", "B", "C", "D"], 8), "201:": Site(["C", "D", "E"], 4)}


def world(runs, **fields):
    return World(
        **{
            "runs": runs,
            "sites": SITES,
            "taken": {},
            "earlier": {},
            "paused": {},
            "turns": {},
            "now": 10.0,
            **fields,
        }
    )


def trial(name, limit=None, **fields):
    return record(name, trial={"sweep": "s", "number": 0, "params": {}, "round": 0, "limit": limit}, **fields)


def simulate(seed, steps, submit, strangers=0.1):
    """Runs a random history, and checks every plan. Returns when each run started."""
    dice, runs, turns, started, taken = random.Random(seed), [], {}, {}, {}
    for now in range(steps):
        runs += submit(dice, now)
        runs = [run for run in runs if is_waiting(run) or dice.random() > 0.3]
        if dice.random() < strangers:
            taken = {dice.choice("ABCDE"): "stranger"} if not taken and now < steps / 2 else {}
        decided = plan(world(runs, turns=turns, taken=taken, now=float(now)))
        turns = decided.turns
        assert decided.grants.keys() | decided.reasons.keys() == {
            run["id"] for run in runs if is_waiting(run)
        }
        for run in runs:
            if grant := decided.grants.get(run["id"]):
                where = run["places"][grant.place]
                assert run["id"] not in started and len(grant.gpus) == where["gpus"]
                assert set(grant.gpus) <= set(SITES[site_of(where)].gpus) - set(taken)
                started[run["id"]] = now
                start(run, grant.gpus, now, grant.place)
        held = [gpu for run in runs for gpu in gpus_held(run)]
        assert len(held) == len(set(held))
        assert sum(bool(run["trial"]) and not is_waiting(run) for run in runs) <= 2
    return started


@pytest.mark.parametrize("seed", range(30))
def test_random_histories_double_no_gpu_and_lose_no_run(seed):
    def submit(dice, now):
        if now >= 60:
            return []
        places = dice.sample(
            [place("a", dice.randint(0, 4)), place("b", dice.randint(0, 3), 201)], dice.randint(1, 2)
        )
        fields = {"owner": dice.choice("xyz"), "created": now, "places": places}
        return [trial(str(now), 2, **fields) if dice.random() < 0.3 else record(str(now), **fields)]

    assert len(simulate(seed, 500, submit)) == 60


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("owner", ["ada", "bo"])
def test_an_endless_stream_of_small_jobs_does_not_starve_a_big_one(seed, owner):
    def submit(dice, now):
        big = [record("big", owner, now, [place(gpus=4)])] if now == 5 else []
        return [*big, *(record(f"{now}-{n}", created=now + 0.5) for n in range(2))]

    assert simulate(seed, 40, submit, strangers=0)["big"] < 35


def test_a_sweep_yields_to_a_colleague_and_to_its_owners_own_run():
    runs = [start(record("busy"), ["A"]), *(trial(f"t{n}", created=n) for n in range(9))]
    runs += [record("quick", "bo", 20), record("mine", created=21)]
    assert list(plan(world(runs, turns={"ada": 5, "ada/s": 5})).grants) == ["quick", "mine", "t0"]


def test_gpus_are_not_kept_idle_behind_a_run_that_shows_no_sign_of_ending():
    runs = [
        start(record("long"), ["A"], now=1),
        record("big", "bo", 2, [place(gpus=4)]),
        record("small", created=3),
    ]
    assert not plan(world(runs)).grants
    assert list(plan(world(runs, now=PATIENCE_SECONDS + 5)).grants) == ["small"]


def test_nothing_is_placed_on_hearsay_but_its_room_is_kept():
    sites = {**SITES, "201:": SITES["201:"]._replace(fresh=False)}
    runs = [record("first", places=[place("b", 3, 201)]), record("second", created=1, places=[place(gpus=3)])]
    decided = plan(world(runs, sites=sites))
    assert not decided.grants and "kept for first" in decided.reasons["second"]
