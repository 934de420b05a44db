"""Each fault strikes, yields, and is mended when it is resumed. One that finds no victim notes nothing."""

import contextlib
import fcntl
import functools
import json
import os
import signal
import time

import psutil
import yaml

from tests.faults import liar, saboteur, workload
from tests.faults.world import GPUS, HONEST, VMIDS
from tests.lab.accounts import generate_key

ROLES = {
    "cli": ["laptop"],
    "link": ["laptop"],
    "node-agent": ["machine"],
    "scheduler": ["machine"],
    "watchdog": ["machine"],
    "container-agent": HONEST,
    "nursery": HONEST,
    "guardian": HONEST,
    "supervisor": HONEST,
}


@contextlib.contextmanager
def _lasting(world, kind, **facts):
    fault = world.note(kind, **facts)
    yield
    fault.ended = time.monotonic()


def cut_link(world, chance):
    if "link" in world.processes():
        world.lab.relay.cut()
        world.note("cut the link")
    yield


def block_link(world, chance):
    how = chance.choice(["silence", "refuse"])
    world.note(f"{how} the link")
    getattr(world.lab.relay, how)()
    yield
    world.lab.relay.restore()


def delay_link(world, chance):
    world.note("delay the link")
    world.lab.relay.set_delay(chance.choice([0.04, 0.15, 0.6]))
    yield
    world.lab.relay.set_delay(0)


def kill(world, chance):
    roles = world.processes()
    with contextlib.suppress(IndexError, OSError, psutil.Error):
        role = chance.choice(sorted(roles.keys() & ROLES.keys()))
        victim = chance.choice(roles[role])
        run = saboteur.run_of(victim.pid) if role in ("nursery", "guardian", "supervisor") else None
        victim.kill()
        world.note(f"kill {role}", run=run)
    yield


def kill_both_supervisors(world, chance):
    with contextlib.suppress(KeyError, OSError, psutil.Error):
        victim = chance.choice(world.processes()["supervisor"])
        run, guardian = saboteur.run_of(victim.pid), victim.parent()
        if guardian and guardian.name() == "orch-guardian":
            world.note("kill both supervisors", run=run)
            guardian.send_signal(signal.SIGSTOP)
            guardian.kill()
            victim.kill()
    yield


def set_trap(world, chance):
    role = chance.choice(list(ROLES))
    for machine in ROLES[role]:
        steps = chance.randint(1, 3 if role in ("link", "guardian", "watchdog") else 16)
        (world.saboteur(machine) / "traps" / role).write_bytes(b"." * steps)
        (world.saboteur(machine) / "traps" / role).chmod(0o666)
    yield


def stop_container(world, chance):
    target = chance.choice(["a", "b"])
    with _lasting(world, "stop a container", where=target):
        world.lab.stop_container(VMIDS[target])
        world.stopped.add(target)
        yield
        if target in world.stopped:
            world.stopped.remove(target)
            world.start_container(target)


def reboot(world, chance):
    with _lasting(world, "reboot the node"):
        world.lab.reboot()
        world.stopped.clear()
        world.start_container("liar")
    yield


def fill_disk(machine, world, chance):
    filler = world.disks[machine] / "filler"
    kind = {"laptop": "the laptop's", "machine": "the node's"}.get(machine, "a container's")
    with _lasting(world, f"fill {kind} disk", where=machine):
        with open(filler, "wb", buffering=0) as file, contextlib.suppress(OSError):
            for _ in range(200):
                file.write(bytes(1 << 20))
        yield
        filler.unlink()


def _spoil(world, path, chance):
    """Returns what the file held."""
    data, garbage = path.read_bytes(), chance.choice([b"", b"[]", b'{"schema": 1}', b"\0\xff" * 9, None])
    world.damaged.add(path)
    with open(path, "r+b") as file:  # in place, so that a full disk is no obstacle
        file.write(data[: len(data) // 2] if garbage is None else garbage[: len(data)])
        file.truncate()
    return data


@contextlib.contextmanager
def _queue_locked(path):
    descriptor = os.open(path.parents[2], os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def damage_record(world, chance):
    """The only copy of a run's intent, so someone mends it later, as the error message asks."""
    path = chance.choice(world.state("machine", "node-*/runs/active/*.json") or [None])
    data = None
    if path:
        with _queue_locked(path), contextlib.suppress(OSError):
            data = _spoil(world, path, chance)
            world.note("damage a run's record", run=path.stem)
    yield
    if data:
        with _queue_locked(path):
            spare = world.disks["machine"] / "filler"
            if spare.exists():
                os.truncate(spare, max(0, spare.stat().st_size - (1 << 16)))
            path.write_bytes(data)
            world.damaged.remove(path)


def damage_cache(world, chance):
    """Files that the product can make again, or do without."""
    groups = [
        sorted(world.disks["laptop"].glob("*/cache/**/*")),
        world.state("machine", "node-*/*.json") + world.state("machine", "node-*/changes.log"),
        world.state(chance.choice(HONEST), "runs/*/status.json"),
    ]
    with contextlib.suppress(IndexError, OSError):
        path = chance.choice([path for path in chance.choice(groups) if path.is_file()])
        _spoil(world, path, chance)
        if path.name == "status.json":
            world.note("damage a status file", run=path.parent.name)
        else:
            world.note("damage a cache")
    yield


def move_clock(world, chance):
    folder = world.saboteur(chance.choice(["laptop", *HONEST]))
    (folder / "draft").symlink_to(str(chance.choice([-1, 1]) * chance.choice([5, 3600, 40_000_000])))
    (folder / "draft").replace(folder / "clock")
    world.note("move a clock")
    yield


def change_version(world, chance):
    env = chance.choice(world.people).env
    (env["PYTHONPATH"],) = set(map(str, world.versions)) - {env["PYTHONPATH"]}
    world.note("change a client's version")
    yield


def occupy_gpu(world, chance):
    index = chance.randrange(GPUS)
    with world.lab.occupy_gpu(index, 9000), _lasting(world, "occupy a GPU", where=world.lab.gpu_uuids[index]):
        yield


def change_host_key(world, chance):
    """One launch expects another key than the node has."""
    person, folder = world.people[0], world.folder / f"impostor-{len(world.commands)}"
    folder.mkdir()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{world.lab.port} {generate_key(folder / 'key')}")
    nodes = {world.lab.name: {**world.lab.node_entry(), "known_hosts": str(folder / "known_hosts")}}
    (folder / "inventory.yaml").write_text(yaml.safe_dump({**person.inventory, "nodes": nodes}))
    command = workload.launch(
        world, person, chance, env={"ORCHESTRATOR_INVENTORY": str(folder / "inventory.yaml")}
    )
    world.note("change the host key", where=command.token)
    yield


def lie(world, chance, kind=None):
    kind, person = kind or chance.choice(list(liar.LIES)), world.people[0]
    (world.saboteur("liar") / "draft").write_text(json.dumps([kind, chance.random(), str(world.outside)]))
    (world.saboteur("liar") / "draft").replace(world.saboteur("liar") / "lie")
    folder = world.outside.with_name(f"lied-{len(world.commands)}")
    pull = ["pull", "lied-to", "-o", folder]
    others = [
        *([verb, "lied-to"] for verb in ("logs", "diagnose", "metrics")),
        ["checkout", "lied-to", folder],
        ["targets", "--json"],
        ["deploy", "-t", "liar"],
        ["push", "-t", "liar", "job.py", "/tmp/"],
        *[["run", "-t", "liar", "--", "sh", "-c", "echo said; exit 1"]] * 3,
    ]
    world.start(person, *(pull if kind == "climbing name" else chance.choice([pull, *others])), run="lied-to")
    yield


WEIGHTS = {
    cut_link: 4,
    block_link: 2,
    delay_link: 3,
    kill: 20,
    kill_both_supervisors: 3,
    set_trap: 14,
    stop_container: 2,
    reboot: 1,
    **{functools.partial(fill_disk, machine): 1.5 for machine in ("laptop", *HONEST)},
    damage_record: 3,
    damage_cache: 4,
    move_clock: 4,
    change_version: 2,
    occupy_gpu: 2,
    change_host_key: 0.5,
    lie: 10,
}
