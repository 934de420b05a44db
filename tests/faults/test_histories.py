"""The quick form of the fault suite, and proof that its checker can fail."""

import contextlib
import functools
import random
import re

import psutil
import pytest

from tests.faults import faults, history, job, product, promises, workload
from tests.researcher import until

SUPERVISOR = "agent/container/supervisor/supervisor.py"
PREPARE = "            self._prepare()\n"


def after_preparing(line):
    return SUPERVISOR, PREPARE, f"{PREPARE}            {line}\n"


# What the checker must say, and the change to the product that earns it. They are all made at once.
PLANTED = {
    "1: .*installed appeared outside": after_preparing("open('/root/installed', 'w').close()"),
    "2: .* got other arguments": (
        SUPERVISOR,
        "                argv,\n",
        "                [*filter(None, argv)],\n",
    ),
    "3: .* was lost for no reason": (
        "agent/container/supervisor/pair.py",
        "if not supervisor.stand_by(twin):",
        "if os.waitpid(twin, 0) is None:",
    ),
    "4: attempt 1 of .* started twice": after_preparing("self._attempt(); self._tree.begin(1, 0)"),
    "5: .* ran version 'edited'": after_preparing(
        "print(end='edited', file=open(f'{self._folder.work}/version.txt', 'w'))"
    ),
    "6: the log of .* is not what it printed": (
        "agent/container/supervisor/output.py",
        "            if self.waiting() and",
        "            if self.waiting() and os.read(self.source, 1) and self.waiting() and",
    ),
    "7: .* were on one GPU at once": (
        "protocol/records.py",
        "def gpus_held(",
        "gpus_held = lambda _: []\ndef _(",
    ),
    "8: the secret is in": after_preparing(
        "print(self._secrets, file=open(f'{self._folder.path}/debug', 'w'))"
    ),
    "8: a container wrote .*escaped": (
        "protocol/copying/items.py",
        "def is_beneath(",
        "is_beneath = lambda _: True\ndef _(",
    ),
    "9: .*result.bin is missing": (
        SUPERVISOR,
        "        self._holds.close()\n",
        "        remove(f'{self._folder.work}/result.bin')\n",
    ),
    "10: .* should find cuda-oom": ("diagnosis/catalogue.py", '"cuda-oom"', '"bad-luck"'),
}


@pytest.fixture
def play(new_lab, tmp_path):
    """Plays a story on a copy of the product. `new_lab` is here to say when no lab can start."""
    return lambda story, changes=(): history.play(
        tmp_path / "world", product.copy_versions(tmp_path, changes), story
    )


def test_a_short_history_breaks_no_promise(play):
    outcome = play(functools.partial(history.disturb, seed=1, count=25))
    assert outcome.violations == []
    assert outcome.faults.total() >= 25 and outcome.runs.total() >= len(workload.TRIALS)


def test_the_checker_catches_a_planted_violation_of_each_promise(play):
    def story(world):
        person, chance = world.people[0], random.Random(0)
        start = functools.partial(
            workload.launch, world, person, chance, "--gpus", "all", after=None, retries=0
        )
        start(ticks=2000, status=0)
        (first, *_) = until(world.ledger)
        start(ticks=2, status=job.OUT_OF_MEMORY, secret=True).process.wait(120)
        alive = len(world.ledger())
        until(lambda: len(world.ledger()) > alive)
        for process in world.processes()["supervisor"]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        world.ask(person, "wait", first["run"])
        world.ask(person, "stop", first["run"])
        next(faults.lie(world, random.Random(5), "climbing name"))  # this seed chooses "../"
        world.commands[-1].process.wait(120)

    violations = "\n".join(play(story, PLANTED.values()).violations)
    assert [text for text in PLANTED if not re.search(f"^promise {text}", violations, re.MULTILINE)] == []


def test_the_checker_catches_a_run_that_is_never_wound_up(play, monkeypatch):
    monkeypatch.setattr(promises, "CALM_SECONDS", 1)
    change = ("agent/node/aftermath.py", "node.state.runs.finish(record)", "raise OSError")
    (violation,) = play(lambda world: None, [change]).violations
    assert violation.startswith("liveness: ") and "/active/" in violation
