"""What the researchers do while faults strike. Each function starts one command and does not wait for it."""

import dataclasses
import json
import random

from tests.faults import job

TRIALS = list("012345")


@dataclasses.dataclass
class Launch:
    ticks: int
    status: int
    versions: list  # of the project, from the command's start to its end
    retries: int = 0
    secret: bool = False
    after: str | None = None
    command: object = None

    def arguments(self, token):
        return [token, str(self.ticks), str(self.status), *job.AWKWARD_ARGUMENTS]


def _job(arguments):
    return ["python3", "-S", "job.py", *arguments]


def pushed_files():
    chance = random.Random(0)
    return {f"part-{size}": chance.randbytes(size) for size in (0, 10, 70_000, 2_500_000)}


def _edit(world, person):
    world.edits += 1
    draft = person.folder / "draft"
    draft.write_text(str(world.edits))
    draft.replace(person.project / "version.txt")
    for launch in world.launches.values():
        if launch.command.person is person and launch.command.status is None:
            launch.versions.append(str(world.edits))
    return [str(world.edits)]


def _started_run(world, person, chance):
    """A recent one in this person's queue, which may well be alive."""
    starts = sorted(
        (entry["time"], entry["run"])
        for entry in world.ledger()
        if entry["event"] == "start"
        and world.owner_of(entry["arguments"][0]).inventory["nodes"] == person.inventory["nodes"]
    )
    return chance.choice(starts[-4:])[1] if starts else None


def launch(world, person, chance, *options, env=None, **fixed):
    token = f"job{len(world.launches)}"
    plan = Launch(
        ticks=chance.choice([1, 5, 20, 40]),
        status=chance.choice([0, 0, 0, 3, job.OUT_OF_MEMORY]),
        versions=_edit(world, person),
        retries=chance.choice([0, 0, 2]),
        secret=chance.random() < 0.3,
        after=_started_run(world, person, chance) if chance.random() < 0.1 else None,
    )
    plan = dataclasses.replace(plan, **fixed)
    options = [
        *(
            options
            or ["-t", chance.choice([*world.targets_of(person), "both"]), "--gpus", chance.choice("0112")]
        ),
        *["--name", token, "--retries", plan.retries],
        *(["--detach"] if not options and chance.random() < 0.3 else []),
        *(["--secret", "TOKEN"] if plan.secret else []),
        *(["--after", plan.after] if plan.after else []),
    ]
    plan.command = world.start(
        person, "run", *options, "--", *_job(plan.arguments(token)), env=env, token=token
    )
    world.launches[token] = plan
    return plan.command


def sweep(world, person, chance, *options):
    name = f"sweep{len(world.launches)}"
    plan = Launch(ticks=chance.choice([3, 20]), status=0, versions=_edit(world, person))
    step = {"name": name, "command": _job(plan.arguments(name + "-{n}")), "parameters": {"n": TRIALS}}
    playbook = person.folder / f"{name}.yaml"
    playbook.write_text(json.dumps({"target": "both", "steps": [{"sweep": {**step, "minimize": "loss"}}]}))
    plan.command = world.start(person, "play", playbook, *options, token=name)
    world.launches.update({f"{name}-{number}": plan for number in TRIALS})
    return plan.command


def _about_a_run(*words):
    def act(world, person, chance):
        if run := _started_run(world, person, chance):
            world.start(person, *words, run, run=run)

    return act


def pull(world, person, chance):
    if run := _started_run(world, person, chance):
        world.start(
            person, "pull", run, "-o", world.outside.with_name(f"{run}-{len(world.commands)}"), run=run
        )


def push(world, person, chance):
    folder = person.folder / "data"
    if not folder.exists():
        folder.mkdir()
        for name, data in pushed_files().items():
            (folder / name).write_bytes(data)
    world.start(
        person,
        "push",
        "-t",
        chance.choice(world.targets_of(person)),
        folder,
        f"~/.local/state/push-{len(world.commands)}",
    )


def deploy(world, person, chance):
    draft = person.folder / "draft"
    draft.write_bytes(chance.randbytes(chance.choice([10, 1_200_000])))
    draft.replace(person.project / "weights.bin")
    world.start(person, "deploy", "-t", chance.choice(world.targets_of(person)))


def look(world, person, chance):
    world.start(person, *chance.choice([["ps"], ["ps", "--all"]]), "--json")


WEIGHTS = {
    launch: 10,
    sweep: 1,
    lambda world, person, chance: sweep(world, person, chance, "--detach"): 1,
    _about_a_run("logs", "-f"): 3,
    _about_a_run("wait"): 1,
    _about_a_run("stop", "--any-owner", "--grace", "1"): 1,
    pull: 2,
    push: 1,
    deploy: 1,
    look: 2,
}
