"""One history: work and faults in a seeded order, then calm, then the verdict."""

import random
import shutil
import time
from collections import Counter
from typing import NamedTuple

from tests.faults import faults, promises, workload
from tests.faults.world import World

_PAUSE_SECONDS = 0.5
_OUTAGE_SECONDS = [0.3, 1, 1, 3, 3, 10]  # the last is long enough for silence to be noticed
_COMMANDS_AT_ONCE = 12
_STEPS_PER_FAULT = 20


class Outcome(NamedTuple):
    faults: Counter
    runs: Counter  # by state
    commands: int
    violations: list


def _pick(weights, chance):
    return chance.choices(list(weights), list(weights.values()))[0]


def disturb(world, seed, count, kinds=faults.WEIGHTS):
    """The seed fixes each step's choices. Which process is where at that moment is up to the machine."""
    # So that the queue is busy from the first fault on.
    workload.sweep(world, world.people[1], random.Random(seed), "--detach").process.wait(120)
    lasting = {}
    for step in range(count * _STEPS_PER_FAULT):
        if len(world.faults()) >= count:
            break
        chance = random.Random(f"{seed} {step}")
        fault, act = _pick(kinds, chance), _pick(workload.WEIGHTS, chance)
        outage, pause = chance.choice(_OUTAGE_SECONDS), chance.uniform(0, 2 * _PAUSE_SECONDS)
        if sum(command.status is None for command in world.commands) < _COMMANDS_AT_ONCE:
            act(world, chance.choice(world.people), chance)
        time.sleep(pause)
        for name, (until, mending) in list(lasting.items()):
            if time.monotonic() > until or name is fault:
                next(mending, None)
                del lasting[name]
        lasting[fault] = time.monotonic() + outage, fault(world, chance)
        next(lasting[fault][1])
    for _, mending in lasting.values():
        next(mending, None)


def play(folder, versions, story):
    """`story` is given the world, once the liar has a run to lie about."""
    with World(folder, versions) as world:
        first = world.ask(
            world.people[0], "run", "-t", "liar", "--name", "lied-to", "--", "cp", "job.py", "made"
        )
        assert first.status == 0, str(first)
        story(world)
        for machine in world.disks:
            for trap in (*world.saboteur(machine).glob("traps/*"), *world.saboteur(machine).glob("lie")):
                trap.unlink(missing_ok=True)
        runs, violations = promises.judge(world)
        if violations:  # the small disks are about to go
            ignored = shutil.ignore_patterns("agents", "control", "*.bin", ".store", "push-*")
            shutil.copytree(folder / "disks", folder / "kept", symlinks=True, ignore=ignored)
            (folder / "kept/faults.txt").write_text("\n".join(map(str, [*world.faults(), *world.commands])))
        struck = Counter(fault.kind for fault in world.faults())
        return Outcome(struck, Counter(run["state"] for run in runs), len(world.commands), violations)
